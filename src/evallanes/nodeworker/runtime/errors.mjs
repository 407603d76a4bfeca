// Converts a thrown value to the worker protocol's error response.

import { fileURLToPath } from "node:url";
import { inspect } from "node:util";

const FRAME = /^\s+at (?:async )?(?:(.*?) \()?((?:file:\/\/)?\/.*?):(\d+):\d+\)?(?: \{)?$/gm;
// A syntax error's stack starts with its location, and has no frame in the user's code.
const SYNTAX_ERROR_LOCATION = /^()((?:file:\/\/)?\/.*):(\d+)\n/g;
const MAX_CAUSE_COUNT = 5;
const MAX_CHAIN_LENGTH = 20;
const MAX_MESSAGE_LENGTH = 5000;

// With the default of 10, an SDK's frames displace the user's.
Error.stackTraceLimit = 50;

/** Return the response fields for `error`. Every field is private. */
export function describeError(error) {
  if (!(error instanceof Error)) {
    const exceptions = [{ types: ["Error"], message: "", frames: [] }];
    return { error: `Error: ${inspect(error)} was thrown`, exceptions };
  }
  const frames = listFrames(error).filter(({ file }) => !file.includes("/node_modules/"));
  const [type] = listTypes(error);
  let message = `${type}: ${error.message}`;
  // fetch reports every network failure as "fetch failed", with the reason in `cause`.
  for (let cause = error.cause, count = 0; cause && count < MAX_CAUSE_COUNT; cause = cause.cause, count++) {
    message += `, caused by ${cause instanceof Error ? cause : inspect(cause)}`;
  }
  // The harness reads tracebacks in Python's layout.
  const lines = frames.toReversed().map((frame) => `  File "${frame.file}", line ${frame.line}, in ${frame.function}`);
  return {
    error: [...lines, message].join("\n"),
    exceptions: listChain(error).map((item) => ({
      types: listTypes(item),
      message: String(item.message).slice(0, MAX_MESSAGE_LENGTH),
      frames: listFrames(item)
        .map(({ file, line }) => [file, line])
        .toReversed(),
    })),
  };
}

/** Return the frames of `error` that are not the worker's, innermost first. */
function listFrames(error) {
  const stack = String(error.stack);
  // The message precedes the frames, and may contain text that looks like one.
  const frameText = stack.replace(error.message, "");
  return [...stack.matchAll(SYNTAX_ERROR_LOCATION), ...frameText.matchAll(FRAME)]
    .map(([, name, file, line]) => ({
      file: file.startsWith("file:") ? fileURLToPath(file) : file,
      line: Number(line),
      function: name || "<module>",
    }))
    .filter(({ file }) => !file.startsWith(import.meta.dirname));
}

/** Return the names of the class of `error` and of its base classes. `error.name` is writable, so it is not used. */
function listTypes(error) {
  const names = [];
  for (let prototype = Object.getPrototypeOf(error); prototype instanceof Error; ) {
    names.push(String(prototype.constructor?.name));
    prototype = Object.getPrototypeOf(prototype);
  }
  return [...names.filter(Boolean), "Error"];
}

/** Return `error`, followed by its causes and the errors of an AggregateError, breadth first. */
function listChain(error) {
  const chain = new Set([error]);
  for (const item of chain) {
    for (const related of [...(Array.isArray(item.errors) ? item.errors : []), item.cause]) {
      if (related instanceof Error && chain.size < MAX_CHAIN_LENGTH) chain.add(related);
    }
  }
  return [...chain];
}
