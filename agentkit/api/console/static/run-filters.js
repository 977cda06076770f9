// The filters of the list. They are named as in its address, and their fields last as long as the page.

import { el } from "./dom.js";
import { idIn } from "./run-find.js";
import { ownerName } from "./runs.js";

const STATUSES = ["queued", "active", "completed", "failed", "cancelled"];

export class Filters {
  #fields;
  node;

  /** Calls `onChange` with the name of the filter that the user has changed. */
  constructor(isOperator, onChange) {
    this.#fields = {
      status: choice(STATUSES.map((status) => new Option(status))),
      waiting: choice([new Option("yes", "true"), new Option("no", "false")]),
      agent: choice([]),
      session: words("Any"),
      parent: words("An id"),
      metadata: words("key:value"),
      ...(isOperator && { owner: words("Any") }),
    };
    const labels = Object.entries(this.#fields).map(([name, field]) => {
      field.onchange = () => onChange(name);
      return el("label", {}, name === "metadata" ? "Tag" : name[0].toUpperCase() + name.slice(1), field);
    });
    this.node = el("div.filters", {}, labels);
  }

  offerAgents(names) {
    for (const name of names) offer(this.#fields.agent, name);
  }

  show(chosen) {
    for (const [name, field] of Object.entries(this.#fields)) {
      const value = name === "owner" && chosen.owner === "" ? ownerName("") : (chosen[name] ?? "");
      if (field.options) offer(field, value);
      field.value = value;
    }
  }

  /** What the address should say for one filter. */
  read(name) {
    const text = this.#fields[name].value.trim();
    if (name === "parent") return idIn(text) ?? text;
    if (name === "owner") return text === ownerName("") ? "" : text || undefined;
    return text;
  }
}

/** The filters without the quotes and spaces that come along from JSON or a log. A stored value may have them too. */
export function tidied({ session, metadata, owner }) {
  const bare = (text) => text?.replace(/^[\s{"'`“‘]+|[\s}"'`”’,]+$/g, "");
  const tag = metadata?.replace(/["'”’]?\s*:\s*["'“‘]?/, ":");
  return { session: bare(session), metadata: bare(tag), owner: bare(owner) };
}

const choice = (options) => el("select", {}, new Option("Any", ""), options);
const words = (placeholder) => el("input", { type: "search", placeholder, spellcheck: false, autocapitalize: "off" });

function offer(select, value) {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(value, value));
}
