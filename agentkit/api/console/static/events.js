// An invocation's events. Only the rows in sight exist, so ten thousand cost no more to show than ten.

import { parse } from "./api.js";
import { eachFrame, el, fill, json } from "./dom.js";

const ROW = 28; // pixels, as in invocations.css
const IN_SIGHT = 12;

export class EventList {
  #events = [];
  #chosen = -1;
  #rows = el("div.rows");
  #space = el("div", {}, this.#rows);
  #scroller = el("div.events", { role: "listbox", ariaLabel: "Events", tabIndex: 0 }, this.#space);
  #full = el("div");
  #changed = eachFrame(() => this.#draw());
  title = el("span", {}, "Events");
  node = el("div", {}, this.#scroller, this.#full);

  constructor() {
    this.#scroller.style.maxHeight = `${IN_SIGHT * ROW}px`;
    this.#scroller.onscroll = this.#changed;
    // By position, because a row may be replaced between the press and the release of a click.
    this.#space.onpointerdown = ({ clientY }) =>
      this.#choose(Math.floor((clientY - this.#space.getBoundingClientRect().top) / ROW));
    this.#scroller.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1, PageDown: IN_SIGHT, PageUp: -IN_SIGHT, End: Infinity, Home: -Infinity }[
        event.key
      ];
      if (!step) return;
      event.preventDefault();
      this.#choose(this.#chosen + step);
    };
    fill(this.#full, el("p.muted", {}, "None yet."));
  }

  add(events) {
    if (!this.#events.length) fill(this.#full);
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    const followsEnd = scrollTop > 0 && scrollHeight - scrollTop - clientHeight < ROW;
    for (const event of events) this.#events.push(event);
    this.#space.style.height = `${this.#events.length * ROW}px`;
    if (followsEnd) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#changed();
  }

  #choose(index) {
    if (!this.#events.length) return;
    this.#chosen = Math.max(0, Math.min(index, this.#events.length - 1));
    const top = this.#chosen * ROW;
    this.#scroller.scrollTop = Math.min(top, Math.max(this.#scroller.scrollTop, top - (IN_SIGHT - 1) * ROW));
    fill(this.#full, json(parse(this.#events[this.#chosen].text)));
    this.#changed();
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#scroller.scrollTop / ROW) - IN_SIGHT);
    const rows = this.#events.slice(first, first + 3 * IN_SIGHT).map(({ id, type, text }, offset) => {
      const state = { id: `event-${id}`, role: "option", ariaSelected: String(first + offset === this.#chosen) };
      const cells = [el("span.number", {}, id), el("b", {}, type.slice(0, 80)), el("span", {}, text.slice(0, 300))];
      return el(type.startsWith("run.") ? "div.run" : "div", state, cells);
    });
    this.#rows.style.transform = `translateY(${first * ROW}px)`;
    fill(this.#rows, rows);
    if (this.#chosen >= 0)
      this.#scroller.setAttribute("aria-activedescendant", `event-${this.#events[this.#chosen].id}`);
    fill(this.title, `Events (${this.#events.length.toLocaleString()})`);
  }
}
