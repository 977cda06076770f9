// Finds an invocation by an id as people paste it: in quotes, in capitals, in a URL or in a line of a log.

import * as api from "./api.js";
import { el, fill, problem } from "./dom.js";
import { addressOf, inspect, ownerName } from "./runs.js";

const uuid = (dash) => `(?<![\\da-f])${[8, 4, 4, 4, 12].map((size) => `([\\da-f]{${size}})`).join(dash)}(?![\\da-f])`;
// A URL or a log's line may hold other ids too, such as a session's, or a trace's, which has no dashes.
const LABELS = String.raw`(?:invocation(?:s|_?id)?|["']id)\W+`;
const PATTERNS = [LABELS + uuid("-?"), uuid("-"), uuid("-?")].map((each) => new RegExp(each, "i"));

export function idIn(text) {
  const match = PATTERNS.map((pattern) => pattern.exec(text)).find(Boolean);
  return match?.slice(1).join("-").toLowerCase();
}

/** Whose pages have this id. A caller's own has no owner, and only an operator is told of other people's. */
export async function ownersOf(id, signal) {
  if ((await api.me()).operator) return (await inspect({ id, signal }, "owners")).owners;
  try {
    await inspect({ id, signal }, "summary");
    return [undefined];
  } catch (error) {
    if (error.code === "NOT_FOUND") return [];
    throw error;
  }
}

export function choiceOfOwners(id, owners) {
  const links = owners.map((owner) => el("a", { href: addressOf(id, owner) }, ownerName(owner)));
  return el("p.controls", { role: "status" }, "Several owners have an invocation with that id:", links);
}

/** The field that opens an invocation. `listed()` gives those in the list, which the start of an id can name too. */
export function finder(listed, signal) {
  const field = el("input", { type: "search", placeholder: "Paste an id or a URL", spellcheck: false });
  const answer = el("div");

  async function open(text) {
    fill(answer);
    if (!text.trim()) return;
    const id = idIn(text) ?? completed(text, listed());
    if (!id) throw new Error("That holds no id. An id is a UUID, of 32 hexadecimal digits.");
    const named = new URLSearchParams(/#\/invocations\/[^?]*\?([^\s"'>]*)/.exec(text)?.[1]).get("owner");
    const owners = await ownersOf(id, signal);
    if (!owners.length) throw new Error(`There is no invocation with the id ${id}, or it is not yours.`);
    if (owners.includes(named)) location.hash = addressOf(id, named);
    else if (owners.length === 1) location.hash = addressOf(id, owners[0]);
    else fill(answer, choiceOfOwners(id, owners));
  }
  const attempt = (text) => open(text).catch((error) => signal.aborted || fill(answer, problem(error)));

  const onPaste = ({ target, clipboardData }) => {
    const text = clipboardData.getData("text");
    if ((target === field || !target.matches?.("input")) && idIn(text)) attempt(text);
  };
  document.addEventListener("paste", onPaste, { signal });
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(field.value);
  };
  return { answer, form: el("form.finder", { role: "search", onsubmit }, el("label", {}, "Open", field)) };
}

function completed(text, invocations) {
  const start = /^\W*([\da-f][\da-f-]{5,})\W*$/.exec(text.toLowerCase())?.[1];
  const ids = new Set(invocations.map(({ id }) => id).filter((id) => start && id.startsWith(start)));
  return ids.size === 1 ? [...ids][0] : undefined;
}
