// Renders the steps of one conversation, or of two side by side.
// `view` has the search `pattern`. In a comparison it also has the `side` (0 or 1) and the aligned `other` step.
"use strict";

const MESSAGE_LIMITS = { characters: 6000, lines: 80 };
const EXCERPT_LIMITS = { characters: 1200, lines: 14 };
const VALUE_LIMITS = { characters: 400, lines: 8 };
const DIFF_CONTEXT_LENGTH = 300;
const MIN_HIDDEN_LENGTH = 100;
const MAX_INLINE_JSON_LENGTH = 72;

function formatBlockText(text) {
  const json = formatJson(text);
  const line = json?.replace(/,\n */g, ", ").replace(/\n */g, "");
  return { isJson: json !== null, text: line?.length <= MAX_INLINE_JSON_LENGTH ? line : (json ?? text) };
}

/** Renders `text` as `head`, a button that reveals the rest, and `tail`, unless little is hidden or search matches it. */
function renderExcerpt(text, head, tail, view) {
  const hiddenCount = text.length - head.length - tail.length;
  const element = createElement("span");
  const showAll = () => element.replaceChildren(escapeControlCharacters(text));
  if (hiddenCount < MIN_HIDDEN_LENGTH || (view.pattern && text.search(view.pattern) >= 0)) showAll();
  else {
    const button = createButton("button.expand", showAll, `Show ${formatInteger(hiddenCount)} more characters`);
    element.append(createElement("span", head && `${head.toWellFormed()}…`, button, tail && `…${tail.toWellFormed()}`));
  }
  return element;
}

/** Renders `rawText`, with the words that `otherText` lacks marked. Long unmarked passages are collapsed. */
function renderText(rawText, view, { otherText = rawText, limits = EXCERPT_LIMITS, isCode = false } = {}) {
  if (!rawText) return createElement("div.text.muted", "(empty)");
  const { text, isJson } = formatBlockText(rawText);
  const createBlock = (contents) =>
    isJson || isCode ? createElement("div.text.code", contents) : createElement("div.text", { dir: "auto" }, contents);
  if (otherText === rawText) {
    const head = text.slice(0, limits.characters).split("\n", limits.lines).join("\n");
    return createBlock(renderExcerpt(text, head, "", view));
  }
  const texts = [text, formatBlockText(otherText).text];
  const renderPart = ({ text: part, isChanged }) =>
    isChanged
      ? createElement(view.side ? "ins" : "del", part)
      : renderExcerpt(part, part.slice(0, DIFF_CONTEXT_LENGTH), part.slice(-DIFF_CONTEXT_LENGTH), view);
  return createBlock(diffWords(view.side ? texts.reverse() : texts, view.side).map(renderPart));
}

function listUsageFacts({ usage, kind, cost_usd: cost }) {
  if (!usage) return ["no usage reported"];
  if (!usage.input && !usage.output && !cost) return []; // A scripted reply.
  const formatPart = (count, name) => (count ? ` (${formatInteger(count)} ${name})` : "");
  return [
    `${formatInteger(usage.input)} in${formatPart(usage.cache_read, "cached")}`,
    kind !== "embedding" && `${formatInteger(usage.output)} out${formatPart(usage.reasoning, "reasoning")}`,
    formatUsd(cost),
  ];
}

function renderCall(call) {
  const facts = [
    { side: "Side call", embedding: "Embedding" }[call.kind],
    call.model,
    ...listUsageFacts(call),
    formatDuration(call.seconds),
    call.finish !== "stop" && call.finish,
  ];
  const elements = facts.filter(Boolean).map((fact) => createElement("span", fact));
  return createElement("p.call", elements);
}

function renderArguments(step, view) {
  const otherArguments = view.other?.event?.arguments;
  const entries = Object.entries(step.event.arguments ?? {}).map(([name, value]) => {
    const hasOther = otherArguments && Object.hasOwn(otherArguments, name);
    // Quotes distinguish the string "17" from the number 17.
    const formatArgument = (item) =>
      typeof item === "string" && !item.includes("\n") ? `"${item}"` : formatValue(item);
    const otherText = view.other ? (hasOther ? formatArgument(otherArguments[name]) : "") : undefined;
    return [
      createElement("dt", name),
      createElement("dd", renderText(formatArgument(value), view, { otherText, isCode: true })),
    ];
  });
  return entries.length > 0 && createElement("dl.arguments", entries);
}

function renderToolStep(step, view) {
  const { event, result } = step;
  const notes = [
    event.parent_id && "nested",
    { partial: "more arguments at run time", possible: "may not have run" }[event.certainty],
    event.arguments === null && "arguments were not a JSON object",
    !result && "no result",
  ];
  return createElement(
    result?.failed ? "div.card.failed" : "div.card",
    createElement(
      "p.card-title",
      createElement("span.label", "Tool"),
      createElement("code", step.title),
      createElement("small", notes.filter(Boolean).join(" · ")),
    ),
    renderArguments(step, view),
    step.requests?.map(renderRequest),
    result &&
      createElement(
        "div.result",
        createElement("span.label", result.failed ? "Error" : "Result"),
        renderText(step.text, view, { otherText: view.other?.text, isCode: true }),
      ),
  );
}

function renderRequest(request) {
  const isSuccess = request.status && request.status < 400;
  return createElement(
    "p.request",
    createElement("span.label", "HTTP"),
    createElement("code", `${request.method} ${request.url}`),
    createElement(isSuccess ? "span.is-pass" : "span.is-fail", String(request.status ?? "no response")),
    request.seconds !== null && createElement("span.muted", formatDuration(request.seconds)),
  );
}

function renderStepContent(step, view) {
  if (step.kind === "tool") return renderToolStep(step, view);
  if (step.kind === "http") return renderRequest(step.request);
  const otherText = view.other?.text;
  if (step.kind === "event") {
    const isFailure = step.event.failed || step.event.kind === "error";
    const title = createElement(isFailure ? "b.is-fail" : "b", step.title);
    return createElement(
      "div.notice",
      step.title && title,
      step.text && renderText(step.text, view, { otherText }),
      renderArguments(step, view),
    );
  }
  const attachments = (step.attachments ?? []).map((name) =>
    createElement("li", createElement("span.unseen", "Attachment "), name),
  );
  const text = renderText(step.text, view, {
    otherText,
    limits: step.kind === "system" ? EXCERPT_LIMITS : MESSAGE_LIMITS,
  });
  return [
    createElement("p.label", step.title),
    createElement("div.bubble", text, attachments.length > 0 && createElement("ul.attachments", attachments)),
  ];
}

function renderStep(step, view) {
  return createElement(`div.step.${step.kind}`, renderStepContent(step, view), step.calls.map(renderCall));
}

function renderConversation(steps, view) {
  return createElement(
    "ol.conversation",
    steps.map((step) => createElement("li", renderStep(step, view))),
  );
}

/** `names` label the two sides where the screen is too narrow for columns. */
function renderAlignedConversations(rows, names, view) {
  const firstIndex = rows.findIndex((row) => !row.isEqual);
  const isInput = (row) => ["system", "user"].includes((row.left ?? row.right).kind);
  const firstBehaviorIndex = rows.findIndex((row) => !row.isEqual && !isInput(row));
  const renderRow = (row, index) => {
    const steps = [row.left, row.right];
    const cells = steps.map((step, side) =>
      createElement(
        step ? "div.side" : "div.side.absent",
        createElement("p.side-name", names[side]),
        step
          ? renderStep(step, { ...view, side, other: row.isEqual ? undefined : steps[1 - side] })
          : createElement("p", "Only in ", names[1 - side]),
      ),
    );
    const marker =
      index === firstIndex ? "First difference" : index === firstBehaviorIndex && "First difference in behavior";
    return createElement(
      row.isEqual ? "li.pair.equal" : "li.pair.different",
      !row.isEqual && { tabindex: -1 },
      marker ? createElement("p.marker", marker) : !row.isEqual && createElement("p.unseen", "Difference"),
      cells,
    );
  };
  return createElement("ol.conversation.aligned", rows.map(renderRow));
}
