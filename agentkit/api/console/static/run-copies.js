// An invocation as a command for a shell, and as queries.

import * as api from "./api.js";
import { copier } from "./dom.js";

export function copiers(run, invocation) {
  return [copier("Copy as curl", () => asCurl(run, invocation)), copier("Copy as SQL", () => asSql(run))];
}

/** With the same id, so that it replays this invocation and runs nothing. */
function asCurl({ owner, me }, invocation) {
  const variable = me.operator ? "AGENTKIT_OPERATOR_TOKEN" : "AGENTKIT_API_TOKEN";
  const headers = [
    quoted("Content-Type: application/json"),
    api.token() && `"Authorization: Bearer $${variable}"`,
    owner !== undefined && quoted(`X-AgentKit-Owner: ${encodeURIComponent(owner) || '""'}`),
  ].filter(Boolean);
  // The body goes through a pipe, since a program's argument holds 128 KiB at most and printf is part of the shell.
  // Its lines are short, because a terminal may cut one at 1,024 bytes.
  const lines = inAscii(JSON.stringify(requestOf(invocation))).match(/.{1,200}/g);
  const curl = `curl -N ${quoted(api.INVOCATIONS)} ${headers.map((header) => `-H ${header}`).join(" ")}`;
  return `printf %s ${lines.map(quoted).join(" \\\n  ")} |\n  ${curl} --data-binary @-`;
}

/** `on_busy` is missing, because it is not stored. */
function requestOf({ id, input, session_id, agent, metadata, retry_of, summary }) {
  const { timeout, priority, run_at, webhook } = summary;
  const tags = Object.keys(metadata).length > 0 && metadata;
  const given = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value));
  const source = retry_of ? { retry_of } : { input, ...given({ session_id, agent, metadata: tags }) };
  return { id, ...source, ...given({ timeout, priority, run_at, webhook }), stream: true };
}

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const hex = (number, digits) => number.toString(16).padStart(digits, "0");

/** So that nothing stored can steer the terminal that this is pasted into. */
const inAscii = (json) => json.replace(/[^ -~]/g, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`);

function asSql({ id, owner }) {
  const ofOwner = owner === undefined ? "" : ` and owner = ${sqlText(owner)}`;
  return [
    "/* In agentkit psql, or with the agent schema on the search path. */",
    `select * from invocations where id = '${id}'${ofOwner};`,
    `select * from attempts where invocation_id = '${id}'${ofOwner} order by attempt;`,
    `select * from events where invocation_id = '${id}'${ofOwner} order by id;`,
  ].join("\n");
}

function sqlText(text) {
  const escaped = text.replace(/[^ -~]|['\\]/gu, (character) => `\\U${hex(character.codePointAt(0), 8)}`);
  return `${escaped === text ? "" : "E"}'${escaped}'`;
}
