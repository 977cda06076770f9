// One session as the server has it: its turns, each folded from its own events, and the questions that are open.

import * as api from "./api.js";
import * as outbox from "./outbox.js";
import { readListing, Refresher, unlessGone } from "./refreshing.js";
import { Strays } from "./transcript.js";
import { Turn } from "./turn.js";

const TURNS_A_PAGE = 20;
const MOST_QUESTIONS = 1000;
const REPLAYS_AT_ONCE = 3; // of the browser's six connections
const REFRESH = 3000;

export class Conversation {
  turns = [];
  /** The transcript's items that no stored turn can have added. Without the session routes it is null. */
  strays = null;
  isLoaded = false;
  #known = new Map(); // every turn by id, also those that are still being read
  #open = [];
  #counted = new Set(); // the turns that had ended when the open questions were read
  #cursor = null;
  #refresher = new Refresher();

  /**
   * `page` is called back: `changed` for anything, `moved` when a turn has come, started or ended, `refused` with an
   * input that the server did not take, and `reload` when turns have been deleted.
   */
  constructor({ session, owner, hasRoutes, signal }, page) {
    Object.assign(this, { session, owner, hasRoutes, signal, page });
    // A browser drops the segments `.` and `..` from a path, even if they are percent-encoded.
    this.path = hasRoutes && !/^\.\.?$/.test(session) ? `api/sessions/${encodeURIComponent(session)}` : null;
    if (hasRoutes) this.strays = new Strays(this);
    for (const letter of outbox.lettersOf(session, owner)) this.#await(letter);
  }

  get hasEarlier() {
    return Boolean(this.#cursor || this.strays?.hasEarlier);
  }

  /** Its turns and the strays between them, each with a `node`. They begin where both are loaded, to leave no gap. */
  get parts() {
    if (!this.strays || !this.isLoaded) return this.turns;
    const start = this.turns.findIndex(({ id }) => id === this.strays.reach) + 1;
    const opening = start ? this.strays.after(this.strays.reach) : !this.#cursor && this.strays.after(null);
    return [opening, ...this.turns.slice(start).flatMap((turn) => [turn, this.strays.after(turn.id)])].filter(Boolean);
  }

  get isBusy() {
    return this.turns.some((turn) => turn.isUnderWay);
  }

  /** Without the session routes the server cannot say, so those of the latest turn are offered for it to judge. */
  get questions() {
    if (this.hasRoutes) return this.#open;
    const turn = this.turns.findLast((each) => each.status === "completed" || (each.isOver && !each.wasRefused));
    const about = { session_id: this.session, invocation_id: turn?.id, agent: turn?.agent };
    return [...(turn?.asked ?? [])].map(([id, value]) => ({ id, value, ...about }));
  }

  /** Whether an answer has been sent whose effect the server has yet to report. */
  isAnswering({ id }) {
    const isPending = (turn) => !this.#counted.has(turn) && turn.answers.some((each) => each.interrupt_id === id);
    return this.turns.some(isPending);
  }

  /** The question that a turn answers. An agent may use its id again for a later one. */
  askedAs(id, answering) {
    const turn = this.turns.slice(0, this.turns.indexOf(answering)).findLast((each) => each.asked.has(id));
    if (turn) return turn.asked.get(id);
    return answering.isOver ? undefined : this.#open.find((each) => each.id === id)?.value;
  }

  /** Loads the latest turns, and then keeps up until `signal` is aborted. */
  async run() {
    const stored = this.path && (await api.request(this.path, this.#options({ limit: 1 })).catch(unlessGone));
    const turns = await this.#readTurns();
    await Promise.all([this.strays?.loadEarlier(), this.#readQuestions()]);
    this.#show(turns, []); // only now, or the rest would move their buttons from under a click
    this.isLoaded = true;
    this.page.changed();
    // The turn that runs is wanted from its first event, for its reasoning and usage.
    const after = stored?.event_cursor.replace(/:\d+$/, ":0");
    const following = this.path ? this.#followSession(after) : this.#followEachTurn();
    await Promise.all([following, this.#refresher.run(() => this.#refresh(), REFRESH, this.signal)]);
  }

  async loadEarlier() {
    const areStraysBehind = !this.#cursor || this.#known.has(this.strays?.reach);
    if (areStraysBehind) await this.strays.loadEarlier();
    else this.#show(await this.#readTurns(), []);
  }

  /** Takes `input` as JSON text, and any of `agent`, `on_busy` and `retry_of`. */
  send(fields) {
    this.#await(outbox.post({ session: this.session, owner: this.owner, ...fields }));
  }

  retry(turn) {
    if (turn === this.turns.at(-1))
      this.send({ retry_of: turn.id, agent: turn.agent, input: JSON.stringify(turn.input) });
  }

  async stop() {
    const turns = this.turns.filter((turn) => turn.isUnderWay).reverse(); // or the next would start
    for (const turn of turns) turn.showStopping(true);
    this.page.changed();
    try {
      await outbox.settled();
      for (const turn of turns) if (!turn.isOver) await api.cancel(turn.id, this.owner);
    } catch (error) {
      for (const turn of turns) turn.showStopping(false);
      throw error;
    } finally {
      this.#refresher.soon();
    }
  }

  async #readTurns() {
    const page = await this.#list({ include: "input", cursor: this.#cursor });
    const turns = await this.#catchUp(page.invocations);
    this.#cursor = page.next_cursor;
    return turns;
  }

  async #await(letter) {
    const turn = this.#turn({ ...letter, input: api.parse(letter.input) });
    this.#show([], [turn]);
    this.page.changed();
    const error = await letter.refusal;
    if (this.signal.aborted) return;
    if (error) {
      turn.refuse(error);
      if (!turn.answers.length && !turn.retryOf) this.page.refused(letter.input);
      outbox.forget(letter);
    } else if (turn.status === "sending") turn.learn({});
    this.#moved();
  }

  #followSession(after) {
    return api.stream(`${this.path}/events`, { after, ...this.#options() }, async (events) => {
      for (const { id, type, text } of events) {
        const data = api.parse(text);
        const turn = this.#known.get(data.invocation_id) ?? (await this.#adopt(data.invocation_id));
        delete data.invocation_id;
        turn?.hear(Number(id.split(":")[1]), type, data);
        if (type.startsWith("run.")) this.#moved();
      }
      this.page.changed();
    });
  }

  /** One stream at a time, since turns run in order. */
  async #followEachTurn() {
    for (; ; await api.pause(100, this.signal)) {
      const turn = this.turns.find((each) => each.isUnderWay && each.status !== "sending");
      if (turn) await this.#replay(turn).then(() => this.#moved());
    }
  }

  #replay(turn) {
    const hear = (events) => {
      for (const { id, type, text } of events) turn.hear(id, type, api.parse(text));
      this.page.changed();
    };
    return api.follow(turn.id, this.signal, hear, this.owner).catch(unlessGone);
  }

  /** The stream tells nothing of a turn before it runs, of what one waits for, or of a deletion. */
  async #refresh() {
    const stored = this.turns.filter((turn) => turn.createdAt);
    const { invocations, next_cursor } = await this.#list();
    const isInReach = (turn) => !next_cursor || turn.createdAt > invocations.at(-1)?.created_at;
    const isGone = (turn) => isInReach(turn) && !invocations.some(({ id }) => id === turn.id);
    if (stored.some(isGone)) return this.page.reload();
    for (const { id } of invocations.toReversed()) if (!this.#known.has(id)) await this.#adopt(id);
    this.#show([], await this.#catchUp(invocations.filter(({ id }) => this.#known.has(id))));
    await this.#readQuestions();
    this.page.changed();
  }

  /** Returns the turns of a listing, oldest first, once the finished ones have their events. */
  async #catchUp(invocations) {
    const due = [];
    const turns = invocations.map((invocation) => {
      const turn = this.#turn(invocation);
      turn.learn(invocation);
      if (api.isFinished(invocation.status) && !turn.heard) due.push(turn);
      return turn;
    });
    const replaying = async () => {
      while (due.length) await this.#replay(due.shift());
    };
    await Promise.all(Array.from({ length: REPLAYS_AT_ONCE }, replaying));
    return turns.reverse();
  }

  async #adopt(id) {
    const invocation = await api.get(id, this.signal, "input", this.owner).catch(unlessGone);
    if (!invocation) return null;
    const turn = this.#turn(invocation);
    turn.learn(invocation);
    this.#show([], [turn]);
    return turn;
  }

  async #readQuestions() {
    const ended = new Set([...this.#known.values()].filter((turn) => turn.isOver));
    if (this.hasRoutes) {
      const options = this.#options({ session_id: this.session });
      this.#open = (await readListing("interrupts", MOST_QUESTIONS, options)).entries;
    }
    this.#counted = ended;
  }

  #turn(invocation) {
    if (!this.#known.has(invocation.id)) this.#known.set(invocation.id, new Turn(invocation, this));
    return this.#known.get(invocation.id);
  }

  /** Turns that the server has dated are in its order. The others stay behind the one that they were sent after. */
  #show(earlier, later) {
    const turns = [...new Set([...earlier, ...this.turns, ...later])];
    let latest = "";
    const times = new Map(turns.map((turn) => [turn, (latest = turn.createdAt ?? (turn.isOver ? latest : "~"))]));
    this.turns = turns.sort((one, other) => (times.get(one) > times.get(other)) - (times.get(one) < times.get(other)));
  }

  #moved() {
    this.#refresher.soon();
    this.page.moved();
    this.page.changed();
  }

  #list(query) {
    return api.list({ session_id: this.session, limit: TURNS_A_PAGE, ...query }, this.signal, this.owner);
  }

  #options(query) {
    return { query, signal: this.signal, owner: this.owner };
  }
}
