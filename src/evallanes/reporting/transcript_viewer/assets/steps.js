// Converts a transcript to the steps of a conversation, and aligns two conversations.
"use strict";

const MAX_ALIGNMENT_CELLS = 9_000_000;
const MAX_WORD_DIFF_CELLS = 2_000_000;
const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[\p{L}\p{M}\p{N}_]+|\s+|[^]/gu;
const SENTENCE = /[^.!?。\n]+[.!?。]?|[^]/gu;
const HIDDEN_EVENT_KINDS = new Set(["run_started", "wake"]);
const HISTORY_ROLES = { system: "system", developer: "system", assistant: "assistant" };
const capitalize = (text) => text[0].toUpperCase() + text.slice(1).replaceAll("_", " ");

/** Each step has a `kind`, a `title`, a `text` and the model `calls` that produced it. */
function buildSteps(transcript, result) {
  const steps = [];
  const unansweredCalls = [];
  const records = [...transcript.model_calls, ...transcript.http_calls].sort((left, right) => right.at - left.at);
  let pendingCalls = [];
  let promptCount = 0;
  let lastReply = null;
  let systemPromptIndex = null;

  const addStep = (kind, title, text, fields = {}) => {
    const step = { kind, title, text, calls: [], ...fields };
    if (kind === "assistant" || kind === "tool") [step.calls, pendingCalls] = [pendingCalls, []];
    if (kind === "assistant") lastReply = text.trim();
    steps.push(step);
    return step;
  };
  const flushCalls = () => steps.at(-1)?.calls.push(...pendingCalls.splice(0));
  const addSystemPrompt = (index) => {
    if (index === null || index === systemPromptIndex) return;
    const title = systemPromptIndex === null ? "System prompt" : "System prompt changed";
    addStep("system", title, transcript.system_prompts[index], { isFromCallRecord: true });
    systemPromptIndex = index;
  };
  const addRecord = (record) => {
    // Only a single running tool identifies the sender of an HTTP request.
    if (record.url && unansweredCalls.length === 1) return (unansweredCalls[0].requests ??= []).push(record);
    if (record.url) return addStep("http", record.method, record.url, { request: record, isFromCallRecord: true });
    if (record.kind !== "main" && steps.length) return steps.at(-1).calls.push(record);
    addSystemPrompt(record.system_prompt_index);
    pendingCalls.push(record);
    if (record.text) addStep("assistant", "Model output", record.text, { isFromCallRecord: true });
  };
  const addPrompt = (event) => {
    flushCalls();
    lastReply = null;
    const attachments = event.arguments?.attachments ?? [];
    if (promptCount++ || !transcript.first_messages.length) {
      const title = result.hasSimulatedUser && promptCount > 1 ? "Simulated user" : "User";
      return addStep("user", event.name && event.name !== "say" ? `${title}: ${event.name}` : title, event.text, {
        attachments,
      });
    }
    for (const [role, text] of transcript.first_messages) {
      const isInSystemPrompt = HISTORY_ROLES[role] === "system" && transcript.system_prompts[0]?.includes(text);
      if (!isInSystemPrompt) addStep(HISTORY_ROLES[role] ?? "user", `${capitalize(role)}, from the scenario`, text);
    }
    if (steps.length) steps.at(-1).attachments = attachments;
    lastReply = null;
  };
  const addToolResult = (event) => {
    const index = unansweredCalls.findIndex(
      (step) => step.event.call_id === event.call_id && step.title === event.name,
    );
    const step = index < 0 ? addStep("tool", event.name, "", { event }) : unansweredCalls.splice(index, 1)[0];
    Object.assign(step, { text: event.text, result: event });
  };

  if (transcript.system_prompts.length) addSystemPrompt(0);
  for (const event of transcript.events) {
    while (records.length && records.at(-1).at <= event.at) addRecord(records.pop());
    if (event.kind === "prompt") addPrompt(event);
    else if (event.kind === "steer" && event.name !== "queued") addStep("user", "User: steer", event.text);
    else if (event.kind === "message") addStep("assistant", "Agent", event.text);
    else if (event.kind === "reply") event.text.trim() === lastReply || addStep("assistant", "Agent", event.text);
    else if (event.kind === "tool_call") unansweredCalls.push(addStep("tool", event.name, "", { event }));
    else if (event.kind === "tool_result") addToolResult(event);
    else if (!HIDDEN_EVENT_KINDS.has(event.kind) && !(event.kind === "run_ended" && event.name === "finished")) {
      const title =
        event.kind === "generic" ? event.name : [capitalize(event.kind), event.name].filter(Boolean).join(": ");
      addStep("event", event.name === "user" ? "" : title, event.text, { event });
    }
  }
  while (records.length) addRecord(records.pop());
  const answer = transcript.answer?.trim();
  if (answer && !steps.some((step) => step.kind === "assistant" && step.text.trim() === answer))
    addStep("assistant", "Answer", answer);
  flushCalls();
  return steps;
}

function sortKeys(_, value) {
  const isObject = value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
  return isObject
    ? Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)))
    : value;
}

/** Steps of one `type` may be aligned, and are equal if their `content` is. Ids, ports, times and costs are ignored. */
function describeStep(step) {
  const type = ["tool", "event", "http"].includes(step.kind) ? `${step.kind} ${step.title}` : step.kind;
  const text = step.request ? step.text.replace(/^(\w+:\/\/[^/]+?):\d+/, "$1") : step.text;
  const details = [step.event?.arguments, step.result?.failed, step.request?.status, step.attachments ?? []];
  return { step, type, content: JSON.stringify([text, details], sortKeys) };
}

/** Returns [left, right] pairs with the highest total of `getScore`, where 0 forbids a pair. An unpaired item has null. */
function alignSequences(left, right, getScore, maxScore) {
  let start = 0;
  while (start < left.length && start < right.length && getScore(left[start], right[start]) === maxScore) start++;
  const pairs = left.slice(0, start).map((item, index) => [item, right[index]]);
  [left, right] = [left.slice(start), right.slice(start)];
  const width = right.length + 1;
  // Above the limit, the empty table makes the walk below greedy.
  const totals = new Uint32Array(left.length * width > MAX_ALIGNMENT_CELLS ? 0 : (left.length + 1) * width);
  const getTotal = (row, column) => totals[row * width + column] ?? 0;
  for (let row = totals.length ? left.length - 1 : -1; row >= 0; row--) {
    for (let column = right.length - 1; column >= 0; column--) {
      const paired = getScore(left[row], right[column]) + getTotal(row + 1, column + 1);
      totals[row * width + column] = Math.max(paired, getTotal(row + 1, column), getTotal(row, column + 1));
    }
  }
  for (let row = 0, column = 0; row < left.length || column < right.length;) {
    const score = row < left.length && column < right.length ? getScore(left[row], right[column]) : 0;
    const skipsLeft = totals.length
      ? getTotal(row + 1, column) >= getTotal(row, column + 1)
      : left.length - row > right.length - column;
    if (score && score + getTotal(row + 1, column + 1) >= getTotal(row, column))
      pairs.push([left[row++], right[column++]]);
    else if (column === right.length || (row < left.length && skipsLeft)) pairs.push([left[row++], null]);
    else pairs.push([null, right[column++]]);
  }
  return pairs;
}

/** Returns rows of `left` step, `right` step and `isEqual`. */
function alignSteps(leftSteps, rightSteps) {
  const getScore = (left, right) => (left.type !== right.type ? 0 : left.content === right.content ? 3 : 2);
  return alignSequences(leftSteps.map(describeStep), rightSteps.map(describeStep), getScore, 3).map(
    ([left, right]) => ({
      left: left?.step,
      right: right?.step,
      isEqual: left?.content === right?.content,
    }),
  );
}

/** Splits the text on `side` (0 or 1) of `texts` into parts with `text` and `isChanged`, by word. */
function diffWords(texts, side) {
  const splitTexts = (pattern) => {
    const [left, right] = texts.map((text) => text.match(pattern) ?? []);
    let length = 0;
    while (length < Math.min(left.length, right.length) && left.at(-1 - length) === right.at(-1 - length)) length++;
    right.length -= length;
    return { left, right, suffix: left.splice(left.length - length).join("") };
  };
  const words = splitTexts(WORD);
  const prefixLength = words.left.findIndex((word, index) => word !== words.right[index]);
  const cellCount = prefixLength < 0 ? 0 : (words.left.length - prefixLength) * (words.right.length - prefixLength);
  const { left, right, suffix } = cellCount > MAX_WORD_DIFF_CELLS ? splitTexts(SENTENCE) : words;
  const pairs = alignSequences(left, right, (leftText, rightText) => Number(leftText === rightText), 1).filter(
    (pair) => pair[side] !== null,
  );
  pairs.push([suffix, suffix]);
  const isUnpaired = (index) => pairs[index]?.[1 - side] === null;
  const parts = [];
  for (const [index, pair] of pairs.entries()) {
    // A space between two changed words joins them into one change.
    const isChanged = isUnpaired(index) || (pair[side] === " " && isUnpaired(index - 1) && isUnpaired(index + 1));
    if (parts.at(-1)?.isChanged === isChanged) parts.at(-1).text += pair[side];
    else parts.push({ text: pair[side], isChanged });
  }
  return parts;
}
