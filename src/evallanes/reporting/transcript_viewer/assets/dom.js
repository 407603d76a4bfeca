// DOM and formatting helpers. writer.py concatenates the scripts, because a page at a file: URL cannot load modules.
// Text enters the page only as text nodes.
"use strict";

const CONTROL_CHARACTERS = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const MAX_FORMATTED_JSON_LENGTH = 500_000;
const MAX_JSON_INDENT_DEPTH = 20;
const integerFormat = new Intl.NumberFormat("en");

const getElement = (id) => document.getElementById(id);

/** `selector` is "tag.class.class". A plain object among `contents` holds attributes; falsy contents are skipped. */
function createElement(selector, ...contents) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  if (classNames.length) element.className = classNames.join(" ");
  for (const content of contents.flat(Infinity).filter(Boolean)) {
    if (content instanceof Node) element.append(content);
    else if (typeof content === "string") element.append(escapeControlCharacters(content));
    else for (const [name, value] of Object.entries(content)) element.setAttribute(name, value);
  }
  return element;
}

function createButton(selector, onClick, ...contents) {
  const button = createElement(selector, { type: "button" }, contents);
  button.addEventListener("click", onClick);
  return button;
}

const createBadge = (label) => createElement(`b.${label}`, label);

/** Makes visible the characters that would otherwise hide or reorder text. */
function escapeControlCharacters(text) {
  return text.replace(CONTROL_CHARACTERS, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

const formatInteger = (value) => integerFormat.format(value);
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatUsd(usd) {
  if (usd === null) return "unknown";
  if (!usd || usd >= 1) return `$${usd.toFixed(2)}`;
  return usd < 1e-6 ? "<$0.000001" : `$${usd.toFixed(usd >= 0.001 ? 4 : 6).replace(/(\.\d\d\d*?)0+$/, "$1")}`;
}

function formatDuration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  const rounded = Math.round(seconds);
  return seconds < 60 ? `${seconds.toFixed(2)} s` : `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
}

/** Returns `text` indented if it is a JSON object or array, else null. Numbers and key order are unchanged. */
function formatJson(text) {
  if (text.length > MAX_FORMATTED_JSON_LENGTH || !/^\s*[{[]/.test(text)) return null;
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const breakLine = () => `\n${"  ".repeat(Math.min(depth, MAX_JSON_INDENT_DEPTH))}`;
  const formatToken = (token) => {
    if (token === "{" || token === "[") return (depth++, token + breakLine());
    if (token === "}" || token === "]") return (depth--, breakLine() + token);
    if (token === ",") return token + breakLine();
    if (token === ":") return ": ";
    return token.startsWith('"') ? JSON.stringify(JSON.parse(token)) : token;
  };
  return text.match(JSON_TOKEN).map(formatToken).join("");
}

/** Wraps each match of the global `pattern` under `root` in <mark>, and opens the sections that contain one. */
function markMatches(root, pattern) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  for (const node of nodes.filter((candidate) => !candidate.parentElement.closest("button, select, .label, .call"))) {
    for (const match of [...node.data.matchAll(pattern)].slice(0, 200).reverse()) {
      const matchedNode = node.splitText(match.index);
      matchedNode.splitText(match[0].length);
      const mark = createElement("mark");
      matchedNode.replaceWith(mark);
      mark.append(matchedNode);
      mark.closest("details")?.setAttribute("open", "");
    }
  }
}
