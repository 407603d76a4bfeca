// Loads runs and transcripts on demand, and searches them. A page at a file: URL can load data only as scripts.
"use strict";

const filePromises = new Map();
const fileContents = new Map();

/** Called by each data file. */
function receiveFile(name, content) {
  fileContents.set(name, content);
}

function loadFile(name) {
  if (!filePromises.has(name)) {
    const { promise, resolve, reject } = Promise.withResolvers();
    const script = createElement("script", { src: `${name}.js` });
    script.onload = () => resolve(fileContents.get(name));
    script.onerror = () => reject(new Error("A later `evallanes show --web` replaced these files. Reload the page."));
    document.head.append(script);
    filePromises.set(name, promise);
  }
  return filePromises.get(name);
}

/** Sets `run.trials`, in the order of the list, and `run.trialsById`. */
async function loadRun(run) {
  const rows = await loadFile(run.file);
  if (run.trials) return run;
  run.trialsById = new Map();
  run.trials = rows.map(([id, suite, scenario, row, candidate, fault, repeat, label, tags, reason, chunk, offset]) => {
    const trial = { run, id, suite, scenario, row, candidate, fault, repeat, label, tags, reason, chunk, offset };
    run.trialsById.set(id, trial);
    return trial;
  });
  return run;
}

const getChunkName = (trial) => `${trial.run.file}-${trial.chunk}`;
const loadChunk = (trial) => loadFile(getChunkName(trial));
/** Returns the trial's `result` and its transcript as `json`, or undefined until `loadChunk` has finished. */
const getRecord = (trial) => fileContents.get(getChunkName(trial))?.[trial.offset];

/** Returns the transcript, or null if none was stored. Fields that an earlier release did not store are empty. */
function parseTranscript(trial) {
  const { json } = getRecord(trial);
  if (!json) return null;
  // An id in a tool's arguments may be too large for a double.
  const keepLargeInteger = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
  const stored = JSON.parse(json, /[:,[]-?\d{16}/.test(json) ? keepLargeInteger : undefined);
  const defaults = {
    comparisons: [],
    judgements: [],
    system_prompts: [],
    model_calls: [],
    http_calls: [],
    first_messages: [],
  };
  return { ...defaults, ...stored, hasCallRecords: "model_calls" in stored };
}

const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** Returns the lines that search reads: everything that the trial's page shows as content. */
function buildSearchText(trial) {
  const transcript = parseTranscript(trial);
  const texts = [];
  const addText = (text) => {
    // A tool's result is often JSON with escaped non-ASCII characters, which the page shows decoded.
    if (text) texts.push(text.includes("\\u") ? (formatJson(text) ?? text) : text);
  };
  if (transcript) {
    for (const event of transcript.events) {
      addText(event.text);
      if (!["prompt", "run_started", "run_ended", "tool_result"].includes(event.kind)) addText(event.name);
      if (event.kind !== "tool_result")
        Object.entries(event.arguments ?? {})
          .flat()
          .map(formatValue)
          .forEach(addText);
    }
    [
      transcript.answer,
      transcript.error,
      ...transcript.comparisons.flatMap((comparison) => [comparison?.expected, comparison?.got]),
      ...transcript.judgements.map((judgement) => judgement.reason),
      ...transcript.system_prompts,
      ...(transcript.context ?? []),
      ...(transcript.unread_context ?? []),
      ...transcript.model_calls.map((call) => call.text),
      ...transcript.http_calls.map((call) => `${call.method} ${call.url}`),
    ].forEach(addText);
  }
  return [...new Set([...texts, ...getRecord(trial).result.reasons, trial.id, ...trial.tags])].join("\n");
}

/** Returns a pattern for each word and each quoted phrase of `query`. */
function parseQuery(query) {
  const terms = [...query.matchAll(/"([^"]+)"(?=\s|$)|\S+/g)].map((match) => (match[1] ?? match[0]).trim());
  const escapeTerm = (term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  return terms.filter(Boolean).map((term) => new RegExp(escapeTerm(term), "i"));
}

/** Yields the matches among `trials` and the number of trials read, after each chunk. */
async function* searchTrials(trials, patterns) {
  const chunks = [...Map.groupBy(trials, (trial) => trial.chunk).values()];
  const matches = [];
  let readCount = 0;
  for (const [index, chunkTrials] of chunks.entries()) {
    if (chunks[index + 1]) loadChunk(chunks[index + 1][0]).catch(() => {}); // Reported when it is awaited.
    await loadChunk(chunkTrials[0]);
    for (const trial of chunkTrials) {
      trial.searchText ??= buildSearchText(trial);
      if (patterns.every((pattern) => pattern.test(trial.searchText))) matches.push(trial);
    }
    readCount += chunkTrials.length;
    yield { matches, readCount };
  }
}

/** Returns the other trials of the same case in all runs, which must be loaded. */
function listCounterparts(trial) {
  const isSameCase = (other) =>
    other !== trial && other.scenario === trial.scenario && other.row === trial.row && other.suite === trial.suite;
  return manifest.runs.flatMap((run) => run.trials?.filter(isSameCase) ?? []);
}
