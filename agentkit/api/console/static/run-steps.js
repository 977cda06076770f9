// An invocation's stored steps, a page at a time. A result is fetched only when its step is opened.

import { arrange, button, el, fill, problem, time } from "./dom.js";
import { heading, inspect, valueWithTools, whenChanged } from "./runs.js";

const PAGE = 50; // as in store/inspection.py

export class Steps {
  #run;
  #total = 0;
  #after = 0;
  #rows = new Map();
  #title = el("span");
  #list = el("div.steps");
  #range = el("span.muted");
  #earlier = button("Earlier", () => this.#turn(-PAGE));
  #later = button("Later", () => this.#turn(PAGE));
  #pager = el("span.controls", {}, this.#range, this.#earlier, this.#later);
  #complaint = el("div");
  #draw = whenChanged((total) => total > 0 && this.#load());
  node = el("section.card", { hidden: true }, heading(this.#title, this.#pager), this.#complaint, this.#list);

  constructor(run) {
    this.#run = run;
  }

  /** The summary has no count for a caller who may not see steps. */
  update({ summary }) {
    this.#total = summary.steps ?? 0;
    return this.#draw(this.#total);
  }

  #turn(by) {
    this.#after = Math.max(0, Math.min(this.#after + by, PAGE * Math.floor((this.#total - 1) / PAGE)));
    this.#load().catch((error) => fill(this.#complaint, problem(error)));
  }

  async #load() {
    const after = this.#after;
    const { steps } = await inspect(this.#run, "steps", { after });
    if (after !== this.#after) return;
    this.#rows = new Map(steps.map((step) => [step.name, this.#rows.get(step.name) ?? this.#row(step)]));
    arrange(this.#list, [...this.#rows.values()]);
    fill(this.#title, `Steps (${this.#total.toLocaleString()})`);
    fill(this.#range, `${(after + 1).toLocaleString()} to ${(after + steps.length).toLocaleString()}`);
    this.#earlier.disabled = after === 0;
    this.#later.disabled = after + PAGE >= this.#total;
    this.#pager.hidden = this.#total <= PAGE;
    this.node.hidden = false;
  }

  #row({ name, attempt, created_at, preview }) {
    const result = el("div.result", {}, el("p.muted", {}, "Loading…"));
    const origin = attempt ? `attempt ${attempt}` : "an earlier try";
    const summary = el(
      "summary",
      {},
      el("b", { title: name }, name),
      el("code.muted", {}, preview ?? "a large result"),
      el("span.muted.number", {}, el("span.wide-only", {}, `${origin}, `), time(created_at)),
    );
    const load = () =>
      inspect(this.#run, "step", { name }).then(
        (step) => fill(result, valueWithTools("Result", step.result, `${this.#run.id}-step.json`)),
        (error) => fill(result, problem(error)),
      );
    const row = el("details", {}, summary, result);
    row.addEventListener("toggle", load, { once: true });
    return row;
  }
}
