// A live table of invocations, whose rows keep their places while somebody may be about to choose one.

import { isFinished } from "./api.js";
import { arrange, badge, button, duration, el, fill, time } from "./dom.js";
import { addressOf, counted, ownerName, whenChanged } from "./runs.js";

const COLUMNS = {
  Invocation: "id",
  Status: "status",
  Session: "session",
  Owner: "owner",
  Attempts: "attempts number",
  Took: "took number",
  Created: "created number",
};

export class RunTable {
  #rows = new Map();
  #latest = null;
  #body = el("tbody");
  #table = el("table.runs", { hidden: true });
  #pager = el("div.controls");
  #catchUp = button("", () => this.#draw(), ".quiet");
  #options;
  /** Says what is being held back. It is not part of `node`, and belongs where its width moves nothing. */
  held = el("span.held", {}, this.#catchUp);
  node = el("div.run-table", { onpointerleave: () => this.#latest && this.update(this.#latest) });

  /**
   * `owner()` gives the owner of rows that name none, `filtered(change)` the address of the list with a filter changed,
   * and `pager(page)` the buttons below a page. With `areSiblings`, rows do not name their parent.
   */
  constructor(options) {
    this.#options = options;
    const headings = Object.entries(COLUMNS).map(([name, className]) => el("th", { className }, name));
    fill(this.#table, el("thead", {}, el("tr", {}, headings)), this.#body);
    fill(this.node, this.#table, this.#pager);
    this.#catchUp.hidden = true;
  }

  get invocations() {
    return [...this.#rows.values()].map((row) => row.invocation);
  }

  /** Shows another page at once, as the user has asked. */
  replace(page) {
    this.#latest = page;
    this.#rows.clear();
    this.#draw();
  }

  /** Takes a newer reading of the same page. */
  update(page) {
    this.#latest = page;
    if (!this.#isInUse()) return this.#draw();
    const fresh = new Map(page.invocations.map((each) => [keyOf(each), each]));
    for (const [key, row] of this.#rows) {
      if (fresh.has(key)) row.show(fresh.get(key));
      row.node.classList.toggle("stale", !fresh.has(key) && !isFinished(row.invocation.status));
    }
    const arrived = [...fresh.keys()].filter((key) => !this.#rows.has(key)).length;
    this.#catchUp.hidden = !arrived && fresh.size === this.#rows.size;
    this.#catchUp.textContent = arrived ? `Show ${arrived} new` : "Update the list";
  }

  /** A finger gives no warning as a pointer does, so on a touch screen the rows always wait to be asked. */
  #isInUse() {
    if (!this.#rows.size) return false;
    const isScrolledInto = this.#table.getBoundingClientRect().top < 0;
    const isPointedAt = this.node.matches(":hover, :has(:focus-visible)");
    return isScrolledInto || isPointedAt || matchMedia("(pointer: coarse)").matches;
  }

  #draw() {
    const { invocations } = this.#latest;
    const rowOf = (each) => this.#rows.get(keyOf(each)) ?? new Row(each, this.#options);
    this.#rows = new Map(invocations.map((each) => [keyOf(each), rowOf(each).show(each)]));
    const nodes = [...this.#rows.values()].map((row) => row.node);
    arrange(this.#body, nodes);
    this.#table.hidden = !nodes.length;
    this.#table.classList.toggle("with-owners", invocations[0]?.owner !== undefined);
    this.#catchUp.hidden = true;
    arrange(this.#pager, this.#options.pager(this.#latest));
  }
}

const keyOf = ({ id, owner }) => `${id} ${owner}`;

class Row {
  #status = el("td.status");
  #attempts = el("td.attempts.number");
  #took = el("td.took.number");
  #showStatus = whenChanged((status, wait) => fill(this.#status, badge(status), aside(wait)));

  constructor({ id, owner, agent, parent_id, session_id: session, created_at }, options) {
    const href = addressOf(id, owner ?? options.owner());
    const parent = parent_id && !options.areSiblings && `child of ${parent_id.slice(0, 8)}`;
    const filter = (text, change) => el("a", { href: options.filtered(change), title: text }, text);
    this.node = el(
      "tr",
      {},
      el(
        "td.id",
        {},
        el("a.mono", { href, title: id }, id.slice(0, 8), el("span", {}, id.slice(8))),
        aside([agent, parent].filter(Boolean).join(", ")),
      ),
      this.#status,
      el("td.session", {}, session && filter(session, { session })),
      el("td.owner", {}, owner !== undefined && filter(ownerName(owner), { owner })),
      this.#attempts,
      this.#took,
      el("td.created.number", {}, time(created_at)),
    );
  }

  show(invocation) {
    const { status, attempt, started_at, finished_at, waiting_for, error } = (this.invocation = invocation);
    this.node.classList.remove("stale");
    this.#showStatus(status, error?.code ?? waitsInBrief(waiting_for));
    fill(this.#attempts, attempt);
    fill(this.#took, started_at && duration((Date.parse(finished_at) || Date.now()) - Date.parse(started_at)));
    return this;
  }
}

const aside = (text) => text && el("small", { title: text }, text);

function waitsInBrief(waits) {
  const signal = waits.find(({ kind }) => kind === "signal");
  const children = waits.filter(({ kind }) => kind === "child").length;
  if (signal) return `waits for ${signal.name}`;
  if (children) return `waits for ${counted(children, "child", "children")}`;
  return { sleep: "sleeps", retry: "waits to retry", start: "starts later" }[waits[0]?.kind];
}
