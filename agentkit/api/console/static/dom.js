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

/** Fills a block with text. Laying out megabytes takes seconds, so the rest waits for a click. */
export function clipped(block, text, limit = 20_000) {
  fill(block, text.slice(0, limit));
  if (text.length > limit) {
    block.append(
      "\n",
      button(`Show all ${text.length.toLocaleString()} characters`, () => fill(block, text)),
    );
  }
  return block;
}

export function json(value) {
  return clipped(el("pre", { tabIndex: 0 }), JSON.stringify(value, null, 2) ?? "");
}

export function duration(milliseconds) {
  if (milliseconds < 999.5) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (milliseconds < 60_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(milliseconds / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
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

export function link(page, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${page}${query && `?${query}`}`;
}
