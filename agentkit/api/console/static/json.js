// Reads JSON so that `JSON.stringify` gives it back as it was stored.

// Either may also match inside a string, but there the first costs only time, and the second would be invalid JSON.
const ODD_NUMBER = /(?:^|[:,[])\s*(?:-0|-?\d{16,}|-?\d+[.eE][-+\deE]+)\s*(?:[,\]}]|$)/;
const NUMERIC_KEY = /([{,]\s*")((?:\d|\\u003\d)+"\s*:)/g;
const MARK = `key${Math.random()}:`;

/** Keeps the order of keys and, where the browser can, the digits of a number that JavaScript would write otherwise. */
export function parse(text) {
  const marked = text.replace(NUMERIC_KEY, `$1${MARK}$2`);
  if (marked.length === text.length && !ODD_NUMBER.test(text)) return JSON.parse(text);
  return JSON.parse(marked, (_, value, context) => {
    if (typeof value === "number" && context && `${value}` !== context.source) return JSON.rawJSON(context.source);
    const isObject = value && typeof value === "object" && !Array.isArray(value);
    return isObject && Object.keys(value).some((key) => key.startsWith(MARK)) ? inOrder(value) : value;
  });
}

/** An object lists its numeric keys first, and sorted. Only a proxy can list them in another order. */
function inOrder(marked) {
  const entries = Object.entries(marked).map(([key, value]) => [key.replace(MARK, ""), value]);
  const ownKeys = (object) => {
    const stored = entries.map(([key]) => key).filter((key) => Object.hasOwn(object, key));
    return [...new Set([...stored, ...Reflect.ownKeys(object)])];
  };
  return new Proxy(Object.fromEntries(entries), { ownKeys });
}
