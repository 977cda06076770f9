// One invocation in a conversation: what was said, folded from its events by the chat convention.

import { isFinished } from "./api.js";
import { arrange, button, clipped, el, fill, json, link, problem } from "./dom.js";
import { isMessage, messageNode, textOf } from "./messages.js";

const OTHER_EVENTS_SHOWN = 5;
const PROGRESS = {
  sending: "Sending",
  queued: "Waiting for its turn",
  active: "Working",
  cancelled: "Stopped",
  refused: "Not sent",
};
const SEQUELS = { crashed: "Recovered", drained: "Recovered", failed: "Retried" }; // by the attempt before

export class Turn {
  #entries = new Map(); // by message id: {node} for a whole message, and also {text, unshown} for a draft
  #questions = new Map();
  #others = [];
  #otherCount = 0;
  #attempts = [];
  #isStale = true;
  #body = el("div.said");
  #extras = el("div.said");
  #progress = el("span");
  #outcome = el("div.said");
  #ending = null; // waits for `draw`, or the chat would grow unnoticed and no longer follow its end

  constructor({ id, status, input, output, attempt = 0 }, send) {
    Object.assign(this, { id, status, attempt, resume: input?.resume });
    // The rest of the turn must run as its start did: with the same actor's memories, for one.
    const { actor, instructions, model, custom_inputs, model_settings } = input ?? {};
    this.answer = (interrupt_id, value) =>
      send({ actor, instructions, model, custom_inputs, model_settings, resume: { interrupt_id, value } });
    this.needsEvents = !["sending", "completed"].includes(status);
    const details = el("a", { href: link(`invocations/${id}`) }, "Details");
    const parts = [this.#body, this.#extras, this.#outcome, el("footer", {}, this.#progress, details)];
    this.node = el("article.turn", {}, inputNodes(input), parts);
    if (status === "completed") this.#complete(output);
  }

  accept() {
    Object.assign(this, { status: "queued", needsEvents: true });
    this.#isStale = true;
  }

  refuse(error) {
    this.status = "refused";
    this.#ending = problem(error);
    this.#isStale = true;
  }

  hear(type, data) {
    this.#isStale = true;
    if (type === "run.started") {
      if (!isFinished(this.status)) this.status = "active";
      this.attempt = data.attempt;
      if (data.reason === "wake") return; // which repeats no event, so its drafts go on
      for (const [id, entry] of this.#entries) if (entry.text) this.#entries.delete(id);
    } else if (type.startsWith("run.")) {
      Object.assign(this, { status: type.slice(4), needsEvents: false });
      if (type === "run.completed") this.#complete(data.output);
      if (type === "run.failed") this.#ending = problem(data.error);
    } else if (type === "delta" && typeof data.content === "string")
      this.#extend(data.message_id ?? null, data.content);
    else if (type === "message" && isMessage(data.message)) this.#say(data.message);
    else if (type === "interrupt" && typeof data.id === "string") this.#ask(data);
    else {
      this.#otherCount++;
      this.#others = [...this.#others.slice(1 - OTHER_EVENTS_SHOWN), data];
    }
  }

  /** A finished turn is shown without its events, so its attempts must tell a recovery from a wake or a retry. */
  learn(attempts) {
    if (attempts.length > this.#attempts.length) this.#attempts = attempts;
    this.#isStale = true;
  }

  asks(id) {
    return this.#questions.has(id);
  }

  /** `later` are the turns after this one, which settle its questions. */
  draw(later) {
    for (const [id, question] of this.#questions) question.settle(verdictOn(id, later));
    if (!this.#isStale) return;
    this.#isStale = false;
    for (const entry of this.#entries.values()) {
      if (entry.unshown) entry.text.appendData(entry.unshown);
      entry.unshown = "";
    }
    arrange(
      this.#body,
      [...this.#entries.values(), ...this.#questions.values()].map((entry) => entry.node),
    );
    const hidden = this.#otherCount - this.#others.length;
    const lines = this.#others.map((data) => el("div.event-line", {}, JSON.stringify(data).slice(0, 300)));
    fill(this.#extras, hidden > 0 && el("div.event-line", {}, `${hidden.toLocaleString()} earlier events`), lines);
    fill(this.#outcome, this.#ending);
    const sequel = SEQUELS[this.#attempts.find(({ attempt }) => attempt === this.attempt - 1)?.outcome];
    const how = sequel && `${sequel} as attempt ${this.attempt}`;
    fill(this.#progress, [PROGRESS[this.status], how].filter(Boolean).join(" · "));
    this.node.dataset.status = this.status;
  }

  #extend(id, piece) {
    if (!this.#entries.get(id)?.text) {
      const text = new Text();
      this.#entries.set(id, { node: el("div.message.assistant", {}, el("p", {}, text)), text, unshown: "" });
    }
    this.#entries.get(id).unshown += piece;
  }

  #say(message) {
    const id = message.id ?? Symbol();
    if (message.role === "assistant" && !this.#entries.has(id)) this.#entries.delete(null);
    this.#entries.set(id, { node: messageNode(message) });
  }

  #ask({ id, value }) {
    if (!this.#questions.has(id)) this.#questions.set(id, new Question(value, (reply) => this.answer(id, reply)));
  }

  #complete(output) {
    const messages = messagesIn(output);
    if (!messages) {
      this.#ending = json(output);
      return;
    }
    this.#entries.clear();
    for (const message of messages) this.#say(message);
    for (const each of Array.isArray(output.interrupts) ? output.interrupts : []) if (each?.id) this.#ask(each);
  }
}

/** Nothing, unless the output is a chat's and gives something to show. */
function messagesIn(output) {
  if (typeof output === "string") return output.trim() ? [{ role: "assistant", content: output }] : null;
  const messages = output?.output;
  const isChat = Array.isArray(messages) && messages.every(isMessage) && (messages.length || output.interrupts?.length);
  return isChat ? messages : null;
}

class Question {
  #controls = el("div.controls");
  #verdict;

  constructor(value, answer) {
    const calls = Array.isArray(value?.tool_calls) ? value.tool_calls : null;
    const asked = calls?.map((call) => [el("code", {}, textOf(call?.name)), json(call?.arguments)]).flat();
    const field = el("input", { ariaLabel: "Your answer", placeholder: "Or type an answer, then Enter" });
    field.addEventListener(
      "keydown",
      (event) => event.key === "Enter" && !event.isComposing && field.value && answer(field.value),
    );
    this.choices = [
      button("Approve", () => answer(true), ".primary"),
      button("Reject", () => answer(false)),
      !calls && field,
    ];
    const title = el("h3", {}, calls ? "The agent asks for approval" : "The agent has a question");
    const body = asked ?? (typeof value === "string" ? clipped(el("p"), value) : json(value));
    this.node = el("section.question", {}, title, body, this.#controls);
  }

  settle(verdict) {
    if (verdict === this.#verdict) return;
    this.#verdict = verdict;
    this.node.classList.toggle("open", !verdict);
    fill(this.#controls, verdict ? el("span.muted", {}, verdict) : this.choices);
  }
}

function verdictOn(id, later) {
  const isAskedAgain = later.some((turn) => turn.asks(id));
  const answerIn = ({ resume }) => [resume].flat().find((each) => each?.interrupt_id === id);
  const turn = later.filter(mayHaveRun).find((each) => !each.resume || (answerIn(each) && each.status !== "failed"));
  if (!turn) return isAskedAgain ? "Asked again below" : null;
  return turn.resume ? (wordFor(answerIn(turn).value) ?? "Answered") : "Not answered: the conversation went on";
}

function mayHaveRun({ status, attempt }) {
  return attempt > 0 || !isFinished(status);
}

function wordFor(value) {
  return value === true ? "Approved" : value === false ? "Rejected" : null;
}

function inputNodes(input) {
  const given = input?.resume ? input.resume.value : (input?.messages ?? input);
  if (input?.resume && [input.resume].flat().every((each) => wordFor(each?.value))) return [];
  if (typeof given === "string") return [messageNode({ role: "user", content: given })];
  if (Array.isArray(given) && given.length && given.every(isMessage)) return given.map(messageNode);
  return [el("div.message.user", {}, json(input))];
}
