// Reads a function's parameter names from its source text. JavaScript has no reflection for them.

// A comment, a string, a word or one other character.
const TOKEN = /\/\/.*|\/\*[^]*?\*\/|(["'`])(?:\\[^]|(?!\1)[^\\])*\1|[\p{ID_Continue}$]+|=>|\S/gu;

/**
 * Return `{ name, hasDefault }` for each parameter of `fn`.
 * `name` is null for a destructuring pattern or a rest parameter, and for each parameter of a bound function.
 */
export function parseParameters(fn) {
  const source = Function.prototype.toString.call(fn);
  if (/\{\s*\[native code\]\s*\}$/.test(source)) {
    return Array.from({ length: fn.length }, () => ({ name: null, hasDefault: false }));
  }
  const parameters = [];
  let depth = 0;
  let previous = "";
  let current = null;
  for (const [token] of source.matchAll(TOKEN)) {
    if (/^\/[/*]/.test(token)) continue;
    if (depth === 0) {
      if (token === "=>") return [{ name: previous, hasDefault: false }];
      if (token === "(") depth = 1;
      previous = token;
    } else if (")]}".includes(token)) {
      if (--depth === 0) break;
    } else if (depth === 1 && token === ",") {
      current = null;
    } else {
      if (!current) parameters.push((current = { name: "{[.".includes(token) ? null : token, hasDefault: false }));
      if (depth === 1 && token === "=") current.hasDefault = true;
      if ("([{".includes(token)) depth++;
    }
  }
  return parameters;
}
