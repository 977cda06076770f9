// What a turn was sent: messages, answers to questions, or any other value.

import { el, json } from "./dom.js";
import { callsIn, isMessage, messageNode, textOf } from "./messages.js";

export const answersIn = (input) => [input?.resume].flat().filter((each) => typeof each?.interrupt_id === "string");

function messagesIn(input) {
  const given = input?.messages ?? input;
  if (typeof given === "string") return [{ role: "user", content: given }];
  return Array.isArray(given) && given.every(isMessage) ? given : [];
}

/** `askedAs` gives the value of a question by its id, if the page knows it. */
export function inputNodes(input, askedAs) {
  const answers = answersIn(input).map(({ interrupt_id, value }) => answerNode(value, askedAs(interrupt_id)));
  const nodes = answers.length ? answers : messagesIn(input).map(messageNode);
  return nodes.length ? nodes : [el("div.message.user", {}, json(input))];
}

/** It says what was sent. Whether the server took it shows in the rest of the turn. */
function answerNode(value, question) {
  const names = callsIn(question).map((call) => textOf(call?.name));
  const { approve, reason, arguments: edited } = typeof value === "boolean" ? { approve: value } : (value ?? {});
  if (typeof value === "string") return messageNode({ role: "user", content: value });
  if (typeof approve !== "boolean") return el("div.message.user", {}, json(value));
  const [yes, no] = question !== undefined && !names.length ? ["Yes", "No"] : ["Approve", "Reject"];
  return el(
    "div.message.user",
    {},
    el("p", {}, el("b", {}, approve ? yes : no), names.length > 0 && [" ", el("code", {}, names.join(", "))]),
    reason && el("p", {}, textOf(reason)),
    edited && json(edited),
  );
}
