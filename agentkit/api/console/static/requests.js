// How the page talks to the server. Every request is safe to repeat, so each is repeated until the server answers it.

import { parse } from "./json.js";
import { askingForWay, pause, sleep } from "./tabs.js";

const PATIENCE = 8000; // a deletion may take five seconds to answer

export const hooks = { troubled(causes) {}, async askForToken(reason) {} };
export const token = () => sessionStorage.getItem("token");

/** Paths count from the folder above the console's, so they hold under any proxy's prefix. */
export function url(path, query = {}) {
  const address = new URL(`../${path.replace(/^\//, "")}`, location.href);
  for (const [name, value] of Object.entries(query)) if (value || value === 0) address.searchParams.set(name, value);
  return address.href;
}

/**
 * Returns the reply's JSON, or null if it has none. A refusal is thrown, with its `code`, `message` and `status`.
 *
 * The options are `method`, `query` (empty values are left out), `body` (a value, or JSON text to send as it is),
 * `owner` (whom an operator acts for), `token` (one to try in place of the tab's) and `signal`.
 */
export function request(path, options = {}) {
  return patiently(path, options, async (response, heard) => {
    if (response.status === 204) return null;
    const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
    for (let text = ""; ; heard()) {
      const { value, done } = await reader.read();
      text += decoder.decode(value, { stream: !done });
      if (done) return parse(text);
    }
  });
}

/** A failure that may pass. Its message is for the banner. */
class Trouble extends Error {}

const TIMED_OUT = "The server is not answering: a request has timed out.";

const troubles = new Map();

function report(request, cause) {
  if (cause) troubles.set(request, cause);
  else troubles.delete(request);
  const causes = new Set(troubles.values());
  if (causes.size > 1) causes.delete(TIMED_OUT); // another cause, such as a frozen database, explains it
  hooks.troubled([...causes]);
}

/** Returns what `read` makes of the first good response. */
export async function patiently(path, options, read) {
  const request = Symbol();
  try {
    for (let failures = 0, timeouts = 0; ; ) {
      const sent = token();
      try {
        // Patience grows, so that a slow server or a large upload gets through in the end.
        return await attempt(path, options, read, PATIENCE * Math.min(1 + timeouts, 8));
      } catch (error) {
        options.signal?.throwIfAborted();
        if (error instanceof Trouble) {
          report(request, error.message);
          if (error.message === TIMED_OUT) timeouts++;
          await (isReading(options) ? pause : sleep)(Math.min(250 * 2 ** failures++, 2000), options.signal);
        } else if (error.status === 401 && options.token === undefined) {
          report(request, null);
          const reason = sent ? `Your token is no longer accepted. ${error.message}` : error.message;
          if (token() === sent) await hooks.askForToken(reason);
        } else if (error.status === 404 && options.method === "DELETE" && failures) {
          return null; // an earlier try got through
        } else throw error;
      }
    }
  } finally {
    report(request, null);
  }
}

const isReading = ({ method = "GET" }) => method === "GET";

async function attempt(path, options, read, patience) {
  const silence = new AbortController();
  let timer;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), patience);
  };
  const signal = AbortSignal.any([silence.signal, options.signal].filter(Boolean));
  const message = new Request(url(path, options.query), { ...contentOf(options), signal, cache: "no-store" });
  let response, refusal;
  try {
    heard();
    response = await askingForWay(fetch(message));
    if (response.ok) return await read(response, heard);
    refusal = (await response.json().catch(() => null))?.error;
  } catch (error) {
    if (silence.signal.aborted) throw new Trouble(TIMED_OUT);
    if (error instanceof SyntaxError) throw new Trouble("Something else, such as a proxy, answered for the server.");
    throw new Trouble("The server is not answering: the connection failed.");
  } finally {
    clearTimeout(timer);
  }
  throw failure(response.status, refusal, options);
}

function contentOf({ method, body, owner, token: bearer = token() }) {
  const headers = { "Content-Type": "application/json" };
  if (bearer) headers.Authorization = `Bearer ${bearer}`;
  if (typeof owner === "string") headers["X-AgentKit-Owner"] = encodeURIComponent(owner) || '""';
  return { method, headers, body: typeof body === "string" ? body : JSON.stringify(body) };
}

function failure(status, refusal, options) {
  const said = refusal?.message;
  if (status === 503 && said) return new Trouble(said.replace(" Send the same request again.", ""));
  if (status >= 502 && !said) return new Trouble(`The server is not answering: its proxy replied ${status}.`);
  if (status >= 500 || status === 408 || (status === 429 && isReading(options))) {
    return new Trouble(`The server replied ${status}. ${said ?? ""}`.trim());
  }
  return Object.assign(new Error(said ?? `The server replied ${status}.`), { code: refusal?.code, status });
}
