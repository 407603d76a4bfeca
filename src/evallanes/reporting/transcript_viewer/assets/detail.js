// Renders the selected trial, alone or beside another: its metrics, checks, conversation, context and model calls.
"use strict";

const formatCaseName = (trial) => (trial.row === null ? trial.scenario : `${trial.scenario}/${trial.row}`);
const formatVariantName = (trial) =>
  [trial.candidate, trial.fault, trial.repeat > 1 && `repeat ${trial.repeat}`].filter(Boolean).join(" · ");

function renderMetrics({ result, transcript }) {
  const calls = transcript?.model_calls ?? [];
  const isReplayed = result.replies === "recorded" && calls.length > 0;
  const recordedCost = calls.some((call) => call.cost_usd === null)
    ? null
    : calls.reduce((sum, call) => sum + call.cost_usd, 0);
  const metrics = [
    result.seconds !== null && ["Time", formatDuration(result.seconds)],
    ["Model calls", formatInteger(result.requests)],
    ["Tool calls", formatInteger(result.toolCalls)],
    result.usage && ["Tokens in / out", `${formatInteger(result.usage.input)} / ${formatInteger(result.usage.output)}`],
    isReplayed ? ["Cost when recorded", formatUsd(recordedCost)] : ["Cost", formatUsd(result.costUsd)],
    result.judgeCostUsd !== 0 && ["Judge cost", formatUsd(result.judgeCostUsd)],
    result.userCostUsd !== 0 && ["Simulated user cost", formatUsd(result.userCostUsd)],
  ];
  const renderMetric = ([name, value]) => createElement("div", createElement("dt", name), createElement("dd", value));
  return createElement("dl.metrics", metrics.filter(Boolean).map(renderMetric));
}

function renderCheck({ label, name, location, reason, score }, fields, view) {
  const renderField = ([title, text]) => {
    const options = { isCode: title === "Detail", limits: title === "Actual" ? VALUE_LIMITS : MESSAGE_LIMITS };
    return [createElement("dt", title), createElement("dd", renderText(text, view, options))];
  };
  const description = [
    name && [createElement("code", name), " "],
    reason
      ? createElement("span", reason)
      : score !== null && createElement("span.muted", `score ${+score.toFixed(3)}`),
  ];
  return createElement(
    `li.check.is-${label.toLowerCase()}-check`,
    createElement("p", createBadge(label), createElement("span", description), createElement("small", location)),
    fields.length > 0 && createElement("dl.fields", fields.map(renderField)),
  );
}

/** Returns the judges' reasons for each check. A judgement has only a line number, which checks may share. */
function groupJudgeReasons(checks, judgements) {
  const reasonsByCheck = new Map();
  for (const [line, lineJudgements] of Map.groupBy(judgements, (judgement) => judgement.line)) {
    const reasons = lineJudgements.map((judgement) => judgement.reason);
    const lineChecks = checks.filter((check) => check.line === line);
    const scoredChecks = lineChecks.filter((check) => check.score !== null);
    const judgedChecks = scoredChecks.length ? scoredChecks : lineChecks;
    const isOneToOne = judgedChecks.length === reasons.length;
    judgedChecks.forEach((check, index) =>
      reasonsByCheck.set(check, (isOneToOne ? [reasons[index]] : reasons).filter(Boolean)),
    );
  }
  return reasonsByCheck;
}

/** Returns [title, text] pairs. The stored actual value ends with the grader's reason, which gets its own field. */
function listCheckFields(check, comparison, judgeReasons, answer) {
  const expected = comparison?.expected ?? "";
  let actual = comparison?.got ?? "";
  let reason = "";
  const judgeSuffix = judgeReasons.map((text) => `\nThe judge: ${text}`).find((suffix) => actual.endsWith(suffix));
  const reasonPrefix = `${answer}\nReason: `;
  if (judgeSuffix) actual = actual.slice(0, -judgeSuffix.length);
  else if (actual.startsWith(reasonPrefix)) [actual, reason] = [answer, actual.slice(reasonPrefix.length)];
  else if (check.label === "PASS") [actual, reason] = ["", actual];
  const fields = [
    expected && ["Expected", expected],
    (expected || actual) && [expected || actual === answer ? "Actual" : "Detail", actual],
    reason && ["Reason", reason],
    ...judgeReasons.map((text) => ["Judge", text]),
  ];
  return fields.filter(Boolean);
}

function renderChecks({ trial, result, transcript }, view) {
  const reasonsByCheck = groupJudgeReasons(result.checks, transcript?.judgements ?? []);
  const items = result.checks.map((check, index) => {
    const fields = listCheckFields(
      check,
      transcript?.comparisons[index],
      reasonsByCheck.get(check) ?? [],
      transcript?.answer,
    );
    return { isPassed: check.label === "PASS", element: renderCheck(check, fields, view) };
  });
  const { notice } = result;
  const noticeFields = transcript?.error ? [["Detail", transcript.error]] : [];
  return createElement(
    "ul.checks",
    (notice || noticeFields.length > 0) &&
      renderCheck({ label: trial.label, location: result.location, reason: notice, score: null }, noticeFields, view),
    items.toSorted((left, right) => left.isPassed - right.isPassed).map((item) => item.element),
  );
}

function renderDisclosure(title, count, ...contents) {
  return createElement(
    "details.disclosure",
    createElement("summary", title, createElement("span.count", count)),
    contents,
  );
}

/** Context that no check read is shown only where the conversation does not already show it. */
function renderContext({ transcript, steps }, view) {
  const shownTexts = new Set(steps.map((step) => step.text.trim()));
  const renderTexts = (title, texts) =>
    texts.length > 0 &&
    renderDisclosure(
      title,
      formatCount(texts.length, "text"),
      createElement(
        "ol.context-texts",
        texts.map((text) => createElement("li", renderText(text, view))),
      ),
    );
  return [
    renderTexts("Retrieved context that checks read", transcript?.context ?? []),
    renderTexts(
      "Retrieved context",
      (transcript?.unread_context ?? []).filter((text) => !shownTexts.has(text)),
    ),
  ];
}

function renderCallTable({ transcript }) {
  const calls = transcript?.model_calls.length
    ? transcript.model_calls
    : (transcript?.graded?.usages ?? []).map((usage) => ({ usage }));
  const renderRow = ({ model, usage, cost_usd: cost, seconds }, index) => {
    const counts = ["input", "cache_read", "output", "reasoning"].map((name) =>
      usage ? formatInteger(usage[name]) : "-",
    );
    const cells = [
      ...counts,
      cost === undefined ? "-" : formatUsd(cost),
      seconds === undefined ? "-" : formatDuration(seconds),
    ];
    return createElement(
      "tr",
      createElement("td", String(index + 1)),
      createElement("td", model || "-"),
      cells.map((cell) => createElement("td.n", cell)),
    );
  };
  const headings = [
    createElement("th", "Call"),
    createElement("th", "Model"),
    ["Input", "Cached", "Output", "Reasoning", "Cost", "Time"].map((name) => createElement("th.n", name)),
  ];
  const table = createElement(
    "table",
    createElement("thead", createElement("tr", headings)),
    createElement("tbody", calls.map(renderRow)),
  );
  return (
    calls.length > 0 &&
    renderDisclosure(
      "Tokens and cost",
      formatCount(calls.length, "call"),
      createElement("div.scroll", { tabindex: 0 }, table),
    )
  );
}

function loadAttempt(trial) {
  const { result } = getRecord(trial);
  const transcript = parseTranscript(trial);
  return { trial, result, transcript, steps: transcript ? buildSteps(transcript, result) : [] };
}

function renderMissingSteps({ trial, transcript }) {
  if (getRecord(trial).isPruned) {
    return createElement("p.empty", "This transcript was deleted by evallanes prune. The result is kept.");
  }
  return createElement(
    "p.empty",
    transcript ? "The agent did not run." : "No transcript was stored. A run stores none when CI is set.",
  );
}

function renderTrial(trial, view) {
  const attempt = loadAttempt(trial);
  return createElement(
    "div.single",
    renderMetrics(attempt),
    renderChecks(attempt, view),
    renderContext(attempt, view),
    renderCallTable(attempt),
    createElement("h2.section-title", "Conversation"),
    attempt.steps.length ? renderConversation(attempt.steps, view) : renderMissingSteps(attempt),
  );
}

function renderComparison(trials, view) {
  const attempts = trials.map(loadAttempt);
  const names = trials.map((trial) =>
    trials[0].run === trials[1].run ? formatVariantName(trial) : `${formatVariantName(trial)} · ${trial.run.name}`,
  );
  // What only one release stored is not a difference between the trials.
  const hasSameRecords = attempts[0].transcript?.hasCallRecords === attempts[1].transcript?.hasCallRecords;
  const rows = alignSteps(
    ...attempts.map(({ steps }) => steps.filter((step) => hasSameRecords || !step.isFromCallRecord)),
  );
  const differenceCount = rows.filter((row) => !row.isEqual).length;
  const renderSummary = (attempt, side) =>
    createElement(
      "div.side",
      createElement("h2.side-title", createBadge(attempt.trial.label), names[side]),
      renderMetrics(attempt),
      renderChecks(attempt, view),
      renderContext(attempt, view),
      renderCallTable(attempt),
      !attempt.steps.length && renderMissingSteps(attempt),
    );
  const summary = differenceCount
    ? createButton(
        "button.link",
        () => focusDifference(0),
        `${formatInteger(differenceCount)} of ${formatCount(rows.length, "step")} ${differenceCount === 1 ? "differs" : "differ"}: go to the first`,
      )
    : createElement("span.muted", rows.length ? "No difference" : "");
  return createElement(
    "div.comparison",
    createElement("div.pair.summaries", attempts.map(renderSummary)),
    createElement("div.section-title", createElement("h2", "Conversation"), summary),
    createElement(
      "div.pair.column-names",
      { "aria-hidden": true },
      trials.map((trial, side) => createElement("p.side-title", createBadge(trial.label), names[side])),
    ),
    renderAlignedConversations(rows, names, view),
  );
}

/** Moves to the first difference if `direction` is 0, else to the next (1) or previous (-1) one. */
function focusDifference(direction) {
  const differences = [...document.querySelectorAll(".different")];
  const index = differences.indexOf(document.activeElement.closest(".different"));
  const target = differences.at(
    direction && index >= 0 ? (index + direction) % differences.length : Math.min(direction, 0),
  );
  target?.focus({ preventScroll: true });
  target?.scrollIntoView({ block: "start" });
}
