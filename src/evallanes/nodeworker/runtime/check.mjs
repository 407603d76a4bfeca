// The jobs of the `javascript` check.

import { Worker } from "node:worker_threads";
import { loadFunction } from "./functions.mjs";
import { parseParameters } from "./parameters.mjs";

const EXPRESSION_PREFIX = "expression:";
const PARAMETERS = [
  "answer",
  "raw_answer",
  "output",
  "prompt",
  "messages",
  "context",
  "row",
  "tool_calls",
  "events",
  "state",
  "options",
  "trial",
];
const MAX_CACHED_CHECKS = 1000;
const AsyncFunction = (async () => {}).constructor;
const checks = new Map();

// A check in an endless loop never reads the end of its input, so a thread notices that the harness has died.
const WATCHDOG = `setInterval(() => process.ppid === ${process.ppid} || process.kill(0, "SIGKILL"), 500)`;
new Worker(WATCHDOG, { eval: true }).unref();

function compileExpression(source) {
  const names = PARAMETERS.filter((name) => new RegExp(`\\b${name}\\b`).test(source));
  const compile = (body) => new AsyncFunction(...names, `"use strict"; ${body}`);
  try {
    return { fn: compile(`return (${source.trim().replace(/;$/, "")}\n)`), names };
  } catch (error) {
    if (!/\breturn\b/.test(source)) throw error;
    return { fn: compile(`{${source}\n}`), names };
  }
}

async function importCheck(target, directory) {
  const check = await loadFunction(target, directory);
  // A destructuring pattern receives `trial`, which has every other argument.
  const names = parseParameters(check.fn).map(({ name, hasDefault }) => {
    if (name === null || PARAMETERS.includes(name)) return name ?? "trial";
    if (!hasDefault) throw new TypeError(`${target} has the unknown parameter '${name}'`);
  });
  return { ...check, names };
}

async function getCheck(target, directory) {
  const key = `${directory}\0${target}`;
  if (!checks.has(key)) {
    if (checks.size >= MAX_CACHED_CHECKS) checks.clear(); // A templated expression differs for each row.
    const isExpression = target.startsWith(EXPRESSION_PREFIX);
    checks.set(
      key,
      isExpression ? compileExpression(target.slice(EXPRESSION_PREFIX.length)) : await importCheck(target, directory),
    );
  }
  return checks.get(key);
}

async function runCheck({ target, directory, trial }) {
  const { fn, owner, names } = await getCheck(target, directory);
  for (const name of [...PARAMETERS, "seconds", "cost_usd"].filter((name) => !(name in trial))) {
    if (name === "options") continue; // The parameter's default applies.
    // Otherwise `undefined` could pass a negative condition.
    Object.defineProperty(trial, name, {
      get() {
        throw new ReferenceError(`${name} is unavailable, because it was not stored or logged`);
      },
    });
  }
  try {
    const returned = await fn.apply(
      owner,
      names.map((name) => (name === "trial" ? trial : trial[name])),
    );
    const text = JSON.stringify(returned, describeInvalidValue);
    return text === undefined ? { returned: "undefined", is_undefined: true } : { returned: JSON.parse(text) };
  } catch (error) {
    if (error?.name !== "AssertionError") throw error;
    return { assertion: String(error.message) };
  }
}

/** JSON would turn NaN into null, and `{ pass: undefined, score: 1 }` into a pass. */
function describeInvalidValue(key, value) {
  const isInvalid = typeof value === "number" ? !Number.isFinite(value) : value === undefined && key === "pass";
  return isInvalid ? String(value) : value;
}

export const jobs = {
  "check:load": async ({ target, directory, lists_parameters: listsParameters }) =>
    (await getCheck(target, directory))[listsParameters ? "names" : "path"],
  "check:run": runCheck,
};
