// An invocation's life on one time axis: its wait, each attempt, and what lay between two.

import { duration, el } from "./dom.js";

const GAPS = {
  crashed: { name: "Takeover", kind: "takeover", note: "once the silence was noticed" },
  drained: { name: "Takeover", kind: "takeover", note: "as the worker shut down" },
  suspended: { name: "Waiting", kind: "waiting", note: "for a time, a signal or a child" },
};

export function timeline(invocation) {
  const spans = spansOf(invocation);
  const start = spans[0].from;
  const total = Math.max(1, ...spans.map((span) => span.to - start));
  const rows = spans.map(({ name, kind, note, from, to }) => {
    const bar = el("span", { className: `bar ${kind}` });
    bar.style.left = `min(${(100 * (from - start)) / total}%, 100% - 4px)`;
    bar.style.width = `${(100 * (to - from)) / total}%`;
    const label = el("span.label", {}, el("b", {}, name), el("span.muted", { title: note }, note));
    return el("li", {}, label, el("span.track", {}, bar), el("span.number", {}, duration(to - from)));
  });
  return el("ol.timeline", {}, rows);
}

function spansOf({ created_at, started_at, finished_at, attempts }) {
  const end = Date.parse(finished_at) || Date.now();
  const span = (from, to) => ({ from: Date.parse(from), to: Math.max(Date.parse(from), Date.parse(to) || end) });
  const spans = [
    { name: "Queued", kind: "waiting", note: "for a slot, or its session's turn", ...span(created_at, started_at) },
  ];
  attempts.forEach(({ attempt, worker, outcome, started_at, finished_at }, index) => {
    const kind = outcome ?? "active";
    spans.push({ name: `Attempt ${attempt}`, kind, note: `${kind} on ${worker}`, ...span(started_at, finished_at) });
    if (outcome in GAPS) spans.push({ ...GAPS[outcome], ...span(finished_at, attempts[index + 1]?.started_at) });
  });
  return spans;
}
