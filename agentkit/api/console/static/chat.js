// The Chat page. All that it shows is read from the server, so a reload loses nothing.

import * as api from "./api.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { button, el, fill, link } from "./dom.js";
import * as outbox from "./outbox.js";
import { pending } from "./pending.js";
import { Questions } from "./questions.js";
import { unlessGone } from "./refreshing.js";
import { Sessions } from "./sessions.js";
import { Thread } from "./thread.js";

const newSession = () => `chat-${api.newId().slice(0, 8)}`;

export async function showChat(root, { session, owner }, signal) {
  session ||= (owner === undefined && localStorage.getItem("session")) || newSession();
  history.replaceState(null, "", link("chat", { session, owner }));
  // An application may have a route of its own at this path, and then there is no choice of agent.
  const listing = api.request("api/agents", { signal }).catch(() => null);
  const me = await api.me();
  const agents = [(await listing)?.agents].flat().filter((agent) => Number.isInteger(agent?.workers));
  signal.throwIfAborted();
  const chat = new Chat(root, { me, owner, signal });
  chat.composer.offer(agents);
  chat.open(session);
  if (me.conversations) await chat.sessions.run(signal).catch((error) => signal.aborted || chat.complain(error));
}

class Chat {
  #leaving = new AbortController();
  #field = el("input", { maxLength: 512, spellcheck: false, onchange: () => this.#goTo(this.#field.value.trim()) });
  #runs = el("a.button.quiet.wide-only", {}, "Its invocations");
  #delete = button("Delete", () => this.#deleteSession(), ".quiet");
  #place = el("div.place");
  changed = leisurely(() => this.#draw());
  complain = (error) => this.composer.complain(error);

  constructor(root, { me, owner, signal }) {
    Object.assign(this, { root, me, owner, signal });
    this.composer = new Composer(this);
    this.sessions = new Sessions(owner, (session) => this.#goTo(session));
    this.questions = new Questions({
      isOperator: me.operator,
      owner,
      inBatches: true,
      send: (input, { question }) => this.#answer(input, question),
      stateOf: (question) => this.conversation.isAnswering(question) && "Being answered",
    });
    const talk = [this.#toolbar(), this.#remark(), this.#place, this.questions.node, this.composer.node];
    root.className = "chat";
    fill(root, me.conversations && this.sessions.node, el("div.talk", {}, talk));
    root.addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && this.composer.stop());
  }

  /** It takes effect at once and leaves the composer as it is, so the very next click on Send goes to this session. */
  open(session) {
    this.#leaving.abort();
    this.#leaving = new AbortController();
    const { owner } = this;
    const signal = AbortSignal.any([this.signal, this.#leaving.signal]);
    this.conversation = new Conversation({ session, owner, signal, hasRoutes: this.me.conversations }, this);
    this.thread = new Thread(this.conversation, this.complain);
    fill(this.#place, this.thread.node);
    this.#field.value = session;
    this.#runs.href = link("invocations", { session, owner });
    this.#delete.hidden = !this.conversation.path;
    this.sessions.mark(session);
    this.complain(null);
    this.#draw();
    this.composer.focus();
    if (owner === undefined) localStorage.setItem("session", session);
    this.conversation.run().catch((error) => signal.aborted || this.thread.fail(error));
  }

  reload() {
    this.open(this.conversation.session);
    this.moved();
  }

  moved() {
    this.sessions.refreshSoon();
  }

  refused(input) {
    this.composer.giveBack(input);
  }

  send(fields) {
    this.conversation.send(fields);
    this.thread.follow();
    this.#draw();
  }

  stop() {
    return this.conversation.stop();
  }

  /** Another session may have been opened since the click. */
  #answer(input, { session_id: session, agent }) {
    if (session !== this.conversation.session) return outbox.post({ session, owner: this.owner, agent, input });
    this.composer.focus();
    this.send({ input, agent });
  }

  #goTo(session) {
    session ||= newSession();
    this.root.classList.remove("is-listing");
    if (session === this.conversation.session) return;
    history.pushState(null, "", link("chat", { session, owner: this.owner }));
    this.composer.forgetChoice();
    this.open(session);
  }

  async #deleteSession() {
    const { conversation } = this;
    const question = `Delete "${conversation.session}"? Its runs are stopped, and it cannot be restored.`;
    if (this.#delete.ariaDisabled || !confirm(question)) return;
    try {
      await pending(this.#delete, "Deleting", async () => {
        await outbox.settled(); // or a message on its way would bring the session back
        await api.request(conversation.path, { method: "DELETE", owner: this.owner }).catch(unlessGone);
      });
    } catch (error) {
      return this.complain(error);
    }
    if (!this.signal.aborted && this.conversation.session === conversation.session) this.#goTo();
    this.moved();
  }

  #toolbar() {
    const list = button("List", () => this.root.classList.toggle("is-listing"), ".narrow-only");
    const fresh = button("New", () => this.#goTo());
    list.ariaLabel = "List of conversations";
    fresh.ariaLabel = "New conversation";
    const field = el("label", {}, el("span.wide-only", {}, "Session"), this.#field);
    this.#field.ariaLabel = "Session";
    return el("div.toolbar", {}, this.me.conversations && list, field, this.#runs, this.#delete, fresh);
  }

  #remark() {
    if (!this.me.conversations) {
      const effect =
        " setting is off, so this page cannot list or delete conversations, or tell which questions are open.";
      return el("p.remark", {}, "The server's ", el("code", {}, "conversations"), effect);
    }
    return (
      this.owner !== undefined && el("p.remark", {}, "You are acting for the owner ", el("b", {}, this.owner), ".")
    );
  }

  #draw() {
    const { turns, questions, isBusy } = this.conversation;
    this.questions.show(questions);
    this.composer.showBusy(isBusy);
    if (turns.length) this.composer.suggest(turns.at(-1).agent);
    this.thread.draw();
  }
}

/** Returns a function that has `draw` called soon. A rest follows a slow drawing, so the tab stays responsive. */
function leisurely(draw) {
  let isDue = false;
  let restUntil = 0;
  const drawNow = () => {
    const start = performance.now();
    isDue = false;
    draw();
    restUntil = performance.now() + Math.min(2 * (performance.now() - start), 1000);
  };
  return () => {
    if (!isDue) setTimeout(() => requestAnimationFrame(drawNow), restUntil - performance.now());
    isDue = true;
  };
}
