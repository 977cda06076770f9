// Chat messages. A handler may have stored anything, so no field is trusted to have its type.

import { parse } from "./api.js";
import { arrange, clipped, el, fill, json } from "./dom.js";
import { Markdown } from "./markdown.js";

// In characters. Laying out more of an answer than its start and its end would stall the tab.
const START_SHOWN = 60_000;
const END_SHOWN = 2000;

export const isMessage = (value) => typeof value?.role === "string";

export function textOf(content) {
  if (Array.isArray(content)) return content.map(textOfPart).join("");
  return typeof content === "string" ? content : content == null ? "" : JSON.stringify(content);
}

function textOfPart(part) {
  const kind = /image|file|audio/.exec(textOf(part?.type))?.[0];
  return kind ? ` [${kind}] ` : textOf(part?.text ?? part?.refusal ?? part);
}

export function callsIn(value) {
  return Array.isArray(value?.tool_calls) ? value.tool_calls.map((call) => call?.function ?? call) : [];
}

export function messageNode(message) {
  const text = textOf(message.content);
  if (message.role === "tool") return foldedRow("Result", message.name, text);
  if (["system", "developer"].includes(message.role)) return foldedRow("Instructions", message.role, text);
  if (message.role !== "assistant") return el("div.message.user", {}, clipped(el("p"), text));
  const words = new Words();
  words.show(text);
  return el("div.said", {}, words.node, callNodes(message));
}

export const callNodes = (message) => callsIn(message).map((call) => foldedRow("Call", call?.name, call?.arguments));

/** JSON for a person to approve. Characters that hide text or reorder it are written as escapes. */
export function plainJson(value) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = JSON.stringify(value, null, 2) ?? "";
  return text.replace(/(?!\p{Join_Control})\p{Cf}/gu, (character) => character.split("").map(escaped).join(""));
}

export const toApprove = (value) => clipped(el("pre", { tabIndex: 0 }), plainJson(value));

/** One line, which opens to show the whole value. */
export function foldedRow(kind, name, value) {
  const text = textOf(value);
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

/** A row for a text that may still grow. It lays the text out only while it is open. */
export class FoldedText {
  #text = "";
  #preview = el("span.preview");
  #body = el("pre", { tabIndex: 0 });

  constructor(kind) {
    this.node = el("details.tool", {}, el("summary", {}, el("span.kind", {}, kind), this.#preview), this.#body);
    this.node.ontoggle = () => this.#draw();
  }

  show(text, preview = text.slice(0, 200)) {
    if (text === this.#text) return;
    this.#text = text;
    fill(this.#preview, preview);
    this.#draw();
  }

  #draw() {
    if (this.node.open) clipped(this.#body, this.#text);
    else fill(this.#body);
  }
}

/** What an assistant says, as Markdown. */
export class Words {
  node = el("div.said");
  #start = new Markdown(el("div.message.assistant"));
  #whole = new FoldedText("Whole answer");
  #end = el("p.ending");

  show(text) {
    const isLong = text.length > START_SHOWN + END_SHOWN;
    this.#start.show(isLong ? text.slice(0, START_SHOWN) : text);
    if (isLong) {
      this.#whole.show(text, `${text.length.toLocaleString()} characters. Only its start and its end are shown here.`);
      fill(this.#end, "…", text.slice(-END_SHOWN));
    }
    arrange(this.node, isLong ? [this.#start.node, this.#whole.node, this.#end] : text ? [this.#start.node] : []);
  }
}
