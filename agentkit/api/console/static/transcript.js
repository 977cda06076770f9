// The part of a conversation that no stored turn has: retention has taken those turns, or the session is a fork.

import { isMessage, messageNode, textOf } from "./messages.js";

export class Transcript {
  hasEarlier = true;
  #messages = [];
  #cursor = null;
  #nodes = new Map();

  /** `read` loads a page of the session. `turns` are all that are stored, and they show their own messages. */
  constructor(read, turns) {
    Object.assign(this, { read, turns });
  }

  async loadEarlier() {
    const before = this.#unshown().length;
    while (this.hasEarlier && this.#unshown().length === before) {
      const page = await this.read({ cursor: this.#cursor });
      this.#messages.unshift(...(page?.messages.filter(isMessage) ?? []));
      this.#cursor = page?.next_cursor;
      this.hasEarlier = Boolean(this.#cursor);
    }
  }

  get nodes() {
    return this.#unshown().map((message) => {
      if (!this.#nodes.has(message)) this.#nodes.set(message, messageNode(message));
      return this.#nodes.get(message);
    });
  }

  /** Each message of a turn stands for the latest one like it. Ids would not do, since many messages have none. */
  #unshown() {
    const turns = this.turns.filter(
      (turn, index) => this.turns[index + 1]?.retryOf !== turn.id || !turn.replies.length,
    );
    const shown = Map.groupBy(
      turns.flatMap((turn) => turn.messages),
      likeness,
    );
    const calls = new Set(turns.flatMap((turn) => turn.replies.flatMap(callIds)));
    const isShown = (message) => shown.get(likeness(message))?.pop() || calls.has(message.tool_call_id);
    return this.#messages
      .toReversed()
      .filter((message) => !isShown(message))
      .reverse();
  }
}

const callIds = (message) => [message.tool_calls].flat().flatMap((call) => call?.id ?? []);

function likeness(message) {
  const text = textOf(message.content);
  return JSON.stringify([message.role, callIds(message), text.length, text.slice(0, 500)]);
}
