// The HTTP API. Every request is safe to repeat, so each is repeated until the server answers it.

export const INVOCATIONS = new URL("../api/invocations", location.href).href;

const FINAL_EVENTS = ["run.completed", "run.failed", "run.cancelled"];
const SILENCE = 45_000; // three of the server's keep-alives

export const hooks = { reachable(isReachable) {}, async askForToken(reason) {} };
export const token = () => sessionStorage.getItem("token");
export const isFinished = (status) => !["sending", "queued", "active"].includes(status);

/** Keeps the digits of a number that JavaScript would round, and the point of `1.0`, where the browser can. */
export function parse(text) {
  if (!JSON.rawJSON || !/\d{16}|\d\.0\b|\de\+/.test(text)) return JSON.parse(text);
  const exact = (_, value, { source }) =>
    typeof value === "number" && `${value}` !== source ? JSON.rawJSON(source) : value;
  return JSON.parse(text, exact);
}

export function pause(milliseconds, signal) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds)).then(() => signal?.throwIfAborted());
}

/** `crypto.randomUUID` is missing from pages served over plain HTTP. */
export function newId() {
  const hex = [...crypto.getRandomValues(new Uint8Array(16))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");
  return hex.replace(/(.{8})(.{4}).(.{3}).(.{3})/, "$1-$2-4$3-8$4-");
}

export const get = (id, signal, include = "input,attempts") =>
  request(`/${encodeURIComponent(id)}?include=${include}`, { signal });
export const cancel = (id) => request(`/${id}/cancel`, { method: "POST" });

export function list(parameters, signal) {
  return request(`?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`, { signal });
}

/** `input` is JSON text, and is sent as it was typed. */
export function submit(id, sessionId, input) {
  const fields = JSON.stringify({ id, session_id: sessionId, background: true });
  return request("", { method: "POST", body: `${fields.slice(0, -1)}, "input": ${input}}` });
}

/** Hands over each batch of events up to the final one, and resumes a stream that is cut. */
export async function follow(id, signal, onEvents) {
  let after = 0;
  for (;;) {
    const reply = await patiently(`/${id}/events?after=${after}`, { signal }, (response) => response);
    for await (const events of batches(reply.body)) {
      signal.throwIfAborted();
      onEvents(events);
      after = events.at(-1).id;
      if (FINAL_EVENTS.includes(events.at(-1).type)) return;
    }
    await pause(300, signal);
  }
}

async function* batches(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const watchdog = setTimeout(() => reader.cancel().catch(() => {}), SILENCE);
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(watchdog);
    if (done) return;
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    const matches = frames.map((frame) => /^id: (\d+)\nevent: ([^\n]*)\ndata: ([^\n]*)$/.exec(frame)).filter(Boolean);
    if (matches.length) yield matches.map(([, id, type, text]) => ({ id: Number(id), type, text }));
  }
}

function request(path, options) {
  return patiently(path, options, async (response) => parse(await response.text()));
}

async function patiently(path, options, read) {
  for (let wait = 250; ; wait = Math.min(2 * wait, 2000)) {
    const sent = token();
    const headers = { "Content-Type": "application/json", ...(sent && { Authorization: `Bearer ${sent}` }) };
    const response = await fetch(INVOCATIONS + path, { ...options, headers, cache: "no-store" }).catch(() => null);
    options.signal?.throwIfAborted();
    const isAnswer = response !== null && ![502, 503, 504].includes(response.status);
    hooks.reachable(isAnswer);
    if (response?.ok) {
      const result = await Promise.resolve(read(response)).catch(() => null); // the reply may be cut short
      if (result) return result;
      options.signal?.throwIfAborted();
      hooks.reachable(false); // or it was a proxy's own page
    } else if (isAnswer) {
      const refusal = (await response.json().catch(() => null))?.error;
      const error = Object.assign(new Error(refusal?.message ?? `The server answered ${response.status}.`), refusal);
      if (response.status !== 401) throw error;
      const reason = sent ? `That token was not accepted. ${error.message}` : error.message;
      if (token() === sent) sessionStorage.setItem("token", await hooks.askForToken(reason));
      continue;
    }
    await pause(wait, options.signal);
  }
}
