// What the list of invocations and the parts of an invocation's page share.

import { request } from "./api.js";
import { clipped, el, keepers, link } from "./dom.js";

/** Asks one of the console's own routes about a run, which is `{id, owner, signal}`. */
export function inspect({ id, owner, signal }, part, query) {
  return request(`console/api/invocations/${encodeURIComponent(id)}/${part}`, { query, owner, signal });
}

export const addressOf = (id, owner) => link(`invocations/${id}`, { owner });

/** As in the header `X-AgentKit-Owner`, the empty owner is written as two quotes. */
export const ownerName = (owner) => owner || '""';

export const counted = (number, one, many = `${one}s`) => `${number.toLocaleString()} ${number === 1 ? one : many}`;

export function card(title, ...content) {
  return el("section.card", {}, heading(title), ...content);
}

export function heading(title, ...tools) {
  return el("div.heading", {}, el("h2", {}, title), ...tools);
}

/** A JSON value under its heading, with buttons to copy and save it. */
export function valueWithTools(title, value, fileName) {
  const text = JSON.stringify(value, null, 2);
  const tools = keepers(() => text, fileName);
  return [heading(title, tools), clipped(el("pre", { tabIndex: 0 }), text, undefined, [])];
}

/** Wraps `draw` so that it runs only when its arguments change. Drawing again would lose a reader's selection. */
export function whenChanged(draw) {
  let drawn;
  return (...values) => (drawn === (drawn = JSON.stringify(values)) ? undefined : draw(...values));
}
