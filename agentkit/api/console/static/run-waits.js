// What an invocation waits for, with a form for each signal.

import * as api from "./api.js";
import { arrange, el, fill, problem, time } from "./dom.js";
import { pending } from "./pending.js";
import { card, counted, whenChanged } from "./runs.js";

const MOST_OF_A_KIND = 20;
const EXAMPLES = 'true, "text" or {"any": "JSON"}';

export class Waits {
  #run;
  #signals = new Map(); // kept while a wait comes and goes, with what has been typed for it
  #forms = el("div.waits");
  #others = el("div.waits");
  #draw = whenChanged((waits) => this.#show(waits));
  node = card("Waiting for", this.#forms, this.#others);

  constructor(run) {
    this.#run = run;
  }

  update({ waiting_for }) {
    this.#draw(waiting_for);
  }

  #show(waits) {
    const ofKind = (...kinds) => waits.filter(({ kind }) => kinds.includes(kind));
    const [signals, times, children] = [ofKind("signal"), ofKind("sleep", "retry", "start"), ofKind("child")];
    const forms = signals.slice(0, MOST_OF_A_KIND).map((wait) => this.#formFor(wait));
    const more = Math.max(0, signals.length - MOST_OF_A_KIND) + Math.max(0, times.length - MOST_OF_A_KIND);
    arrange(this.#forms, [...new Set(forms)]);
    fill(
      this.#others,
      times.slice(0, MOST_OF_A_KIND).map(describeTime),
      children.length > 0 && el("p", {}, `${counted(children.length, "child", "children")}, listed below`),
      more > 0 && el("p.muted", {}, counted(more, "more wait")),
    );
    this.node.hidden = !waits.length;
  }

  #formFor(wait) {
    const key = `${wait.sender} ${wait.name}`;
    if (!this.#signals.has(key)) this.#signals.set(key, new SignalForm(this.#run, wait));
    return this.#signals.get(key).describing(wait);
  }
}

function describeTime({ kind, name, until }) {
  const what = { sleep: ["The end of the sleep ", el("code", {}, name)], retry: "Its next try", start: "Its start" };
  return el("p", {}, what[kind], until && [", at ", time(until)]);
}

/** The first of a double click may have sent another form, whose place this one has taken. */
function ignoreSecondClick(event) {
  if (event.detail > 1) event.preventDefault();
}

class SignalForm {
  #id = api.newId(); // stays until the signal is stored, so that sending it again stores no second one
  #title = el("p");
  #value = el("input.mono", { placeholder: EXAMPLES, spellcheck: false, autocapitalize: "off" });
  #send = el("button.primary", { onclick: ignoreSecondClick }, "Send signal");
  #answer = el("div", { role: "status" });
  #node;

  constructor(run, { name, sender }) {
    const onsubmit = (event) => {
      event.preventDefault();
      const sending = pending(this.#send, "Sending…", () => this.#submit(run, name));
      sending.catch((error) => fill(this.#answer, problem(error)));
    };
    const form = el("form", { onsubmit }, el("label", {}, "Value", this.#value), this.#send);
    const refusal = el("p.muted", {}, "You are not an operator, so you cannot send it.");
    this.#value.required = true; // emptied after each signal, so that a second Enter sends nothing
    this.#node = el("div.signal", {}, this.#title, sender && !run.me.operator ? refusal : form, this.#answer);
  }

  describing({ name, sender, until }) {
    const from = sender && " from an operator";
    fill(this.#title, "The signal ", el("code", {}, name), from, until && [", until ", time(until)]);
    return this.#node;
  }

  async #submit({ id, owner }, name) {
    const value = this.#value.value;
    fill(this.#answer);
    try {
      JSON.parse(value);
    } catch {
      throw new Error('That is not JSON. Write true, false and null in lower case, and text in straight "quotes".');
    }
    // The value goes as it was typed, with all of its digits.
    const body = `${JSON.stringify({ id: this.#id, name }).slice(0, -1)}, "value": ${value}}`;
    await api.request(`api/invocations/${id}/signals`, { method: "POST", body, owner });
    this.#id = api.newId();
    this.#value.value = "";
    fill(this.#answer, el("p.muted", {}, `A signal was stored at ${new Date().toLocaleTimeString()}.`));
  }
}
