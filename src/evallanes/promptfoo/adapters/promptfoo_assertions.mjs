// Runs promptfoo's JavaScript assertions and transforms as evallanes checks. Written by `evallanes import promptfoo`.
//
// Options:
//   code            the body of a function of `output`, `context` and `process`
//   file, function  or a module, relative to this file, and its export
//   values          the text for each @@name@@ in `code`, inserted by `fill` and `literal`
//   threshold       the minimum for a numeric result; without it, any positive number passes
//   negate          invert the verdict, unless the code throws
//   config, test    members of `context`

import { createRequire } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const RESPONSE_KEYS = ["metadata", "tokenUsage", "cost", "raw", "logProbs", "finishReason", "guardrails", "sessionId"];
const processShim = new Proxy(process, {
  get: (target, key) => (key === "mainModule" ? { require: createRequire(import.meta.url) } : target[key]),
});

export async function runAssertion(trial) {
  const { threshold, negate = false } = trial.options;
  const call = await prepareCall(trial);
  let result;
  try {
    result = await call();
  } catch (error) {
    if (error instanceof UnavailableError) throw error;
    return { pass: false, reason: `The assertion threw ${error}` };
  }
  if (typeof result === "boolean") return result !== negate;
  if (Number.isFinite(result)) {
    result = { pass: threshold === undefined ? result > 0 : result >= threshold, score: result, reason: "" };
  }
  if (typeof result?.pass !== "boolean" || !Number.isFinite(result.score) || typeof result.reason !== "string") {
    return { pass: false, reason: "The assertion must return a boolean, a number or {pass, score, reason}." };
  }
  return { pass: result.pass !== negate, score: Math.min(Math.max(result.score, 0), 1), reason: result.reason };
}

export async function runTransform(trial) {
  return (await prepareCall(trial, (prompt) => ({ label: prompt })))();
}

/** A grader error. `undefined` in place of the missing value could pass an assertion. */
class UnavailableError extends Error {}

/** Return a function that calls the user's code with `output` and `context`. */
async function prepareCall(trial, formatPrompt = String) {
  const { options } = trial;
  // promptfoo_provider.mjs or .py sets the computed variables and prompt, and the response's members that assertions read.
  const { vars = trial.row, prompt = trial.prompt, ...members } = trial.events.findLast(({ kind }) => kind === "message")?.arguments ?? {};
  const response = Object.fromEntries(Object.entries(members).filter(([, value]) => value !== null));
  const fn = options.file ? await importFunction(options) : compileFunction(options);
  const missingNames = [];
  const guardMembers = (object, names, knownMembers = members) =>
    new Proxy(object, { get: (target, key) => (names.includes(key) && !(key in knownMembers) ? void missingNames.push(key) : target[key]) });
  const output = getOutput(trial);
  const context = {
    prompt: formatPrompt(prompt),
    vars,
    config: options.config,
    test: guardMembers({ vars, ...options.test }, ["assert", "options", ...(options.test ? [] : ["metadata"])], {}),
    providerResponse: guardMembers({ output, ...response }, RESPONSE_KEYS),
    metadata: response.metadata,
  };
  return async () => {
    const call = async () => fn(output, guardMembers(context, ["metadata", "provider", "logProbs", "trace"]));
    return call().finally(() => {
      if (missingNames.length) throw new UnavailableError(`promptfoo's ${missingNames[0]} is not available`);
    });
  };
}

/** Return promptfoo's `output`: the provider's text, its data, or its tool calls in OpenAI's format. */
function getOutput({ answer, output, events, tool_calls: toolCalls }) {
  if (!answer && toolCalls.length) {
    return toolCalls.map(({ name, arguments: values }) => ({
      type: "function",
      function: { name, arguments: JSON.stringify(values) },
    }));
  }
  return events.findLast(({ kind }) => kind === "message")?.name === "data" ? output : answer;
}

async function importFunction({ file, function: name }) {
  const namespace = await import(pathToFileURL(resolve(import.meta.dirname, file)));
  for (const owner of [namespace, namespace.default]) {
    if (typeof owner?.[name ?? "default"] === "function") return owner[name ?? "default"].bind(owner);
  }
  if (typeof namespace.default === "function") return namespace.default;
  throw new TypeError(`${file} exports no function named '${name ?? "default"}'`);
}

function compileFunction({ code, values }) {
  const fill = (text) =>
    text instanceof RegExp
      ? new RegExp(fill(text.source), text.flags)
      : text.replace(/@@(\w+)@@/g, (placeholder, name) => values[name] ?? placeholder);
  const helpers = values ? { fill, literal: (name) => JSON.parse(values[name]) } : {};
  // The code is compiled in the call, because a syntax error fails the assertion.
  return (output, context) =>
    new Function("output", "context", "process", ...Object.keys(helpers), code)(
      output,
      context,
      processShim,
      ...Object.values(helpers),
    );
}
