// Cancel and Retry. Both are always there, so that neither can take the other's place under the pointer.

import * as api from "./api.js";
import { button, el, fill, problem } from "./dom.js";
import { pending } from "./pending.js";
import { addressOf } from "./runs.js";

export class Actions {
  #run;
  #retryId = api.newId(); // one for the page, so that no number of clicks starts a second invocation
  #cancel = this.#action("Cancel", "Cancelling…", () => this.#stop(), ".danger");
  #retry = this.#action("Retry", "Retrying…", () => this.#goOn());
  complaint = el("div");
  node = el("span.actions", {}, this.#cancel, this.#retry);

  constructor(run) {
    this.#run = run;
    this.#retry.title = "Start a new invocation that goes on from this one's stored steps";
  }

  update({ status }) {
    this.#cancel.disabled ||= api.isFinished(status);
    this.#retry.disabled = !["failed", "cancelled"].includes(status);
  }

  async #stop() {
    this.update(await api.cancel(this.#run.id, this.#run.owner));
  }

  async #goOn() {
    const { id, owner, signal } = this.#run;
    const body = { id: this.#retryId, retry_of: id, background: true };
    await api.request("api/invocations", { method: "POST", body, owner });
    if (!signal.aborted) location.hash = addressOf(body.id, owner);
  }

  #action(label, busyLabel, work, kind) {
    const onclick = ({ detail: clicks }) => {
      if (clicks > 1) return; // the first of a double click may have been on another page, or another invocation
      fill(this.complaint);
      pending(node, busyLabel, work).catch((error) => fill(this.complaint, problem(error)));
    };
    const node = button(label, onclick, kind);
    return node;
  }
}
