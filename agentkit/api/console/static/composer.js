// The box in which a message is written. What is typed outlasts a reload.

import { button, el, fill, problem } from "./dom.js";
import { pending } from "./pending.js";

export class Composer {
  #text = el("textarea", { rows: 1, ariaLabel: "Message", value: sessionStorage.getItem("draft") ?? "" });
  #raw = el("input", { type: "checkbox", checked: localStorage.getItem("raw") === "true" });
  #agents = el("select", { ariaLabel: "Agent", hidden: true, onchange: () => (this.#isAgentChosen = true) });
  #isAgentChosen = false;
  #complaint = el("div");
  #hint = el("span.muted.wide-only");
  #stop = button("Stop", (event) => event.detail < 2 && this.stop(), ".danger");
  #steer = button("Steer", () => this.#submit("steer"));

  /** `page` is asked to `send` the fields of a request, and to `stop`. */
  constructor(page) {
    this.page = page;
    this.#steer.title = "Offer this message to the answer that is being written";
    const options = el("div.controls", {}, el("label", {}, this.#raw, "Raw JSON"), this.#agents);
    const actions = el("div.controls", {}, this.#hint, this.#stop, this.#steer, el("button.primary", {}, "Send"));
    const box = el("div.box", {}, this.#text, el("div.toolbar", {}, options, actions));
    this.node = el("form.composer", {}, this.#complaint, box);
    this.node.onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    this.#text.oninput = () => this.#keepDraft();
    this.#text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit(event.ctrlKey || event.metaKey ? "steer" : undefined);
    };
    this.#raw.onchange = () => this.#showMode();
    this.#showMode();
    this.showBusy(false);
  }

  focus() {
    this.#text.focus();
  }

  complain(error) {
    fill(this.#complaint, error && problem(error));
  }

  /** The application's own handlers are the agent without a name. */
  offer(agents) {
    fill(
      this.#agents,
      agents.map(({ name }) => el("option", { value: name ?? "" }, name ?? "Default agent")),
    );
    this.#agents.hidden = !agents.some(({ name }) => name);
  }

  /** A conversation goes on with its latest agent, unless another has been chosen since it was opened. */
  suggest(agent) {
    const option = [...this.#agents.options].find(({ value }) => value === (agent ?? ""));
    if (option && !option.selected && !this.#isAgentChosen) option.selected = true;
  }

  forgetChoice() {
    this.#isAgentChosen = false;
  }

  showBusy(isBusy) {
    if (this.#stop.hidden === !isBusy) return;
    this.#stop.hidden = this.#steer.hidden = !isBusy;
    fill(this.#hint, isBusy ? "Enter queues, Ctrl+Enter steers, Esc stops" : "Enter sends, Shift+Enter starts a line");
  }

  async stop() {
    if (this.#stop.hidden) return;
    this.focus(); // the button is about to go
    await pending(this.#stop, "Stopping", () => this.page.stop()).catch((error) => this.complain(error));
  }

  /** Puts a refused input back to be edited, unless something else has been typed since. */
  giveBack(input) {
    if (this.#text.value) return;
    const value = JSON.parse(input);
    this.#raw.checked ||= typeof value !== "string";
    this.#text.value = this.#raw.checked ? input : value;
    this.#showMode();
    this.#keepDraft();
  }

  #keepDraft() {
    sessionStorage.setItem("draft", this.#text.value.slice(0, 100_000));
  }

  #showMode() {
    localStorage.setItem("raw", this.#raw.checked);
    this.#text.classList.toggle("mono", this.#raw.checked);
    this.#text.placeholder = this.#raw.checked ? 'Any JSON value, such as {"order": 7}' : "Message your agent";
    this.complain(null);
  }

  #submit(on_busy) {
    const text = this.#text.value.trim();
    this.focus();
    if (!text) return;
    try {
      if (this.#raw.checked) JSON.parse(text);
    } catch (error) {
      return this.complain({ message: `That is not JSON. ${error.message}` });
    }
    this.complain(null);
    this.page.send({ input: this.#raw.checked ? text : JSON.stringify(text), agent: this.#agents.value, on_busy });
    this.#text.value = "";
    sessionStorage.removeItem("draft");
  }
}
