// A session as a conversation. All of it is read from the server, so a reload loses nothing.

import * as api from "./api.js";
import { arrange, button, eachFrame, el, fill, link, notice, problem } from "./dom.js";
import * as outbox from "./outbox.js";
import { Turn } from "./turn.js";

const newSession = () => `chat-${api.newId().slice(0, 8)}`;

export async function showChat(root, { session }, signal) {
  session ||= localStorage.getItem("session") ?? newSession();
  history.replaceState(null, "", link("chat", { session }));
  const chat = new Chat(root, session, signal);
  await chat.loadEarlier();
  localStorage.setItem("session", session);
  await chat.followTurns();
}

class Chat {
  turns = [];
  #cursor = null;
  #isLoaded = false;
  #wake = () => {};
  #changed = eachFrame(() => this.#draw());
  #earlier = button("Show earlier turns", () => this.#showEarlier(), ".quiet");
  #empty = notice(
    "Talk to your agent",
    "Reload the page or restart the server in mid-answer, and the answer carries on.",
  );
  #list = el("div.turns");
  #scroller = el("div.scroller", { role: "log", ariaLabel: "Conversation", tabIndex: 0 }, this.#list);
  #stop = button("Stop", () => this.#stopAll(), ".danger");

  constructor(root, session, signal) {
    Object.assign(this, { session, signal });
    this.composer = new Composer(this.#stop, (input) => this.send(input));
    root.className = "chat";
    fill(root, toolbar(session), this.#scroller, this.composer.node);
    for (const letter of outbox.lettersOf(session)) this.#await(letter);
    this.#draw();
    this.composer.focus();
    root.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && this.#stopAll());
  }

  async loadEarlier() {
    const query = { session_id: this.session, include: "input,output", limit: 30, cursor: this.#cursor };
    const page = await api.list(query, this.signal);
    const unknown = page.invocations.filter(({ id }) => !this.turns.some((turn) => turn.id === id));
    this.turns.unshift(...unknown.reverse().map((invocation) => this.#turn(invocation)));
    this.#cursor = page.next_cursor;
    this.#isLoaded = true;
    this.#update();
  }

  async #showEarlier() {
    this.#scroller.focus(); // the button is about to be disabled, and may go
    this.#earlier.disabled = true;
    await this.loadEarlier().catch((error) => this.composer.complain(error));
    this.#earlier.disabled = false;
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    this.#draw();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
  }

  /** One stream at a time: turns run in order, and a browser allows a host only six connections. */
  async followTurns() {
    for (;;) {
      const turn = this.turns.find((each) => each.needsEvents);
      if (!turn) await new Promise((resolve) => (this.#wake = resolve));
      else {
        await api.follow(turn.id, this.signal, (events) => {
          for (const event of events) turn.hear(event.type, api.parse(event.text));
          if (events.some(({ type }) => type === "run.started")) this.#readAttempts(turn);
          this.#changed();
        });
      }
    }
  }

  send(input) {
    this.#await(outbox.post({ id: api.newId(), session: this.session, input }));
    this.#draw();
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  async #await(letter) {
    const turn = this.#turn({ id: letter.id, status: "sending", input: api.parse(letter.input) });
    this.turns.push(turn);
    const error = await letter.refusal;
    if (this.signal.aborted) return;
    if (error) {
      turn.refuse(error);
      if (!turn.resume) this.composer.giveBack(letter.input);
      outbox.forget(letter);
    } else turn.accept();
    this.#update();
  }

  #turn(invocation) {
    const turn = new Turn(invocation, (input) => {
      this.send(JSON.stringify(input));
      this.composer.focus();
    });
    this.#readAttempts(turn);
    return turn;
  }

  async #readAttempts(turn) {
    if (turn.attempt < 2) return;
    try {
      turn.learn((await api.get(turn.id, this.signal, "attempts")).attempts);
      this.#changed();
    } catch (error) {
      if (!this.signal.aborted) this.composer.complain(error);
    }
  }

  #update() {
    this.#wake();
    this.#changed();
  }

  async #stopAll() {
    const unfinished = this.turns.filter((turn) => !api.isFinished(turn.status)).reverse(); // or the next would start
    await outbox.settled();
    for (const turn of unfinished.filter(({ status }) => !api.isFinished(status)))
      await api.cancel(turn.id).catch((error) => this.composer.complain(error));
    this.composer.focus();
  }

  #draw() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < 40;
    this.turns.forEach((turn, index) => turn.draw(this.turns.slice(index + 1)));
    const top = this.#cursor ? [this.#earlier] : this.#isLoaded && !this.turns.length ? [this.#empty] : [];
    arrange(this.#list, [...top, ...this.turns.map((turn) => turn.node)]);
    this.#stop.hidden = this.turns.every((turn) => api.isFinished(turn.status));
    this.#scroller.ariaBusy = String(!this.#stop.hidden);
    if (isAtEnd) this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }
}

function toolbar(session) {
  const open = (id) => (location.hash = link("chat", { session: id || newSession() }));
  const field = el("input", {
    value: session,
    maxLength: 512,
    spellcheck: false,
    onchange: () => open(field.value.trim()),
  });
  return el(
    "div.toolbar",
    {},
    el("label", {}, "Session", field),
    el("a.button.quiet.wide-only", { href: link("invocations", { session }) }, "Its invocations"),
    button("New session", () => open()),
  );
}

class Composer {
  #text = el("textarea", { rows: 1, ariaLabel: "Message", value: sessionStorage.getItem("draft") ?? "" });
  #raw = el("input", { type: "checkbox", checked: localStorage.getItem("raw") === "true" });
  #complaint = el("div");

  constructor(stop, send) {
    const mode = el("label", {}, this.#raw, "Raw JSON");
    const hint = el("span.muted.wide-only", {}, "Enter sends, Shift+Enter starts a line, Esc stops");
    const controls = el("div.controls", {}, mode, hint, stop, el("button.primary", {}, "Send"));
    this.node = el("form.composer", {}, this.#complaint, el("div.box", {}, this.#text, controls));
    this.node.onsubmit = (event) => {
      event.preventDefault();
      this.#submit(send);
    };
    this.#text.oninput = () => this.#keepDraft();
    this.#text.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit(send);
    };
    this.#raw.onchange = () => this.#showMode();
    this.#showMode();
  }

  focus() {
    this.#text.focus();
  }

  complain(error) {
    fill(this.#complaint, error && problem(error));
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

  #submit(send) {
    const text = this.#text.value.trim();
    if (!text) return;
    try {
      if (this.#raw.checked) JSON.parse(text);
    } catch (error) {
      return this.complain({ message: `That is not JSON. ${error.message}` });
    }
    this.complain(null);
    send(this.#raw.checked ? text : JSON.stringify(text));
    this.#text.value = "";
    sessionStorage.removeItem("draft");
  }
}
