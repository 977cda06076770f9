// What an agent has said in one turn, folded from its events by the chat convention.

import { arrange, el } from "./dom.js";
import { callNodes, FoldedText, isMessage, messageNode, textOf, Words } from "./messages.js";

export class Answer {
  node = el("div.said");
  #entries = new Map(); // by message id, with null for the draft that has none
  #unrepeated = []; // the entries of earlier attempts' messages without ids, which this attempt may say again

  get messages() {
    return [...this.#entries.values()].map((entry) => entry.message).filter(Boolean);
  }

  /** Returns whether the event was one of the convention's. */
  hear(type, { message, message_id: id = null, content }) {
    if (type === "message" && isMessage(message)) this.#say(message);
    else if (type === "retract") this.#dropDraft(id);
    else if ((type === "delta" || type === "reasoning") && typeof content === "string") {
      if (!this.#entries.has(id)) this.#entries.set(id, new Entry());
      this.#entries.get(id).extend(type, content);
    } else return false;
    return true;
  }

  /** A recovery or a retry says anew whatever no message has completed. */
  restart() {
    for (const id of this.#entries.keys()) this.#dropDraft(id);
    this.#unrepeated = [...this.#entries.values()].filter((entry) => !entry.message.id);
  }

  /** The result's messages take the place of all others. A draft stays unless one of them has its words. */
  complete(messages) {
    const left = [...this.#entries.values()];
    const entries = messages.map((message) => {
      const entry = take(left, (each) => each.isFor(message)) ?? new Entry();
      entry.say(message);
      return entry;
    });
    const drafts = left.filter((entry) => !entry.message);
    for (const draft of drafts) if (entries.some(({ text }) => text.includes(draft.text.trim()))) draft.withdrawText();
    const ordered = [...drafts.filter(({ text }) => !text), ...entries, ...drafts.filter(({ text }) => text)];
    this.#entries = new Map(ordered.entries());
    this.#unrepeated = [];
  }

  draw() {
    const isEcho = (entry) => !entry.message && this.#unrepeated.some(({ text }) => text.startsWith(entry.text));
    const shown = [...this.#entries.values()].filter((entry) => !isEcho(entry));
    for (const entry of shown) entry.draw();
    arrange(
      this.node,
      shown.map((entry) => entry.node),
    );
  }

  #say(message) {
    const id = message.id || Symbol();
    let entry = this.#entries.get(id);
    if (!entry && message.role === "assistant") {
      entry = this.#entries.get(null);
      this.#entries.delete(null);
    }
    if (take(this.#unrepeated, (earlier) => earlier.isFor(message))) return;
    entry ??= new Entry();
    entry.say(message);
    this.#entries.set(id, entry);
  }

  #dropDraft(id) {
    if (!this.#entries.get(id)?.message) this.#entries.delete(id);
  }
}

/** Removes the first item that passes a test, and returns it. */
function take(items, test) {
  const index = items.findIndex(test);
  return index < 0 ? undefined : items.splice(index, 1)[0];
}

/** A message, or the draft of one, with the reasoning that led to it. */
class Entry {
  node = el("div.said");
  message = null;
  text = "";
  #reasoning = "";
  #isStale = true;
  #words = new Words();
  #thoughts = new FoldedText("Reasoning");

  extend(type, piece) {
    if (this.message) return; // a recovery is streaming it again
    if (type === "delta") this.text += piece;
    else this.#reasoning += piece;
    this.#isStale = true;
  }

  withdrawText() {
    this.text = "";
    this.#isStale = true;
  }

  say(message) {
    if (isSame(message, this.message)) return;
    Object.assign(this, { message, text: textOf(message.content) });
    this.#isStale = true;
  }

  isFor(message) {
    return message.id ? message.id === this.message?.id : isSame(message, this.message);
  }

  draw() {
    if (!this.#isStale) return;
    this.#isStale = false;
    if (this.message && this.message.role !== "assistant") return arrange(this.node, [messageNode(this.message)]);
    this.#words.show(this.text);
    this.#thoughts.show(this.#reasoning);
    const nodes = [this.#reasoning && this.#thoughts.node, this.text && this.#words.node, ...callNodes(this.message)];
    arrange(this.node, nodes.filter(Boolean));
  }
}

const isSame = (one, other) => one.role === other?.role && JSON.stringify(one) === JSON.stringify(other);
