// An invocation's events. Only the rows in sight exist, so ten thousand cost no more to show than ten.

import { parse, pause } from "./api.js";
import { button, eachFrame, el, fill } from "./dom.js";
import { heading, inspect, valueWithTools } from "./runs.js";

const ROW = 28; // pixels, as in invocations.css
const IN_SIGHT = 12;
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: IN_SIGHT, PageUp: -IN_SIGHT, End: Infinity, Home: -Infinity };
const CLOCK = new Intl.DateTimeFormat([], {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
  hourCycle: "h23",
});

export class EventList {
  #run;
  #events = [];
  #chosen = -1;
  #followsEnd;
  #lastTop = 0;
  #isReadingTimes = false;
  #title = el("span", {}, "Events");
  #toEnd = button("Go to the end", () => this.#follow());
  #rows = el("div.rows");
  #space = el("div", {}, this.#rows);
  #scroller = el("div.events", { role: "listbox", ariaLabel: "Events", tabIndex: 0 }, this.#space);
  #full = el("div.result", {}, el("p.muted", {}, "None yet."));
  #changed = eachFrame(() => this.#draw());
  node = el("section.card", {}, heading(this.#title, this.#toEnd), this.#scroller, this.#full);

  /** The list of a live invocation follows its end, until the reader scrolls up or chooses an event. */
  constructor(run, isLive) {
    this.#run = run;
    this.#followsEnd = isLive;
    this.#toEnd.hidden = true;
    this.#scroller.style.maxHeight = `${IN_SIGHT * ROW}px`;
    this.#scroller.onscroll = () => this.#scrolled();
    // By position, because a row may be replaced between the press and the release of a click.
    this.#space.onpointerdown = ({ clientY }) =>
      this.#choose(Math.floor((clientY - this.#space.getBoundingClientRect().top) / ROW));
    this.#scroller.onkeydown = (event) => {
      if (!STEPS[event.key]) return;
      event.preventDefault();
      const from = this.#chosen < 0 ? Math.floor(this.#scroller.scrollTop / ROW) - 1 : this.#chosen;
      this.#choose(from + STEPS[event.key]);
      if (event.key === "End") this.#follow();
    };
  }

  add(events) {
    if (!this.#events.length) fill(this.#full);
    this.#scrolled(); // the browser tells of a scroll only at the next frame
    for (const event of events) this.#events.push(event);
    this.#space.style.height = `${this.#events.length * ROW}px`;
    if (this.#followsEnd) this.#scrollTo(this.#scroller.scrollHeight);
  }

  #follow() {
    if (document.activeElement === this.#toEnd) this.#scroller.focus({ preventScroll: true });
    this.#followsEnd = true;
    this.#scrollTo(this.#scroller.scrollHeight);
  }

  #scrollTo(top) {
    this.#scroller.scrollTop = top;
    this.#lastTop = this.#scroller.scrollTop;
    this.#changed();
  }

  #scrolled() {
    const { scrollTop } = this.#scroller;
    if (scrollTop !== this.#lastTop) this.#followsEnd = scrollTop > this.#lastTop && this.#isAtEnd();
    this.#lastTop = scrollTop;
    this.#changed();
  }

  #isAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < ROW;
  }

  #choose(index) {
    if (!this.#events.length) return;
    this.#chosen = Math.max(0, Math.min(index, this.#events.length - 1));
    this.#followsEnd = false;
    const top = this.#chosen * ROW;
    this.#scrollTo(Math.min(top, Math.max(this.#scroller.scrollTop, top - (IN_SIGHT - 1) * ROW)));
    const { id, text } = this.#events[this.#chosen];
    fill(this.#full, valueWithTools(`Event ${id}`, parse(text), `${this.#run.id}-event-${id}.json`));
    this.#scroller.setAttribute("aria-activedescendant", `event-${id}`);
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#scroller.scrollTop / ROW) - IN_SIGHT);
    const near = this.#events.slice(first, first + 3 * IN_SIGHT);
    const rows = near.map((event, offset) => row(event, first + offset === this.#chosen));
    this.#rows.style.transform = `translateY(${first * ROW}px)`;
    fill(this.#rows, rows);
    fill(this.#title, `Events (${this.#events.length.toLocaleString()})`);
    this.#toEnd.hidden = this.#isAtEnd();
    const untimed = near.find((event) => !event.time);
    // A refusal means that the invocation is gone, or the page was left. Neither is worth another try.
    if (untimed && !this.#isReadingTimes) this.#readTimes(untimed.id - 1).catch(() => {});
  }

  /** The stream does not say when an event was stored, so that is asked for the rows in sight. */
  async #readTimes(after) {
    this.#isReadingTimes = true;
    const { times } = await inspect(this.#run, "times", { after });
    this.#events.slice(after, after + times.length).forEach((event, offset) => (event.time = times[offset]));
    this.#changed();
    await pause(200, this.#run.signal);
    this.#isReadingTimes = false;
    this.#changed();
  }
}

function row({ id, type, text, time }, isChosen) {
  const date = time && new Date(time);
  return el(
    type.startsWith("run.") ? "div.run" : "div",
    { id: `event-${id}`, role: "option", ariaSelected: String(isChosen) },
    el("span.number", {}, id),
    el("b", {}, type.slice(0, 80)),
    el("span.data", {}, text.slice(0, 300)),
    date && el("time", { dateTime: time, title: date.toLocaleString() }, CLOCK.format(date)),
  );
}
