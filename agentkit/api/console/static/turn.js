// One invocation in a conversation: its input, what its events have said, and how it stands.

import { Answer } from "./answer.js";
import { isFinished } from "./api.js";
import { button, el, fill, json, link, problem } from "./dom.js";
import { answersIn, inputNodes } from "./inputs.js";
import { callsIn, foldedRow, isMessage, textOf } from "./messages.js";

const OTHER_EVENTS_SHOWN = 5;
const PROGRESS = {
  sending: "Sending",
  queued: "Waiting for its turn",
  active: "Working",
  cancelled: "Stopped",
  refused: "Not sent",
};
const WAITS = {
  signal: "Waiting for the signal",
  child: "Waiting for the child",
  sleep: "Sleeping:",
  retry: "Waiting to try again",
  start: "Waiting for its time",
};
const REFUSALS = ["INVALID_INPUT", "FORBIDDEN", "STALE_INTERRUPT", "STALE_RETRY"]; // a retry would get the same

export class Turn {
  /** The number of its last event that was heard. */
  heard = 0;
  /** What it has asked, by id. Whether a question is still open is not the turn's to say. */
  asked = new Map();
  #answer = new Answer();
  #waits = [];
  #others = [];
  #otherCount = 0;
  #tokens = null;
  #sequel = null;
  #isStopping = false;
  #isStale = true;
  #parts = Object.fromEntries(["input", "asked", "others", "ending"].map((name) => [name, el("div.said")]));
  #progress = el("span.progress");
  #usage = el("small.tokens");
  #retry;

  /** `conversation` gives `askedAs(id, turn)` and `retry(turn)`. */
  constructor({ id, input, agent, retry_of }, conversation) {
    Object.assign(this, { id, input, agent, retryOf: retry_of, conversation, status: "sending" });
    this.#retry = button("Retry", () => conversation.retry(this));
    const details = el("a", { href: link(`invocations/${id}`, { owner: conversation.owner }) }, "Details");
    const footer = el("footer", {}, this.#progress, agent && el("code", {}, agent), this.#usage, details, this.#retry);
    const { input: given, asked, others, ending } = this.#parts;
    this.node = el("article.turn", {}, given, this.#answer.node, asked, others, ending, footer);
  }

  get isOver() {
    return isFinished(this.status);
  }

  /** One that waits for its `run_at` does not hold the session. */
  get isUnderWay() {
    return !this.isOver && this.#waits[0]?.kind !== "start";
  }

  get wasRefused() {
    return this.status === "refused" || REFUSALS.includes(this.error?.code);
  }

  get answers() {
    return answersIn(this.input);
  }

  get replies() {
    return this.#answer.messages;
  }

  /** Takes what the server says of the invocation. Its status comes from its events, in step with its words. */
  learn({ created_at = this.createdAt, waiting_for = [] }) {
    this.#isStale ||= this.status === "sending" || JSON.stringify(waiting_for) !== JSON.stringify(this.#waits);
    if (this.status === "sending") this.status = "queued";
    this.createdAt = created_at;
    this.#waits = waiting_for;
  }

  refuse(error) {
    Object.assign(this, { status: "refused", error });
    fill(this.#parts.ending, problem(error));
    this.#isStale = true;
  }

  showStopping(isStopping) {
    this.#isStopping = isStopping;
    this.#isStale = true;
  }

  /** An event may come both in the session's stream and in the turn's own. */
  hear(number, type, data) {
    if (number <= this.heard) return;
    this.heard = number;
    this.#isStale = true;
    if (type === "run.started") this.#start(data);
    else if (type.startsWith("run.")) this.#end(type.slice("run.".length), data);
    else if (type === "interrupt" && typeof data.id === "string") this.#ask(data);
    else if (type === "usage") this.#count(data);
    else if (!this.#answer.hear(type, data)) {
      this.#otherCount++;
      this.#others = [...this.#others.slice(1 - OTHER_EVENTS_SHOWN), data];
    }
  }

  /** `previous` and `next` are its neighbours. A retry has the same input as its original, and repeats its replies. */
  draw(previous, next) {
    this.#parts.input.hidden = Boolean(previous && this.retryOf === previous.id);
    this.#answer.node.hidden = next?.retryOf === this.id && next.replies.length > 0;
    this.#retry.hidden = Boolean(next) || this.wasRefused || !["failed", "cancelled"].includes(this.status);
    if (!this.#isStale) return;
    this.#isStale = false;
    const { input, others } = this.#parts;
    const askedAs = (id) => this.conversation.askedAs(id, this);
    if (!input.firstChild) fill(input, inputNodes(this.input, askedAs));
    this.#answer.draw();
    const hidden = this.#otherCount - this.#others.length;
    const lines = this.#others.map((data) => el("div.event-line", {}, JSON.stringify(data).slice(0, 300)));
    fill(others, hidden > 0 && el("div.event-line", {}, `${hidden.toLocaleString()} earlier events`), lines);
    fill(this.#progress, [this.#standing(), this.#sequel].filter(Boolean).join(" · "));
    const [taken, given] = this.#tokens?.map((count) => count.toLocaleString()) ?? [];
    fill(this.#usage, this.#tokens && `${taken} tokens in, ${given} out`);
    this.node.dataset.status = this.status;
  }

  #standing() {
    if (this.isOver) return PROGRESS[this.status];
    if (this.#isStopping) return "Stopping";
    const [wait] = this.#waits;
    return wait ? `${WAITS[wait.kind] ?? "Waiting"} ${wait.name ?? ""}`.trim() : PROGRESS[this.status];
  }

  #start({ attempt, reason }) {
    this.status = "active";
    if (reason === "wake") return; // which repeats no event, so its drafts go on
    this.#answer.restart();
    if (attempt > 1) this.#sequel = `${reason === "retry" ? "Retried" : "Recovered"} as attempt ${attempt}`;
  }

  #end(status, { output, error }) {
    Object.assign(this, { status, error });
    if (error) fill(this.#parts.ending, problem(error));
    if (status !== "completed") return;
    if (typeof output?.steered_into === "string") this.#sequel = "Taken into the answer above";
    else if (typeof output === "string" && output.trim()) this.#completeWith(output);
    else if (isChatResult(output)) {
      this.#answer.complete(output.output);
      for (const each of [output.interrupts].flat()) if (typeof each?.id === "string") this.#ask(each);
    } else fill(this.#parts.ending, json(output));
  }

  #completeWith(text) {
    const isSaid = this.replies.some((message) => textOf(message.content) === text);
    this.#answer.complete(isSaid ? this.replies : [...this.replies, { role: "assistant", content: text }]);
  }

  #ask({ id, value }) {
    if (this.asked.has(id)) return;
    this.asked.set(id, value);
    const calls = callsIn(value);
    const rows = calls.map((call) => foldedRow("Asked to run", call?.name, call?.arguments));
    this.#parts.asked.append(...(calls.length ? rows : [foldedRow("Asked", "", value)]));
  }

  #count({ input_tokens, output_tokens }) {
    const counts = [input_tokens, output_tokens].map((count) => (Number.isInteger(count) ? count : 0));
    this.#tokens = counts.map((count, index) => count + (this.#tokens?.[index] ?? 0));
  }
}

/** Another agent's output may have a key of that name too. */
function isChatResult(output) {
  const messages = output?.output;
  const hasStatus = ["completed", "interrupted"].includes(output?.status);
  return Array.isArray(messages) && messages.every(isMessage) && (messages.length > 0 || hasStatus);
}
