// Chat messages. A handler may have stored anything, so no field is trusted to have its type.

import { parse } from "./api.js";
import { clipped, el, json } from "./dom.js";

const LONG_ANSWER = 200_000; // characters: an answer that was just read as it streamed should not fold up

export const isMessage = (value) => typeof value?.role === "string";

export function textOf(content) {
  if (Array.isArray(content)) return content.map((part) => textOf(part?.text ?? part)).join("");
  return typeof content === "string" ? content : content == null ? "" : JSON.stringify(content);
}

export function messageNode({ role, content, name, tool_calls }) {
  const text = textOf(content);
  if (role === "tool") return el("div.message", {}, toolNode("Result", name, text));
  const calls = Array.isArray(tool_calls) ? tool_calls.map((call) => call?.function ?? call) : [];
  return el(
    role === "assistant" ? "div.message.assistant" : "div.message.user",
    {},
    text && clipped(el("p"), text, LONG_ANSWER),
    calls.map((call) => toolNode("Call", call?.name, textOf(call?.arguments))),
  );
}

function toolNode(kind, name, text) {
  const summary = [el("span.kind", {}, kind), el("code", {}, textOf(name)), el("span.preview", {}, text.slice(0, 200))];
  const node = el("details.tool", {}, el("summary", {}, summary));
  node.addEventListener("toggle", () => node.append(inFull(text)), { once: true });
  return node;
}

function inFull(text) {
  try {
    return json(parse(text));
  } catch {
    return clipped(el("pre", { tabIndex: 0 }), text);
  }
}
