// Why an invocation failed, and the tracebacks of its attempts for those who may read them.

import { arrange, copier, el, fill, problem } from "./dom.js";
import { heading, inspect, whenChanged } from "./runs.js";

// A frame is a line that names a file, and the lines of source below it. In a group, each line starts with a bar.
const FRAME = /^([ |]*)File "(.*)", line \d+.*\n(?:\1 .*\n)*/gm;
const LIBRARY = /[\\/](site-packages|dist-packages|lib[\\/]python[\d.]*|agentkit[\\/](engine|agents|service))[\\/]/;

export class Failures {
  #run;
  #shown = new Map();
  #top = el("div.failures");
  #tracebacks = el("div.failures");
  #draw = whenChanged((error, failures) => (error || failures > 0) && this.#show(error));
  node = el("section.card", { hidden: true }, this.#top, this.#tracebacks);

  constructor(run) {
    this.#run = run;
  }

  update({ error, attempts }) {
    return this.#draw(error, attempts.filter(({ outcome }) => outcome === "failed").length);
  }

  async #show(error) {
    const { operator, dev } = this.#run.me;
    const { tracebacks } = operator || dev ? await inspect(this.#run, "tracebacks") : { tracebacks: [] };
    const isWithheld = error?.code === "HANDLER_ERROR" && !(operator || dev);
    const hint = isWithheld && el("p.muted", {}, "The traceback is shown to operators, and under agentkit dev.");
    fill(this.#top, heading(error ? "Error" : "Failed attempts"), error && problem(error), hint);
    const nodes = tracebacks.map((each) => this.#nodeOf(each));
    if (error && nodes.length) nodes[0].open = true;
    arrange(this.#tracebacks, nodes);
    this.node.hidden = !error && !nodes.length;
  }

  #nodeOf({ attempt, traceback }) {
    if (!this.#shown.has(attempt)) {
      const text = el("pre.traceback", { tabIndex: 0 }, withFramesMarked(traceback));
      const summary = el("summary", {}, `Traceback of attempt ${attempt}`);
      const copy = copier("Copy traceback", () => traceback);
      const ontoggle = () => (text.scrollTop = text.scrollHeight); // the exception comes last
      this.#shown.set(attempt, el("details", { ontoggle }, summary, text, copy));
    }
    return this.#shown.get(attempt);
  }
}

/** Libraries' frames are dimmed, so that the program's own and the exceptions stand out. */
function withFramesMarked(traceback) {
  const parts = [];
  let end = 0;
  for (const { 0: frame, 2: file, index } of traceback.matchAll(FRAME)) {
    parts.push(traceback.slice(end, index), el(LIBRARY.test(file) ? "span.frame.library" : "span.frame", {}, frame));
    end = index + frame.length;
  }
  return [...parts, traceback.slice(end)];
}
