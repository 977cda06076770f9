// The agents, with their caps, their workers and their backlog.

import { me, pause, request } from "./api.js";
import { el, link } from "./dom.js";
import { aside, fillPage, Records } from "./records.js";

const BUILT_IN = { "agentkit.webhook": "Delivers webhooks", "agentkit.on_finish": "Runs on_finish" };

export async function showAgents(root, _, signal) {
  const { operator, dev } = await me();
  const table = new Records({
    Agent: name,
    "Live workers": workers,
    Active: (agent) => count(agent, "active", agent.active.toLocaleString()),
    Backlog: (agent) => count(agent, "queued", `${agent.is_cut ? "at least " : ""}${agent.queued.toLocaleString()}`),
    Cap: ({ live }) => cap(live, live?.max_active),
    "Cap per owner": ({ name, live }) => [
      cap(live, live?.max_active_per_owner),
      name === "agentkit.webhook" && aside("For each receiver"),
    ],
  });
  const scope = operator
    ? "The counts are of all owners' invocations."
    : `The counts are of your own invocations. An operator sees everybody's${dev ? "" : ", and private agents too"}.`;
  const backlog = "The backlog is what waits for a place or for its session, not for a time, a signal or a child.";
  fillPage(root, "Agents", [], table.node, el("p.muted", {}, `${scope} ${backlog}`));
  for (; ; await pause(2000, signal)) {
    table.show((await request("console/api/agents", { signal })).agents, (agent) => agent.name);
  }
}

function name(agent) {
  const kind = BUILT_IN[agent.name] ?? (agent.live?.is_public === false && "Private");
  return [listing(agent, {}, el("b", {}, agent.name || "default")), kind && aside(kind)];
}

function workers({ live }) {
  return live?.workers || [el("span.badge.failed", {}, "none"), aside("Its invocations cannot start")];
}

const count = (agent, status, text) => (agent[status] ? listing(agent, { status }, text) : el("span.muted", {}, text));
const cap = (live, limit) => limit?.toLocaleString() ?? el("span.muted", {}, live ? "none" : "unknown");

function listing({ name }, filters, content) {
  if (name === "agentkit.on_finish") return content; // the HTTP API never lists these
  return el("a", { href: link("invocations", { agent: name || "default", ...filters }) }, content);
}
