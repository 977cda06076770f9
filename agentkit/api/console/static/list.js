// The caller's invocations, kept up to date.

import * as api from "./api.js";
import { arrange, badge, duration, el, fill, link, notice, time } from "./dom.js";

const STATUSES = ["queued", "active", "completed", "failed", "cancelled"];
const COLUMNS = {
  Invocation: "",
  Status: "",
  Session: "",
  Attempts: "number wide-only",
  Took: "number wide-only",
  Created: "number wide-only",
};

export async function showList(root, { status, session, cursor }, signal) {
  const [body, below] = [el("tbody"), el("div")];
  const head = el(
    "thead",
    {},
    el(
      "tr",
      {},
      Object.entries(COLUMNS).map(([name, className]) => el("th", { className }, name)),
    ),
  );
  const table = el("table.card", { hidden: true }, head, body);
  root.className = "page";
  fill(root, filters(status, session), table, below);

  let rows = new Map();
  for (let shown; ; await api.pause(1000, signal)) {
    if (document.hidden && shown) continue;
    const page = await api.list({ status, session_id: session, cursor }, signal);
    rows = new Map(page.invocations.map((each) => [each.id, update(rows.get(each.id), each)]));
    arrange(body, [...rows.values()]);
    table.hidden = !rows.size;
    if (shown === (shown = `${page.next_cursor} ${table.hidden}`)) continue;
    const pages = [
      cursor && el("a.button", { href: link("invocations", { status, session }) }, "Newest"),
      page.next_cursor &&
        el("a.button", { href: link("invocations", { status, session, cursor: page.next_cursor }) }, "Older"),
    ];
    fill(below, table.hidden && nothing(status || session || cursor), el("div.controls", {}, pages));
  }
}

let filterInUse = null;

function filters(status, session) {
  const options = [new Option("Any", ""), ...STATUSES.map((each) => new Option(each, each, false, each === status))];
  const fields = {
    status: el("select", {}, options),
    session: el("input", {
      type: "search",
      value: session ?? "",
      placeholder: "Any",
      maxLength: 512,
      spellcheck: false,
    }),
  };
  for (const [name, field] of Object.entries(fields)) {
    field.onchange = () => {
      filterInUse = document.activeElement === field ? name : null; // the page is about to be made anew
      location.hash = link("invocations", { status: fields.status.value, session: fields.session.value.trim() });
    };
  }
  const focused = fields[filterInUse];
  queueMicrotask(() => focused?.focus());
  filterInUse = null;
  const labels = [el("label", {}, "Status", fields.status), el("label", {}, "Session", fields.session)];
  return el("div.toolbar", {}, el("h1", {}, "Invocations"), labels);
}

function update(row, { id, status, session_id, attempt, created_at, started_at, finished_at }) {
  row ??= el(
    "tr",
    {},
    el(
      "td",
      {},
      el(
        "a.mono",
        { href: link(`invocations/${id}`), title: id },
        id.slice(0, 8),
        el("span.wide-only", {}, id.slice(8)),
      ),
    ),
    el("td"),
    el("td", {}, session_id && el("a", { href: link("invocations", { session: session_id }) }, session_id)),
    el("td.number.wide-only"),
    el("td.number.wide-only"),
    el("td.number.wide-only", {}, time(created_at)),
  );
  fill(row.cells[1], badge(status));
  fill(row.cells[3], attempt);
  fill(row.cells[4], started_at && duration((Date.parse(finished_at) || Date.now()) - Date.parse(started_at)));
  return row;
}

function nothing(isFiltered) {
  if (isFiltered) return notice("Nothing matches", el("a", { href: link("invocations") }, "Show all invocations"));
  const chat = el("a", { href: link("chat") }, "Chat");
  return notice(
    "No invocations yet",
    "Send one from ",
    chat,
    ", or with ",
    el("code", {}, "agentkit invoke Hello"),
    ".",
  );
}
