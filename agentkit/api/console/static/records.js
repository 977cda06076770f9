// A table whose rows become cards on a narrow screen.

import { arrange, el, fill } from "./dom.js";

export class Records {
  #columns;
  #body = el("tbody");
  #rows = new Map();

  /** `columns` gives each heading a function from a record to what its cell holds. */
  constructor(columns) {
    this.#columns = Object.entries(columns).filter(([, draw]) => draw);
    const headings = this.#columns.map(([heading]) => el("th", { scope: "col" }, heading));
    this.node = el("table.card.records", { hidden: true }, el("thead", {}, el("tr", {}, headings)), this.#body);
  }

  /** A cell is replaced only if it has changed, so that the focus and a reader's selection survive. */
  show(records, keyOf) {
    this.#rows = new Map(records.map((record) => [keyOf(record), this.#draw(this.#rows.get(keyOf(record)), record)]));
    arrange(this.#body, [...this.#rows.values()]);
    this.node.hidden = !records.length;
  }

  #draw(row = el("tr"), record) {
    for (const [index, [heading, draw]] of this.#columns.entries()) {
      const cell = row.cells[index] ?? row.insertCell();
      const content = el("div", {}, draw(record));
      cell.dataset.heading = heading;
      if (!content.isEqualNode(cell.firstChild)) fill(cell, content);
    }
    return row;
  }
}

export const aside = (...text) => el("small.muted", {}, ...text);

export function fillPage(root, title, tools, ...content) {
  root.className = "page";
  fill(root, el("div.toolbar", {}, el("h1", {}, title), tools), ...content);
}
