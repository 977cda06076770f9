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

  /**
   * Each message of a turn stands for the latest one like it. Ids would not do, since many messages have none.
   * Whatever comes before the first turn's opening words is older than every turn, however like their messages it is.
   */
  #unshown() {
    const turns = this.turns.filter(
      (turn, index) => this.turns[index + 1]?.retryOf !== turn.id || !turn.replies.length,
    );
    const said = turns.flatMap((turn) => turn.messages);
    const shown = Map.groupBy(said, likeness);
    const calls = new Set(said.flatMap(callIds));
    const unshown = [];
    let isOlder = false;
    for (const message of this.#messages.toReversed()) {
      const twin = shown.get(likeness(message))?.pop();
      if (isOlder || !(twin || calls.has(message.tool_call_id))) unshown.push(message);
      isOlder ||= twin?.role === "user" && twin === said[0];
    }
    return unshown.reverse();
  }
}

const callIds = (message) => [message.tool_calls].flat().flatMap((call) => call?.id ?? []);

function likeness(message) {
  const text = textOf(message.content);
  return JSON.stringify([message.role, callIds(message), text.length, text.slice(0, 500)]);
}
