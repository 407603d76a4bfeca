// The jobs of the `javascript` agent.

import { setImmediate } from "node:timers/promises";
import { loadFunction } from "./functions.mjs";
import { trialToken } from "./interception.mjs";
import { parseParameters } from "./parameters.mjs";

let agent;
let reset;
let takesContext = false;
let idleResourceCount = 0;

async function loadAgent({ target, directory, reset: resetTarget, requires_context: requiresContext }) {
  agent = await loadFunction(target, directory);
  reset = resetTarget && (await loadFunction(resetTarget, directory));
  // TypeScript's optional parameters look required here, so a parameter with another name is not an error.
  const [, second] = parseParameters(agent.fn);
  takesContext = Boolean(second) && !second.hasDefault && [null, "context", "ctx"].includes(second.name);
  if (requiresContext && !takesContext) {
    throw new TypeError(`${target} needs a second parameter, context, to receive the scenario's attachments`);
  }
  idleResourceCount = await countResources();
  return { version: `Node.js ${process.versions.node}` };
}

async function runAgent({ input, context, token }) {
  context.metadata = {};
  const args = takesContext ? [input, context] : [input];
  const result = await trialToken.run(token ?? undefined, async () => convertResult(await agent.fn.apply(agent.owner, args)));
  const metadata = JSON.parse(JSON.stringify({ ...context.metadata }));
  return Object.keys(metadata).length ? { ...result, metadata } : result;
}

async function convertResult(value) {
  if (value === undefined || value === null || typeof value === "string") return { answer: value ?? null };
  if (value[Symbol.asyncIterator] || value instanceof Iterator) return { answer: await joinChunks(value) };
  return { answer: JSON.stringify(value, requirePlainData), is_data: true };
}

async function joinChunks(chunks) {
  const decoder = new TextDecoder();
  let text = "";
  for await (const chunk of chunks) {
    if (typeof chunk !== "string" && !(chunk instanceof Uint8Array)) {
      throw new TypeError(`the function's stream yielded ${getTypeName(chunk)}; it must yield text`);
    }
    text += typeof chunk === "string" ? chunk : decoder.decode(chunk, { stream: true });
  }
  return text + decoder.decode();
}

/** An SDK's result object also contains its prompt, which could satisfy a check, and a Map would become `{}`. */
function requirePlainData(key, value) {
  const typeName = getTypeName(value);
  const isInstance = typeof value === "object" && value !== null && !["Object", "Array"].includes(typeName);
  if (isInstance || (key === "" && ["function", "symbol"].includes(typeof value))) {
    throw new TypeError(
      `the function returned ${typeName}; it must return text, a stream of text or plain JSON data, ` +
        "such as result.text or result.textStream",
    );
  }
  return value;
}

function getTypeName(value) {
  return value === null || value === undefined
    ? String(value)
    : (Object.getPrototypeOf(value)?.constructor?.name ?? "Object");
}

/** Return the number of timers, sockets and child processes that keep the event loop alive. */
async function countResources() {
  await setImmediate();
  return process.getActiveResourcesInfo().length;
}

export const jobs = {
  "agent:load": loadAgent,
  "agent:run": runAgent,
  "agent:reset": async ({ token }) => void (await trialToken.run(token ?? undefined, () => reset.fn.call(reset.owner))),
  "agent:is_idle": async () => (await countResources()) <= idleResourceCount,
  "agent:cancel": () => false, // A promise cannot be cancelled.
};
