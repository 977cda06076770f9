// Keeps up with what no stream tells of, by reading it again.

import { pause, request } from "./api.js";

export class Refresher {
  #isDue = false;
  #wake = () => {};

  /** Calls `refresh` at once, and then at intervals until `signal` is aborted. */
  async run(refresh, milliseconds, signal) {
    for (;;) {
      this.#isDue = false;
      await refresh();
      if (this.#isDue) await pause(100, signal);
      else await Promise.race([pause(milliseconds), new Promise((resolve) => (this.#wake = resolve))]);
      signal.throwIfAborted();
    }
  }

  /** A read that is under way may be out of date already, so another follows it. */
  soon() {
    this.#isDue = true;
    this.#wake();
  }
}

/** Reads the listing `api/NAME` until it has `count` entries, or its end. */
export async function readListing(name, count, { query, ...options }) {
  const entries = [];
  let cursor = null;
  do {
    const limit = Math.min(count - entries.length, 1000);
    const page = await request(`api/${name}`, { ...options, query: { ...query, limit, cursor } });
    entries.push(...page[name]);
    cursor = page.next_cursor;
  } while (cursor && entries.length < count);
  return { entries, hasMore: cursor !== null };
}

/** For the `catch` of a read whose subject may have been deleted. */
export function unlessGone(error) {
  if (error.status !== 404) throw error;
  return null;
}
