// Turns that the server has yet to accept. They belong to the tab, so they outlast another page and a reload.

import { submit } from "./api.js";

const letters = new Set();
let last = Promise.resolve();

/** The letter's `refusal` resolves to the server's error, or to nothing once it is accepted. */
export function post({ id, session, input }) {
  const letter = { id, session, input };
  // In a chain, so that turns typed during an outage are accepted in their order.
  letter.refusal = last = last
    .then(() => submit(id, session, input))
    .then(
      () => forget(letter),
      (error) => error,
    );
  letters.add(letter);
  save();
  return letter;
}

/** A refused letter stays until its chat has shown it. */
export function forget(letter) {
  letters.delete(letter);
  save();
}

export const lettersOf = (session) => [...letters].filter((letter) => letter.session === session);
export const settled = () => last;

function save() {
  try {
    sessionStorage.setItem("outbox", JSON.stringify([...letters]));
  } catch {
    sessionStorage.removeItem("outbox"); // past the browser's quota: they are still sent, unless the page is reloaded
  }
}

// Under the same ids, so one that did arrive is not run again.
for (const letter of JSON.parse(sessionStorage.getItem("outbox")) ?? []) post(letter);
