// An invocation's life on one time axis: its wait, each attempt, and what lay between two.

import { duration, el } from "./dom.js";

const GAPS = {
  crashed: { name: "Takeover", kind: "takeover", note: "once the silence was noticed" },
  drained: { name: "Takeover", kind: "takeover", note: "as the worker shut down" },
  suspended: { name: "Waiting", kind: "waiting", note: "for a time, a signal or a child" },
  failed: { name: "Waiting", kind: "waiting", note: "to try again" },
};
const SILENCE = { name: "Silence", kind: "silence", note: "no sign of life is on record" };
const LATEST = 8; // attempts that are shown after the first, since a loop of sleeps can make thousands

export function timeline(invocation) {
  const spans = spansOf(invocation);
  const start = spans[0].from;
  const total = Math.max(1, ...spans.map((span) => span.to - start));
  const rows = spans.map(({ name, kind, note, from, to }) => {
    const bar = el("span", { className: `bar ${kind}` });
    bar.style.left = `min(${(100 * (from - start)) / total}%, 100% - 4px)`;
    bar.style.width = `${(100 * (to - from)) / total}%`;
    // A silence is the end of the attempt above it, and no stage of its own.
    const title = el(kind === "silence" ? "i" : "b", {}, name);
    const label = el("span.label", {}, title, el("span.muted", { title: note }, note));
    const track = el("span.track", { title: `From ${new Date(from).toLocaleString()}` }, bar);
    return el("li", {}, label, track, el("span.number", {}, duration(to - from)));
  });
  return el("ol.timeline", {}, rows);
}

function spansOf({ created_at, started_at, finished_at, attempts, summary }) {
  const end = Date.parse(finished_at ?? summary.now); // by the database's clock, as all the other times are
  const span = (from, to) => ({ from: Date.parse(from), to: Math.max(Date.parse(from), Date.parse(to) || end) });

  function ofAttempt({ attempt, worker, outcome, version, started_at, finished_at: ended }, next) {
    const kind = outcome ?? "active";
    const note = `${kind} on ${worker}${version ? `, version ${version}` : ""}`;
    const silentSince = summary.silences.find((each) => each.attempt === attempt)?.since;
    const hasGap = outcome in GAPS && (next || !finished_at || outcome === "suspended");
    return [
      { name: `Attempt ${attempt}`, kind, note, ...span(started_at, silentSince ?? ended) },
      silentSince && { ...SILENCE, ...span(silentSince, ended) },
      hasGap && { ...GAPS[outcome], ...span(ended, next?.started_at) },
    ].filter(Boolean);
  }

  const note = summary.run_at ? "until its run_at, then for a slot" : "for a slot, or its session's turn";
  const stages = attempts.map((attempt, index) => ofAttempt(attempt, attempts[index + 1]));
  if (stages.length > LATEST + 2) {
    const name = `Attempts 2 to ${attempts.at(-LATEST - 1).attempt}`;
    const all = span(attempts[1].started_at, attempts.at(-LATEST).started_at);
    stages.splice(1, stages.length - LATEST - 1, { name, kind: "waiting", note: "with the time between them", ...all });
  }
  return [{ name: "Queued", kind: "waiting", note, ...span(created_at, started_at) }, ...stages.flat()];
}
