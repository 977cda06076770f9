// The questions that wait for an answer in any session, and for an operator those of every owner.

import * as api from "./api.js";
import { button, el, fill, link, notice, time } from "./dom.js";
import { callsIn } from "./messages.js";
import { submit } from "./outbox.js";
import { keyOf, Questions } from "./questions.js";
import { readListing, Refresher } from "./refreshing.js";

const A_PAGE = 50;
const REFRESH = 3000;

export async function showApprovals(root, _, signal) {
  const { operator, conversations } = await api.me();
  root.className = "page approvals";
  if (conversations) return new Approvals(root, operator, signal).run();
  const setting = el("code", {}, "conversations");
  fill(root, notice("Approvals are not listed", "This page needs the server's ", setting, " setting, which is off."));
}

class Approvals {
  #seen = new Map(); // a question keeps its place once it is answered, so that no other moves under the pointer
  #open = new Set();
  #sent = new Map(); // the answers that this page has sent, and the server has taken
  #wanted = A_PAGE;
  #reading = Promise.resolve();
  #refresher = new Refresher();
  #count = el("span.muted");
  #empty = notice("Nothing waits for an answer", "A question shows here as soon as an agent asks it.");
  #more = button("Show more", () => this.#showMore());

  constructor(root, isOperator, signal) {
    Object.assign(this, { isOperator, signal });
    this.list = new Questions({
      isOperator,
      about,
      send: (input, answer) => this.#send(input, answer),
      stateOf: (question) => this.#stateOf(keyOf(question)),
    });
    this.#empty.hidden = this.#more.hidden = true;
    const title = el("h1", {}, isOperator ? "Approvals of every owner" : "Approvals");
    fill(root, el("div.toolbar", {}, title, this.#count), this.#empty, this.list.node, this.#more);
  }

  run() {
    return this.#refresher.run(() => this.#refresh(), REFRESH, this.signal);
  }

  /** One read follows another, so that an older reply cannot open a question again. */
  #refresh() {
    const read = () => this.#read();
    return (this.#reading = this.#reading.then(read, read));
  }

  async #read() {
    const options = { query: { all_owners: this.isOperator }, signal: this.signal };
    const { entries, hasMore } = await readListing("interrupts", this.#wanted, options);
    this.#open = new Set(entries.map(keyOf));
    for (const question of entries) this.#seen.set(keyOf(question), question);
    fill(this.#count, `${entries.length}${hasMore ? " and more" : ""} waiting`);
    this.#empty.hidden = this.#seen.size > 0;
    this.#more.hidden = !hasMore;
    this.list.show([...this.#seen.values()]);
  }

  #showMore() {
    this.#wanted += A_PAGE;
    this.#refresher.soon();
  }

  #stateOf(key) {
    return !this.#open.has(key) && (this.#sent.get(key) ?? "No longer waiting");
  }

  /** Ends once the answering turn has, and throws its error. */
  async #send(input, answer) {
    const { owner, session_id: session, agent } = answer.question;
    const id = api.newId();
    let turn = await submit({ id, owner, session, agent, input });
    for (let wait = 100; !api.isFinished(turn.status) || !("attempt" in turn); wait = Math.min(2 * wait, REFRESH)) {
      await api.pause(wait, this.signal);
      turn = await api.get(id, this.signal, "", owner);
    }
    if (turn.status === "completed") this.#sent.set(keyOf(answer.question), wordFor(answer));
    await this.#refresh();
    if (turn.error) throw turn.error;
  }
}

function wordFor({ question, value }) {
  return callsIn(question.value).length ? ((value.approve ?? value) ? "Approved" : "Rejected") : "Answered";
}

function about({ owner, session_id: session, agent, invocation_id, created_at }) {
  return el(
    "p.about",
    {},
    owner !== undefined && el("b", {}, owner || "The empty owner"),
    el("span", {}, "Session ", el("a", { href: link("chat", { session, owner }) }, session)),
    agent && el("code", {}, agent),
    time(created_at),
    invocation_id && el("a", { href: link(`invocations/${invocation_id}`, { owner }) }, "Details"),
  );
}
