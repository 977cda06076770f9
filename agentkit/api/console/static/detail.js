// One invocation: what went in, what came out, and what happened between.

import * as api from "./api.js";
import { badge, button, el, fill, json, link, problem, time } from "./dom.js";
import { EventList } from "./events.js";
import { timeline } from "./timeline.js";

export async function showDetail(root, { id }, signal) {
  let invocation = await api.get(id, signal);
  const [state, course, result, complaint] = [el("span"), el("div"), el("div"), el("div")];
  const events = new EventList();
  const cancel = button(
    "Cancel",
    () => api.cancel(invocation.id).catch((error) => fill(complaint, problem(error))),
    ".danger",
  );
  const copies = [copier("Copy as curl", () => asCurl(invocation)), copier("Copy as SQL", () => asSql(invocation))];
  root.className = "page";
  fill(
    root,
    el("div.toolbar", {}, el("h1", {}, el("span.mono", {}, invocation.id), state), cancel, copies),
    complaint,
    facts(invocation),
    card("Timeline", course),
    el("div.pair", {}, card("Input", json(invocation.input)), result),
    card(events.title, events.node),
  );

  async function refresh() {
    for (;;) {
      fill(state, badge(invocation.status));
      fill(course, timeline(invocation));
      fill(result, resultCard(invocation));
      if ((cancel.hidden = api.isFinished(invocation.status))) return;
      await api.pause(500, signal);
      invocation = { ...invocation, ...(await api.get(id, signal, "attempts")) };
    }
  }
  await Promise.all([refresh(), api.follow(invocation.id, signal, (batch) => events.add(batch))]);
}

function card(title, ...content) {
  return el("section.card", {}, el("h2", {}, title), content);
}

function facts({ session_id, created_at, metadata }) {
  const session = session_id ? el("a", { href: link("chat", { session: session_id }) }, session_id) : "none";
  const pairs = [["Session", session], ["Created", time(created_at)], ...Object.entries(metadata)];
  return el(
    "dl",
    {},
    pairs.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );
}

function resultCard({ status, output, error }) {
  if (status === "failed") return card("Error", problem(error));
  if (status === "completed") return card("Output", json(output));
  return card("Output", el("p.muted", {}, status === "cancelled" ? "None: it was cancelled." : "None yet."));
}

function copier(label, text) {
  const node = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text());
    } catch {
      return prompt("This page may not use the clipboard. Copy from here:", text());
    }
    fill(node, "Copied");
    setTimeout(() => fill(node, label), 1200);
  });
  return node;
}

/** With the same id, so that it replays this invocation and runs nothing. */
function asCurl({ id, input, session_id }) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const body = JSON.stringify({ id, input, session_id: session_id ?? undefined, stream: true });
  // In ASCII, so that nothing stored can steer the terminal that this is pasted into.
  const plain = body.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
  const token = api.token() ? ' -H "Authorization: Bearer $AGENTKIT_API_TOKEN"' : "";
  return `curl -N ${quoted(api.INVOCATIONS)} -H 'Content-Type: application/json'${token} -d ${quoted(plain)}`;
}

function asSql({ id }) {
  return [
    "/* In agentkit psql, or with the agent schema on the search path. */",
    `select * from invocations where id = '${id}';`,
    `select * from attempts where invocation_id = '${id}' order by attempt;`,
    `select * from events where invocation_id = '${id}' order by id;`,
  ].join("\n");
}
