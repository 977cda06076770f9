// The caller's invocations, or for an operator everybody's, kept up to date.

import * as api from "./api.js";
import { el, fill, link, notice, problem } from "./dom.js";
import { Filters, tidied } from "./run-filters.js";
import { finder, idIn, ownersOf } from "./run-find.js";
import { RunTable } from "./run-table.js";
import { addressOf } from "./runs.js";

/** How the list stood when a link led away from it, so that going back finds it the same. */
let left = null;

export async function showList(root, chosen, signal) {
  const { operator } = await api.me();
  signal.throwIfAborted();
  const list = new List(root, operator, signal);
  list.show(chosen);
  const { agents } = await api.request("api/agents", { signal }).catch(() => ({})); // a program may have that path
  list.filters.offerAgents(Array.isArray(agents) ? agents.map(({ name }) => name ?? "default") : []);
}

class List {
  #chosen;
  #watching = new AbortController();
  #below = el("div");
  #newest = el("a.button", {}, "Newest");
  #older = el("a.button", {}, "Older");
  #table = new RunTable({
    owner: () => this.#chosen.owner,
    filtered: (change) => this.#address(change),
    pager: (page) => this.#pager(page),
  });
  #root;
  #isOperator;
  #signal;

  constructor(root, isOperator, signal) {
    [this.#root, this.#isOperator, this.#signal] = [root, isOperator, signal];
    this.filters = new Filters(isOperator, (name) => this.#change(name));
    const { form, answer } = finder(() => this.#table.invocations, signal);
    const top = el("div.toolbar.list-top", {}, el("h1", {}, "Invocations"), this.#table.held, form);
    root.className = "page";
    fill(root, top, answer, this.filters.node, this.#table.node, this.#below);
    this.#table.node.onclick = ({ target }) => this.#remember(target.closest("a.mono"));
  }

  show(chosen) {
    this.#chosen = chosen;
    this.filters.show(chosen);
    this.#watching.abort();
    this.#watching = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#watching.signal]);
    this.#watch(signal).catch((error) => {
      if (signal.aborted) return;
      this.#table.replace({ invocations: [] });
      fill(this.#below, problem(error));
    });
  }

  /** Changes the address without making the page anew, so that the focus stays in its field. */
  #change(name) {
    const change = { [name]: this.filters.read(name) };
    history.pushState(null, "", this.#address(change));
    this.show({ ...this.#chosen, cursor: undefined, ...change });
  }

  #address(change) {
    return link("invocations", { ...this.#chosen, cursor: undefined, ...change });
  }

  async #watch(signal) {
    const { status, waiting, agent, session, parent, metadata, owner, cursor } = this.#chosen;
    const all_owners = this.#isOperator && owner === undefined;
    const query = { status, waiting, agent, session_id: session, parent_id: parent, metadata, all_owners, cursor };
    const isRestored = this.#restore();
    for (let isFirst = true, wasEmpty; ; isFirst = false, await api.pause(1000, signal)) {
      const page = await api.list(query, signal, owner);
      signal.throwIfAborted();
      if (isFirst && !isRestored) this.#table.replace(page);
      else this.#table.update(page);
      const isEmpty = !this.#table.invocations.length;
      if (isEmpty !== wasEmpty) fill(this.#below, isEmpty && this.#nothing(page));
      if (isEmpty && isFirst && session) await openIfAnId(session, this.#isOperator, signal);
      wasEmpty = isEmpty;
    }
  }

  #nothing({ next_cursor }) {
    const [all, address, tidy] = [link("invocations"), this.#address(), this.#address(tidied(this.#chosen))];
    const to = (href, text) => el("a", { href }, text);
    if (tidy !== address) return notice("Nothing matches as typed", to(tidy, "Try without the quotes and spaces"));
    if (next_cursor) return notice("Nothing matches among these", "Older invocations may.");
    if (address !== all) return notice("Nothing matches", to(all, "Show all invocations"));
    const [chat, command] = [to(link("chat"), "Chat"), el("code", {}, "agentkit invoke Hello")];
    return notice("No invocations yet", "Send one from ", chat, ", or with ", command, ".");
  }

  #pager({ next_cursor: cursor }) {
    this.#newest.href = this.#address();
    this.#older.href = this.#address({ cursor });
    return [this.#chosen.cursor && this.#newest, cursor && this.#older].filter(Boolean);
  }

  #remember(opened) {
    const { scrollTop } = this.#root.parentElement;
    left = opened && { address: location.hash, scrollTop, href: opened.href, invocations: this.#table.invocations };
  }

  #restore() {
    const before = left;
    left = null;
    if (before?.address !== location.hash) return false;
    this.#table.replace({ invocations: before.invocations });
    this.#root.parentElement.scrollTop = before.scrollTop;
    [...this.#root.querySelectorAll("a.mono")].find(({ href }) => href === before.href)?.focus({ preventScroll: true });
    return true;
  }
}

/** Sessions are often UUIDs too, so an invocation's id is easily pasted in the place of one. */
async function openIfAnId(session_id, all_owners, signal) {
  const id = idIn(session_id);
  if (!id || (await api.list({ session_id, all_owners, limit: 1 }, signal)).invocations.length) return;
  const owners = await ownersOf(id, signal);
  if (owners.length) location.replace(addressOf(id, owners.length === 1 ? owners[0] : undefined));
}
