// The list of conversations beside the chat.

import { arrange, button, el, fill, link, time } from "./dom.js";
import { readListing, Refresher } from "./refreshing.js";

const A_PAGE = 30;
const REFRESH = 5000;

export class Sessions {
  #rows = new Map();
  #listed = [];
  #wanted = A_PAGE;
  #current = null;
  #isPointedAt = false;
  #refresher = new Refresher();
  #list = el("div.session-list");
  #empty = el("p.muted", { hidden: true }, "No conversations yet");
  #more = button("Show more", () => this.#showMore(), ".quiet");
  node = el("aside.sessions", { ariaLabel: "Conversations" }, this.#empty, this.#list, this.#more);

  constructor(owner, open) {
    Object.assign(this, { owner, open });
    this.#more.hidden = true;
    this.#list.onpointerenter = () => (this.#isPointedAt = true);
    this.#list.onpointerleave = () => {
      this.#isPointedAt = false;
      this.#arrange();
    };
  }

  run(signal) {
    return this.#refresher.run(() => this.#refresh(signal), REFRESH, signal);
  }

  refreshSoon() {
    this.#refresher.soon();
  }

  mark(session) {
    this.#current = session;
    for (const [id, row] of this.#rows) row.ariaCurrent = id === session ? "true" : null;
  }

  async #refresh(signal) {
    const { entries, hasMore } = await readListing("sessions", this.#wanted, { signal, owner: this.owner });
    this.#listed = entries.map((entry) => this.#row(entry));
    this.#empty.hidden = entries.length > 0;
    this.#more.hidden = !hasMore;
    this.mark(this.#current);
    this.#arrange();
  }

  /** The rows keep their places while the pointer is over them. */
  #arrange() {
    if (!this.#isPointedAt) arrange(this.#list, this.#listed);
  }

  #row({ session_id: session, title, updated_at, active_invocation_id, interrupts }) {
    if (!this.#rows.has(session)) {
      const onclick = (event) => {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        this.open(session);
      };
      this.#rows.set(session, el("a", { href: link("chat", { session, owner: this.owner }), title: session, onclick }));
    }
    const asking = interrupts > 0 && el("span.badge.queued", {}, `${interrupts} to answer`);
    const mark = asking || (active_invocation_id && el("span.badge.active", {}, "working"));
    const row = this.#rows.get(session);
    fill(row, el("span.title", {}, title ?? session), el("span.muted", {}, time(updated_at), mark));
    return row;
  }

  #showMore() {
    this.#wanted += A_PAGE;
    this.#refresher.soon();
  }
}
