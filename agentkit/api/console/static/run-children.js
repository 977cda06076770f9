// The newest of an invocation's children. The list of invocations has all of them, with its filters.

import * as api from "./api.js";
import { el, fill, link, problem } from "./dom.js";
import { RunTable } from "./run-table.js";
import { heading } from "./runs.js";

const SHOWN = 10;

export class Children {
  #run;
  #table;
  #title = el("span");
  #mayGetMore = true;
  node = el("section.card", { hidden: true });

  constructor(run) {
    const filtered = (change) => link("invocations", { parent: run.id, owner: run.owner, ...change });
    this.#run = run;
    this.#table = new RunTable({ owner: () => run.owner, filtered, pager: () => [], areSiblings: true });
    const all = el("a.button", { href: filtered() }, "List all");
    fill(this.node, heading(this.#title, this.#table.held, all), this.#table.node);
  }

  update({ status, summary: { children } }) {
    this.#mayGetMore = !api.isFinished(status);
    const part = children > SHOWN ? `the newest ${SHOWN} of ` : "";
    this.#title.textContent = `Children (${part}${children.toLocaleString()})`;
    if (!children || !this.node.hidden) return;
    this.node.hidden = false;
    this.#watch().catch((error) => this.node.append(problem(error)));
  }

  /** A child may outlast its parent, if only by the moment that cancelling it takes. */
  async #watch() {
    const { id, owner, signal } = this.#run;
    for (; ; await api.pause(1000, signal)) {
      const isLast = !this.#mayGetMore;
      const page = await api.list({ parent_id: id, limit: SHOWN }, signal, owner);
      this.#table.update(page);
      if (isLast && page.invocations.every(({ status }) => api.isFinished(status))) return;
    }
  }
}
