// The schedules, with their next and last ticks.

import { me, pause, request } from "./api.js";
import { badge, duration, el, link, notice, time } from "./dom.js";
import { aside, fillPage, Records } from "./records.js";
import { addressOf, ownerName } from "./runs.js";

const code = (text) => el("code", {}, text);

export async function showSchedules(root, { from_owner, from_name }, signal) {
  const caller = await me();
  const isOff = !caller.schedules && !caller.operator;
  const off = ["The setting ", code("schedules"), " (", code("AGENTKIT_SCHEDULES"), ") is off, so "];
  if (isOff && !caller.dev) {
    const why = notice("Schedules are off", off, "callers have none of their own. An operator sees those in code.");
    return fillPage(root, "Schedules", [], why);
  }
  const table = new Records(columns(caller));
  const none = notice("No schedules", "Declare one with ", code("app.schedule()"), ".");
  const [first, more] = [el("a.button", { href: link("schedules") }, "First"), el("a.button", {}, "More")];
  none.hidden = more.hidden = true;
  const note = isOff && el("p.muted", {}, off, "only those in code are shown.");
  fillPage(root, "Schedules", [], table.node, none, note, el("div.controls", {}, from_name && first, more));
  for (; ; await pause(2000, signal)) {
    const { schedules, next } = await request("console/api/schedules", { query: { from_owner, from_name }, signal });
    table.show(schedules, ({ owner, name }) => `${name}/${owner}`);
    none.hidden = schedules.length > 0;
    more.hidden = !next;
    more.href = link("schedules", { from_owner: next?.owner, from_name: next?.name });
  }
}

function columns({ operator, anonymous }) {
  const ownerOf = (schedule) => (operator ? schedule.owner : undefined);
  // The invocations of a schedule in code belong to the empty owner.
  const to = (schedule, href, content) =>
    operator || anonymous || !schedule.in_code ? el("a", { href }, content) : content;
  const runs = (schedule) => link("invocations", { metadata: `schedule:${schedule.name}`, owner: ownerOf(schedule) });
  return {
    Schedule: (schedule) => [
      to(schedule, runs(schedule), el("b", {}, schedule.name)),
      schedule.in_code && aside("In code"),
    ],
    Owner: operator && (({ owner }) => ownerName(owner)),
    Ticks: ({ cron, timezone }) => [code(cron), aside(timezone)],
    Agent: ({ agent }) => agent ?? "default",
    "Next tick": nextTick,
    "Last tick": ({ last, ...schedule }) =>
      last
        ? [to(schedule, addressOf(last.id, ownerOf(schedule)), time(last.at)), " ", badge(last.status)]
        : el("span.muted", {}, "none stored"),
  };
}

function nextTick({ next_at, last }) {
  if (!next_at) return el("span.muted", {}, "never");
  const left = Date.parse(next_at) - Date.now();
  const isBusy = ["queued", "active"].includes(last?.status);
  const when = left > 1000 ? `in ${duration(left)}` : "due";
  return [time(next_at), aside(isBusy ? `${when}; skipped while the last one runs` : when)];
}
