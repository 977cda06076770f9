// The tokens that an invocation and its descendants have used, by model.

import { isFinished } from "./api.js";
import { el, fill } from "./dom.js";
import { heading, inspect, whenChanged } from "./runs.js";

const COLUMNS = {
  calls: "Calls",
  input_tokens: "Input",
  cached_tokens: "Of it cached",
  output_tokens: "Output",
  reasoning_tokens: "Of it reasoning",
};
const SELDOM = 3000; // milliseconds, because adding up reads every event

export class Usage {
  #run;
  #readAt = -Infinity;
  #draw = whenChanged((reply) => this.#show(reply));
  node = el("section.card", { hidden: true });

  constructor(run) {
    this.#run = run;
  }

  async update({ status }) {
    if (!isFinished(status) && performance.now() - this.#readAt < SELDOM) return;
    this.#draw(await inspect(this.#run, "usage"));
    this.#readAt = performance.now();
  }

  #show({ usage, is_partial }) {
    const names = Object.keys(COLUMNS);
    const numbers = (count) => names.map((name) => el("td.number", {}, count(name).toLocaleString()));
    const amount = (row, name) => Number(JSON.stringify(row[name])); // a huge one was parsed as its digits
    const rows = usage.map((row) => {
      const model = el("td", {}, row.model, !row.is_own && el("span.muted", {}, " in children"));
      return el("tr", {}, model, numbers((name) => amount(row, name)));
    });
    const sums = numbers((name) => usage.reduce((sum, row) => sum + amount(row, name), 0));
    const head = el("tr", {}, el("th", {}, "Model"), names.map((name) => el("th.number", {}, COLUMNS[name])));
    const total = usage.length > 1 && el("tr.total", {}, el("td", {}, "In all"), sums);
    const table = el("table", {}, el("thead", {}, head), el("tbody", {}, rows, total));
    const caveat = is_partial && el("p.muted", {}, "This is only a part. The SQL view usage has all of it.");
    fill(this.node, heading("Usage, in tokens"), el("div.tokens", { tabIndex: 0 }, table), caveat);
    this.node.hidden = !usage.length && !is_partial;
  }
}
