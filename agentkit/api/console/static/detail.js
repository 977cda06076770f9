// One invocation: what went in, what came out, and what happened between.

import * as api from "./api.js";
import { badge, el, fill, link, time } from "./dom.js";
import { EventList } from "./events.js";
import { Actions } from "./run-actions.js";
import { Children } from "./run-children.js";
import { copiers } from "./run-copies.js";
import { Failures } from "./run-failures.js";
import { choiceOfOwners, idIn, ownersOf } from "./run-find.js";
import { Steps } from "./run-steps.js";
import { Usage } from "./run-usage.js";
import { Waits } from "./run-waits.js";
import { addressOf, card, inspect, ownerName, valueWithTools, whenChanged } from "./runs.js";
import { timeline } from "./timeline.js";

const LONGEST_REST = 30_000; // milliseconds

export async function showDetail(root, { id, owner }, signal) {
  const run = { id: idIn(id.replace(/%[\da-f]{2}/gi, " ")) ?? id, owner, signal, me: await api.me() };
  root.className = "page";
  try {
    await show(root, run);
  } catch (error) {
    const mayBeAnothers = error.code === "NOT_FOUND" && run.me.operator && owner === undefined;
    const owners = mayBeAnothers ? await ownersOf(run.id, signal) : [];
    if (!owners.length) throw error;
    if (owners.length === 1) location.replace(addressOf(run.id, owners[0]));
    else fill(root, choiceOfOwners(run.id, owners));
  }
}

/** Each part has a `node`, and an `update` that is given every reading of the invocation. */
async function show(root, run) {
  const read = async (include) => {
    const invocation = await api.get(run.id, run.signal, include, run.owner);
    return { ...invocation, summary: await inspect(run, "summary") }; // second, so that the last one is final
  };
  const first = await read("input,attempts");
  const events = new EventList(run, !api.isFinished(first.status));
  const [actions, state, course, output] = [new Actions(run), statusPart(), timelinePart(), outputPart(run)];
  const above = [new Waits(run), new Failures(run), course];
  const below = [new Steps(run), new Children(run), new Usage(run)];
  fill(
    root,
    el(
      "div.toolbar.run-top",
      {},
      el("h1", {}, el("span.mono", {}, first.id), state.node),
      el("div.controls", {}, actions.node, copiers(run, first)),
    ),
    actions.complaint,
    facts(run, first),
    above.map((part) => part.node),
    el("div.pair", {}, valueCard("Input", first.input, run), output.node),
    events.node,
    below.map((part) => part.node),
  );

  const following = api.follow(run.id, run.signal, (batch) => events.add(batch), run.owner);
  async function refresh() {
    for (let invocation = first; ; invocation = await read("attempts")) {
      await Promise.all([actions, state, output, ...above, ...below].map((part) => part.update(invocation)));
      if (api.isFinished(invocation.status)) return;
      await rest(invocation.summary.children, following, run.signal);
    }
  }
  await Promise.all([refresh(), following]);
}

/** Each reading counts all the children, so each adds a millisecond to the rest. The run's end cuts that short. */
async function rest(children, ended, signal) {
  await api.pause(500, signal);
  if (children) await Promise.race([ended, api.pause(Math.min(children, LONGEST_REST), signal)]);
}

function valueCard(title, value, { id }) {
  return el("section.card", {}, valueWithTools(title, value, `${id}-${title.toLowerCase()}.json`));
}

function statusPart() {
  const node = el("span.state");
  const draw = whenChanged((status) => fill(node, badge(status)));
  return { node, update: ({ status }) => draw(status) };
}

function timelinePart() {
  const content = el("div");
  return { node: card("Timeline", content), update: (invocation) => fill(content, timeline(invocation)) };
}

function outputPart(run) {
  const node = el("div");
  const update = ({ status, output }) => {
    if (status === "completed") fill(node, valueCard("Output", output, run));
    else showNone({ failed: "None: it failed.", cancelled: "None: it was cancelled." }[status] ?? "None yet.");
  };
  const showNone = whenChanged((text) => fill(node, card("Output", el("p.muted", {}, text))));
  return { node, update };
}

function facts({ owner }, { session_id: session, agent, parent_id, retry_of, created_at, metadata, summary }) {
  const to = (href, text) => el("a", { href }, text);
  const other = (id) => id && el("a.mono", { href: addressOf(id, owner), title: id }, id.slice(0, 8));
  const pairs = [
    ["Owner", owner !== undefined && to(link("invocations", { owner }), ownerName(owner))],
    ["Agent", agent && to(link("invocations", { agent, owner }), agent)],
    ["Session", session ? to(link("chat", { session, owner }), session) : "none"],
    ["Parent", other(parent_id)],
    ["Retry of", other(retry_of)],
    ["Created", time(created_at)],
    ["Priority", summary.priority !== 0 && String(summary.priority)],
    ["Timeout", summary.timeout && `${JSON.stringify(summary.timeout)} s`],
  ].filter(([, value]) => value);
  const entry = ([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value));
  return el("dl", {}, [...pairs, ...Object.entries(metadata)].map(entry));
}
