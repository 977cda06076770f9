// Follows server-sent events. `EventSource` would not do, since it cannot send a token.

import { patiently } from "./requests.js";
import { makeWay, pause, untilVisible } from "./tabs.js";

const SILENCE = 20_000; // the server sends a keep-alive every 15 seconds
const FRAME = /^id: ([^\n]+)\nevent: ([^\n]*)\ndata: ([^\n]*)$/;

/**
 * Hands over each batch of `{id, type, text}`, and resumes a stream that is cut or was let go.
 *
 * It takes the options of `request`, and `after`. It ends when `isLast` holds for an event, or `signal` is aborted.
 */
export async function stream(path, { after, isLast = () => false, ...options }, onEvents) {
  for (await untilVisible(options.signal); ; await pause(300, options.signal)) {
    const body = await patiently(path, { ...options, query: { ...options.query, after } }, bodyOf);
    for await (const events of batches(body)) {
      options.signal?.throwIfAborted();
      await onEvents(events);
      after = events.at(-1).id;
      if (isLast(events.at(-1))) return;
    }
  }
}

function bodyOf(response) {
  if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) throw new SyntaxError();
  return response.body;
}

async function* batches(body) {
  const reader = body.getReader();
  const decoder = new TextDecoder();
  const hangUp = () => reader.cancel().catch(() => {});
  const ended = new AbortController();
  makeWay(hangUp, ended.signal);
  try {
    for (let rest = ""; ; ) {
      const watchdog = setTimeout(hangUp, SILENCE);
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      clearTimeout(watchdog);
      if (done) return;
      const frames = (rest + decoder.decode(value, { stream: true })).split("\n\n");
      rest = frames.pop();
      const matches = frames.map((frame) => FRAME.exec(frame)).filter(Boolean);
      if (matches.length) yield matches.map(([, id, type, text]) => ({ id, type, text }));
    }
  } finally {
    ended.abort();
    hangUp();
  }
}
