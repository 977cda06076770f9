// Markdown as DOM nodes. The content security policy lets no string be parsed as HTML, so the nodes are built from the
// parser's tokens, and then sanitized where they are.

import { arrange, el, fill } from "./dom.js";
import MarkdownIt from "./vendor/markdown-it.esm.min.mjs";
import DOMPurify from "./vendor/purify.es.mjs";

const FOLLOWED = /^(?:https?|mailto):/i;
// Past these a text is shown plain. Deep nesting can crash the tab, and a few lines can make a table of 65,000 cells.
const DEEPEST = 50;
const MOST_TOKENS = 50_000;

const parser = new MarkdownIt({ html: false, linkify: true });
parser.validateLink = (address) => FOLLOWED.test(address); // or a line such as `[^1]: Source` would vanish
parser.linkify.set({ fuzzyLink: false }); // or a file's name, such as README.md, would become a link

const TAGS = "div p br hr h1 h2 h3 h4 h5 h6 blockquote pre code em strong s a ul ol li table thead tbody tr th td";
DOMPurify.setConfig({
  IN_PLACE: true,
  TRUSTED_TYPES_POLICY: null, // the content security policy allows none
  ALLOWED_TAGS: TAGS.split(" "),
  ALLOWED_ATTR: ["class", "href", "rel", "start", "tabindex", "target", "title"],
  ADD_URI_SAFE_ATTR: ["rel", "start", "tabindex", "target"],
  ALLOWED_URI_REGEXP: FOLLOWED,
});

/** Shows a text in `node`. As the text grows, its unchanged blocks keep their nodes, and so any selection in them. */
export class Markdown {
  #text = "";
  #blocks = [];

  constructor(node) {
    this.node = node;
  }

  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    const found = {};
    const parsed = parser.parse(text, found);
    if (!isTame(parsed)) {
      this.#blocks = [];
      return fill(this.node, el("p", {}, text));
    }
    const references = JSON.stringify(found.references); // a later line can make a link of earlier text
    const fresh = el("div");
    this.#blocks = blocksOf(parsed).map((tokens, index) => {
      const key = references + tokens.map((each) => [each.type, each.tag, each.hidden, each.attrs, each.content]);
      return this.#blocks[index]?.key === key ? this.#blocks[index] : { key, node: build(tokens, fresh).lastChild };
    });
    DOMPurify.sanitize(fresh);
    const kept = this.#blocks.map(({ node }) => node).filter((node) => node.parentNode);
    arrange(this.node, kept);
  }
}

function isTame(tokens) {
  return tokens.length <= MOST_TOKENS && tokens.every((each) => each.level < DEEPEST && isTame(each.children ?? []));
}

function blocksOf(tokens) {
  const blocks = [];
  for (const token of tokens) {
    if (token.level === 0 && token.nesting >= 0) blocks.push([]);
    blocks.at(-1).push(token);
  }
  return blocks;
}

function build(tokens, root) {
  const open = [root];
  for (const token of tokens) {
    if (token.hidden) continue; // the paragraphs of a tight list
    if (token.nesting < 0) open.pop();
    else if (token.type === "inline") build(token.children, open.at(-1));
    else {
      const node = token.nesting ? container(token) : leaf(token, open.at(-1));
      open.at(-1).append(node);
      if (token.nesting) open.push(node);
    }
  }
  return root;
}

function container(token) {
  if (token.tag === "a") return outwardLink(token.attrGet("href"), token.attrGet("title"));
  const node = el(token.tag);
  if (token.attrGet("start") !== null) node.start = token.attrGet("start");
  if (node.start > 99) node.className = "long-numbers";
  // A column's alignment comes as a style attribute, which the policy forbids.
  if (token.attrGet("style")) node.className = token.attrGet("style").replace("text-align:", "to-");
  return node;
}

function leaf(token, parent) {
  switch (token.type) {
    case "fence":
    case "code_block":
      return el("pre", { tabIndex: 0 }, el("code", {}, token.content));
    case "code_inline":
      return el("code", {}, token.content);
    case "softbreak":
    case "hardbreak":
      return el("br");
    case "hr":
      return el("hr");
    case "image": {
      // Loading it would tell its host whatever a model was led to put in the address.
      const description = build(token.children ?? [], el("div")).textContent;
      const label = description ? `Image: ${description}` : "Image";
      return parent.closest("a") ? label : outwardLink(token.attrGet("src"), token.attrGet("title"), label);
    }
    default:
      return token.content;
  }
}

function outwardLink(href, title, text) {
  return el("a", { href, target: "_blank", rel: "noopener noreferrer", ...(title && { title }) }, text);
}
