// The only way that anything gets onto the page. A string is always text, never markup.

export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  if (classes.length) node.classList.add(...classes);
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

export function button(label, onclick, kind = "") {
  return el(`button${kind}`, { type: "button", onclick }, label);
}

export function badge(status) {
  return el("span", { className: `badge ${status}` }, status);
}

export function notice(title, ...text) {
  return el("div.notice", {}, el("h2", {}, title), el("p", {}, ...text));
}

export function problem(error) {
  return el("p.problem", { role: "alert" }, error.code && el("code", {}, error.code), " ", error.message);
}

/** Fills a block with text. Of a long one it shows the start, with buttons to see, copy and save all of it. */
export function clipped(block, text, limit = 20_000, buttons = keepers(() => text)) {
  if (text.length <= limit) {
    fill(block, text);
    return block;
  }
  const tools = el("span.rest", {}, buttons);
  const showAll = button(`Show all ${text.length.toLocaleString()} characters`, () => {
    showAll.remove();
    fill(block, pieces(text), tools);
    block.focus({ preventScroll: true });
  });
  tools.prepend(showAll);
  fill(block, text.slice(0, endOfPiece(text, 0, limit)), "…", tools);
  return block;
}

/** Laying out megabytes takes many seconds, so each piece is a box that is laid out only when it is in sight. */
function pieces(text) {
  const nodes = [];
  for (let start = 0, end; start < text.length; start = end) {
    end = endOfPiece(text, start, 10_000);
    nodes.push(el("span.piece", {}, text.slice(start, end)));
  }
  return nodes;
}

/** After a line or a word if one ends nearby, and never inside a surrogate pair. */
function endOfPiece(text, start, size) {
  const piece = text.slice(start, start + size);
  if (start + size >= text.length) return text.length;
  const gap = ["\n", " "].map((each) => piece.lastIndexOf(each)).find((index) => index > size / 2);
  return start + (gap ? gap + 1 : size - /[\ud800-\udbff]/.test(piece.at(-1)));
}

/** Buttons that copy and download what `text()` returns. */
export function keepers(text, fileName = "value.txt") {
  const download = () => {
    const href = URL.createObjectURL(new Blob([text()], { type: "application/octet-stream" }));
    el("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return [copier("Copy", text), button("Download", download)];
}

export function copier(label, text) {
  const node = button(label, async () => {
    await copy(text());
    node.style.minWidth = `${node.offsetWidth}px`;
    fill(node, "Copied");
    setTimeout(() => fill(node, label), 1200);
  });
  return node;
}

/** A page served over plain HTTP has no `navigator.clipboard`, but may still fill in a copy that it starts itself. */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  const supply = (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", text);
  };
  document.addEventListener("copy", supply, { once: true });
  document.execCommand("copy");
}

export function json(value) {
  return clipped(el("pre", { tabIndex: 0 }), JSON.stringify(value, null, 2) ?? "");
}

export function duration(milliseconds) {
  if (milliseconds < 999.5) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (milliseconds < 60_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(milliseconds / 1000) % 60} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

export function time(stamp) {
  const date = new Date(stamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return el("time", { dateTime: stamp, title: stamp }, isToday ? date.toLocaleTimeString() : date.toLocaleString());
}

/** Returns a function that has `draw` called once before the next frame, however often it is itself called. */
export function eachFrame(draw) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}

/** Makes these the parent's children, and moves as few as it can, so that focus and selection survive. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Leaves out empty parameters, but for `owner`, since the empty owner is one like any other. */
export function link(page, parameters = {}) {
  const given = Object.entries(parameters).filter(([name, value]) => value || (name === "owner" && value === ""));
  const query = new URLSearchParams(given).toString();
  return `#/${page}${query && `?${query}`}`;
}
