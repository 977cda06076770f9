// The scrolling view of a conversation. It follows the end until its reader scrolls away.

import { arrange, button, el, notice, problem } from "./dom.js";
import { pending } from "./pending.js";
import { wholeTranscript } from "./transcript.js";

const NEAR_THE_END = 40; // pixels

export class Thread {
  #isFollowing = true;
  #lastTop = 0;
  #earlier = button("Show earlier turns", () => this.#showEarlier(), ".quiet");
  #empty = notice(
    "Talk to your agent",
    "Reload the page or restart the server in mid-answer, and the answer carries on.",
  );
  #standIn = el("p.notice.muted", {}, "Loading the conversation");
  #whole;
  #list = el("div.turns");
  #scroller = el("div.scroller", { role: "log", ariaLabel: "Conversation", tabIndex: 0 }, this.#list);
  #back = button("Go to the end", () => this.#goBack(), ".to-the-end");
  node = el("div.thread", {}, this.#scroller, this.#back);

  constructor(conversation, complain) {
    Object.assign(this, { conversation, complain });
    if (conversation.hasRoutes) this.#whole = wholeTranscript(conversation, complain, () => this.#measure());
    this.#scroller.onscroll = () => this.#notePlace();
    const resizing = new ResizeObserver(() => this.#keepUp());
    resizing.observe(this.#scroller);
    // What a reader unfolds should stay in view.
    this.#list.onclick = (event) => event.target.closest("summary") && requestAnimationFrame(() => this.#measure());
  }

  follow() {
    this.#isFollowing = true;
    this.#keepUp();
  }

  /** A conversation that could not be loaded has the reason in its place. */
  fail(error) {
    if (this.conversation.isLoaded) return this.complain(error);
    this.#standIn = problem(error);
    this.draw();
  }

  draw() {
    const { turns, parts, hasEarlier, isLoaded, isBusy } = this.conversation;
    this.#notePlace();
    turns.forEach((turn, index) => turn.draw(turns[index - 1], turns[index + 1]));
    const top = !isLoaded ? this.#standIn : hasEarlier ? this.#earlier : !parts.length && this.#empty;
    const nodes = [isLoaded && turns.length && this.#whole, top, ...parts.map((part) => part.node)];
    arrange(this.#list, nodes.filter(Boolean));
    this.#scroller.ariaBusy = String(isBusy);
    this.#keepUp();
  }

  /** Only scrolling up leaves the end. The content's growth does not, however fast it is. */
  #notePlace() {
    const { scrollTop } = this.#scroller;
    if (scrollTop < this.#lastTop || (scrollTop > this.#lastTop && !this.#isFollowing)) this.#measure();
    this.#lastTop = scrollTop;
  }

  #measure() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    this.#isFollowing = scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
    this.#back.hidden = this.#isFollowing;
  }

  #keepUp() {
    if (!this.#isFollowing) return this.#measure();
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#lastTop = this.#scroller.scrollTop;
    this.#back.hidden = true;
  }

  #goBack() {
    this.#scroller.focus();
    this.follow();
  }

  async #showEarlier() {
    this.#scroller.focus(); // the button may go
    await pending(this.#earlier, "Loading", () => this.conversation.loadEarlier()).catch(this.complain);
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    this.draw();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
  }
}
