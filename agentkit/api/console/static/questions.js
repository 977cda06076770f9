// The questions that wait for an answer, with the means to give one.

import { parse } from "./api.js";
import { CarryOver } from "./carry-over.js";
import { arrange, button, clipped, el, fill, problem } from "./dom.js";
import { callsIn, plainJson, textOf, toApprove } from "./messages.js";

const STILLNESS = 600; // for this many milliseconds after the list has moved, a click may have been meant for elsewhere

/** An id that is asked again is another question. */
export const keyOf = (question) =>
  JSON.stringify([question.owner, question.session_id, question.id, question.created_at]);

/** The JSON text that answers these `{question, value}`. */
function inputFor(answers, settings) {
  const resume = answers.map(({ question, value }) => ({ interrupt_id: question.id, value }));
  return JSON.stringify({ ...settings, resume: resume.length > 1 ? resume : resume[0] });
}

export class Questions {
  node = el("div.questions");
  #cards = new Map();
  #stillness = null;
  #approveAll = this.action("Approve all", () => this.answer(this.#batch(), true));
  #rejectAll = this.action("Reject all", () => this.answer(this.#batch(), false));
  #count = el("b");
  #together = el("div.controls.together", {}, this.#count, this.#approveAll, this.#rejectAll);

  /**
   * `send` is given a turn's input as JSON text, and its first `{question, value}`. `stateOf` gives the words for a
   * question that cannot be answered now, and `about` what to show under its title. `owner` is for the questions that
   * name none. With `inBatches`, one turn can answer all the approvals.
   */
  constructor({ isOperator, owner, send, stateOf, about = () => null, inBatches = false }) {
    Object.assign(this, { isOperator, owner, send, stateOf, about, inBatches });
    new ResizeObserver(() => this.#holdStill()).observe(this.node);
  }

  show(questions) {
    const keys = questions.map(keyOf);
    if (`${keys}` !== `${[...this.#cards.keys()]}`) {
      const cards = keys.map((key, index) => [key, this.#cards.get(key) ?? new Card(questions[index], this)]);
      this.#cards = new Map(cards);
      this.#holdStill();
    }
    this.#draw();
  }

  /** A button that takes no click while the list moves, nor the second of a double click. */
  action(label, act, kind) {
    const node = button(label, (event) => !node.ariaDisabled && event.detail < 2 && act(), kind);
    node.classList.add("action");
    return node;
  }

  async answer(cards, choice) {
    const answers = cards.map((card) => ({ question: card.question, value: card.valueFor(choice) }));
    if (!cards.length || answers.some(({ value }) => value === undefined)) return;
    for (const card of cards) card.isSending = true;
    this.#draw();
    try {
      const settings = await cards[0].carryOver.settings();
      if (settings) await this.send(inputFor(answers, settings), answers[0]);
    } catch (error) {
      for (const card of cards) card.complain(error);
    }
    for (const card of cards) card.isSending = false;
    this.#draw();
  }

  /** Empty unless "all" would be true of them, and one agent has asked them. */
  #batch() {
    const cards = [...this.#cards.values()];
    const isAlike = (card) => card.isApproval && card.question.agent === cards[0].question.agent;
    return this.inBatches && cards.length > 1 && cards.every(isAlike) ? cards : [];
  }

  #holdStill() {
    clearTimeout(this.#stillness);
    this.#stillness = setTimeout(() => {
      this.#stillness = null;
      this.#draw();
    }, STILLNESS);
    this.#markActions();
  }

  #draw() {
    const [cards, batch] = [[...this.#cards.values()], this.#batch()];
    for (const card of cards) card.draw();
    fill(this.#count, `${batch.length} approvals`);
    this.#approveAll.hidden = this.#rejectAll.hidden = batch.some((card) => card.state);
    arrange(this.node, [...(batch.length ? [this.#together] : []), ...cards.map((card) => card.node)]);
    this.#markActions();
  }

  #markActions() {
    for (const node of this.node.querySelectorAll(".action")) node.ariaDisabled = this.#stillness ? "true" : null;
  }
}

class Card {
  isSending = false;
  #state = el("p.muted.standing", { role: "status" });
  #complaint = el("div.said");
  #editor = null;
  #isJson = el("input", { type: "checkbox" });
  #field;

  constructor(question, list) {
    const calls = callsIn(question.value);
    Object.assign(this, { question, list, calls, isApproval: calls.length > 0 });
    this.carryOver = new CarryOver(question.invocation_id, question.owner ?? list.owner, list.isOperator);
    const [yes, no] = this.isApproval ? ["Approve", "Reject"] : ["Yes", "No"];
    const choices = [
      list.action(yes, () => list.answer([this], true), ".primary"),
      list.action(no, () => list.answer([this], false)),
    ];
    const [asked, more] = this.isApproval ? this.#approval() : this.#question();
    const foot = el("div.foot", {}, el("div.controls", {}, choices, more), this.#state);
    const title = el("h3", {}, this.#title());
    const heading = el("div.controls", {}, title, question.approver && el("span.badge.queued", {}, "operators only"));
    const parts = [heading, list.about(question), asked, this.carryOver.node, this.#complaint, foot];
    this.node = el("section.question", {}, ...parts);
  }

  get state() {
    const isForbidden = this.question.approver === "operator" && !this.list.isOperator;
    const own = this.isSending ? "Sending the answer" : isForbidden && "Only an operator can answer this.";
    return this.list.stateOf(this.question) || own;
  }

  draw() {
    const state = this.state || "";
    if (this.#state.textContent !== state) fill(this.#state, state);
    if (this.#editor) this.#editor.readOnly = Boolean(state);
    this.node.classList.toggle("open", !state);
  }

  complain(error) {
    fill(this.#complaint, error && problem(error));
  }

  /** `choice` is true or false, or null for what was typed. Returns nothing if that cannot be sent. */
  valueFor(choice) {
    const text = this.#field.value.trim();
    this.complain(null);
    try {
      if (choice === null) return text ? (this.#isJson.checked ? parse(text) : text) : undefined;
      if (!this.isApproval) return choice;
      const edited = choice ? this.#editedArguments() : undefined;
      return text || edited ? { approve: choice, reason: text || undefined, arguments: edited } : choice;
    } catch (error) {
      this.complain({ message: `That cannot be sent. ${error.message}` });
    }
  }

  #editedArguments() {
    if (!this.#editor) return undefined;
    const edited = parse(this.#editor.value);
    if (JSON.stringify(edited) === JSON.stringify(this.calls[0]?.arguments ?? {})) return undefined;
    if (!JSON.stringify(edited).startsWith("{")) throw new Error("The arguments must be a JSON object.");
    return edited;
  }

  #title() {
    if (!this.isApproval) return "The agent has a question";
    return ["The agent asks to run ", this.calls.length > 1 ? `${this.calls.length} calls` : nameOf(this.calls[0])];
  }

  #approval() {
    const asked = this.calls.flatMap((call) => [this.calls.length > 1 && nameOf(call), toApprove(call?.arguments)]);
    this.#field = el("input", { ariaLabel: "Reason", placeholder: "Reason (optional)", maxLength: 10_000 });
    const edit = button("Edit arguments", () => {
      const value = plainJson(this.calls[0]?.arguments ?? {});
      const rows = Math.min(value.split("\n").length, 10);
      this.#editor = el("textarea.mono", { ariaLabel: "Arguments", value, rows, spellcheck: false });
      asked[1].replaceWith(this.#editor);
      edit.remove();
      this.#editor.focus();
    });
    return [asked, [this.#field, this.calls.length === 1 && edit]];
  }

  #question() {
    const { value } = this.question;
    const answer = this.list.action("Answer", () => this.list.answer([this], null));
    this.#field = el("input", { ariaLabel: "Your answer", placeholder: "Or type an answer" });
    this.#field.onkeydown = (event) =>
      void (event.key === "Enter" && !event.isComposing && this.list.answer([this], null));
    const asked = typeof value === "string" ? clipped(el("p"), value) : toApprove(value);
    return [asked, [this.#field, el("label", {}, this.#isJson, "As JSON"), answer]];
  }
}

const nameOf = (call) => el("code", {}, textOf(call?.name));
