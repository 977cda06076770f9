// Turns that the server has yet to accept. They belong to the tab, so they outlast another page and a reload.

import { newId, request } from "./api.js";

const letters = new Set();
let last = Promise.resolve();

/** `input` is JSON text, and is sent as it was typed. A retry has its session, agent and input from its original. */
export function submit({ id, session, owner, agent, input, on_busy, retry_of }) {
  const given = retry_of ? { retry_of } : { session_id: session, agent: agent || undefined, on_busy };
  const fields = JSON.stringify({ id, ...given, background: true });
  const body = retry_of ? fields : `${fields.slice(0, -1)}, "input": ${input}}`;
  return request("api/invocations", { method: "POST", body, owner });
}

/** Takes what `submit` does, with or without an id. The letter's `refusal` resolves to the server's error, if any. */
export function post(fields) {
  const letter = { id: newId(), ...fields };
  // In a chain, so that turns typed during an outage are accepted in their order.
  letter.refusal = last = last
    .then(() => submit(letter))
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

export const lettersOf = (session, owner) =>
  [...letters].filter((letter) => letter.session === session && letter.owner === owner);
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
