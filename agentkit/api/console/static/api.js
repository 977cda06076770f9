// The HTTP API, as the pages use it. `request` and `stream` reach any route, and the rest are the usual calls.

import { request, token, url } from "./requests.js";
import { stream } from "./streams.js";

export { parse } from "./json.js";
export { pause } from "./tabs.js";
export { request, stream, token, url };

export const INVOCATIONS = url("api/invocations");

export const FINAL_EVENTS = ["run.completed", "run.failed", "run.cancelled"];
const invocation = (id) => `api/invocations/${encodeURIComponent(id)}`;

export const isFinished = (status) => !["sending", "queued", "active"].includes(status);

/** `crypto.randomUUID` is missing from pages served over plain HTTP. */
export function newId() {
  const hex = [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");
  return hex.replace(/(.{8})(.{4}).(.{3}).(.{3})/, "$1-$2-4$3-8$4-");
}

let caller = null;

/** Who is calling, `{operator, anonymous}`, and what is turned on: `{dev, conversations, schedules, webhooks}`. */
export function me() {
  if (caller?.token !== token()) {
    const answer = request("console/api/me");
    answer.catch(() => (caller = null));
    caller = { token: token(), answer };
  }
  return caller.answer;
}

export const get = (id, signal, include = "input,attempts", owner) =>
  request(invocation(id), { query: { include }, signal, owner });
export const cancel = (id, owner) => request(`${invocation(id)}/cancel`, { method: "POST", owner });
export const list = (query, signal, owner) => request("api/invocations", { query, signal, owner });

/** `input` is JSON text, and is sent as it was typed. */
export function submit(id, sessionId, input) {
  const fields = JSON.stringify({ id, session_id: sessionId, background: true });
  return request("api/invocations", { method: "POST", body: `${fields.slice(0, -1)}, "input": ${input}}` });
}

/** Hands over each batch of an invocation's events, up to the final one. Their ids are numbers. */
export function follow(id, signal, onEvents, owner) {
  const isLast = ({ type }) => FINAL_EVENTS.includes(type);
  return stream(`${invocation(id)}/events`, { after: 0, isLast, signal, owner }, (events) =>
    onEvents(events.map((event) => ({ ...event, id: Number(event.id) }))),
  );
}
