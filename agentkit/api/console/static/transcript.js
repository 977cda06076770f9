// A session's transcript. The server says which of its items no stored turn can have added, and where they belong.

import { parse, request } from "./api.js";
import { arrange, button, el } from "./dom.js";
import { foldedRow, isMessage, messageNode } from "./messages.js";
import { pending } from "./pending.js";

class Transcript {
  /** Oldest first. Each has its `position`, its `item`, and the id of the turn that it comes `after`, or null. */
  entries = [];
  hasEarlier = true;
  #nodes = new Map();

  constructor({ session, owner, signal }, whole) {
    this.read = (before) =>
      request("console/api/transcript", { query: { session_id: session, before, whole }, owner, signal });
  }

  async loadEarlier() {
    const page = await this.read(this.entries[0]?.position);
    this.entries.unshift(...page.entries.map((entry) => ({ ...entry, item: parse(entry.item) })));
    this.hasEarlier = page.has_earlier;
  }

  nodesOf(entries) {
    for (const entry of entries) if (!this.#nodes.has(entry)) this.#nodes.set(entry, this.#nodeOf(entry));
    return entries.map((entry) => this.#nodes.get(entry)).filter(Boolean);
  }

  /** An item may be a chat message, one of the Responses API's, or something that is no part of a chat. */
  #nodeOf({ item, position }) {
    if (item?.type === "function_call") return foldedRow("Call", item.name, item.arguments);
    if (item?.type !== "function_call_output") return isMessage(item) && messageNode(item);
    const call = this.entries.findLast((each) => each.position < position && each.item?.call_id === item.call_id);
    return foldedRow("Result", call?.item?.name, item.output);
  }
}

/** What only the transcript has: its turn was purged or deleted, code added it between turns, or it came by a fork. */
export class Strays extends Transcript {
  #parts = new Map();

  /** While more are left to load, the id of the turn that the oldest loaded one comes after. */
  get reach() {
    return this.hasEarlier ? this.entries[0]?.after : null;
  }

  /** The box of those that follow a turn, if there are any. With null, of those that come before every turn. */
  after(id) {
    return this.#parts.get(id);
  }

  async loadEarlier() {
    await super.loadEarlier();
    for (const [id, entries] of Map.groupBy(this.entries, (entry) => entry.after)) {
      const caption = el("p.caption", {}, "From the session's transcript. No run is stored for these messages.");
      const nodes = this.nodesOf(entries);
      if (nodes.length) this.#parts.set(id, { node: el("div.said.strays", {}, caption, nodes) });
    }
  }
}

/** A folded part with every message, which is read anew each time that it is opened. */
export function wholeTranscript(conversation, complain, onGrowth) {
  const summary = el("summary.caption", {}, "Whole transcript");
  const node = el("details.whole-transcript", {}, summary);
  node.ontoggle = () => arrange(node, node.open ? [summary, listOf(new Transcript(conversation, true))] : [summary]);
  return node;

  function listOf(transcript) {
    const earlier = button("Show earlier messages", () => load(), ".quiet");
    const list = el("div.said", {}, earlier);
    const draw = () => {
      const nodes = transcript.nodesOf(transcript.entries);
      const top = transcript.hasEarlier ? earlier : !nodes.length && el("p.caption", {}, "It has no messages.");
      arrange(list, [top, ...nodes].filter(Boolean));
      onGrowth();
    };
    const load = () =>
      pending(earlier, "Loading", () => transcript.loadEarlier().then(draw)).catch(
        (error) => conversation.signal.aborted || complain(error),
      );
    load();
    return list;
  }
}
