// The settings of the turn that asked a question. Its answer repeats them, so that the rest of the turn runs as its
// start did: with the same actor's memories, for one.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { toApprove } from "./messages.js";
import { unlessGone } from "./refreshing.js";

const NAMES = ["actor", "instructions", "model", "custom_inputs", "model_settings"];
const WARNING =
  "Nothing is sent yet. The turn that asked had these settings, which its owner may have chosen. " +
  "If your answer repeats them, the agent takes them as an operator's. Choose, and answer again.";

export class CarryOver {
  node = el("div.said");
  #shown = null;
  #isWanted = el("input", { type: "checkbox" });

  constructor(invocationId, owner, isOperator) {
    Object.assign(this, { invocationId, owner, isOperator });
  }

  /** An operator lends authority only to what they have seen. So the first call shows them any, and returns null. */
  async settings() {
    if (this.#shown) return this.#isWanted.checked ? this.#shown : {};
    const { invocationId: id, owner } = this;
    const asking = id && (await get(id, undefined, "input", owner).catch(unlessGone));
    const given = NAMES.map((name) => [name, asking?.input?.[name]]).filter(([, value]) => value != null);
    const settings = Object.fromEntries(given);
    if (!this.isOperator || !given.length) return settings;
    this.#shown = settings;
    const choice = el("label", {}, this.#isWanted, "Repeat these settings");
    fill(this.node, el("p.caution", { role: "alert" }, WARNING), toApprove(settings), choice);
    return null;
  }
}
