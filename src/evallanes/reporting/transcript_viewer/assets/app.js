// The page's state, which the URL's fragment holds, and its controls.
"use strict";

const OUTCOME_LABELS = ["FAIL", "XPASS", "INFRA", "XFAIL", "PASS", "SKIP"];
const FILTERS = {
  outcome: (trial) => [trial.label],
  candidate: (trial) => [trial.candidate],
  suite: (trial) => [trial.suite],
  tag: (trial) => trial.tags,
};
const SEARCH_DELAY_MILLISECONDS = 120;
const PROGRESS_INTERVAL_MILLISECONDS = 250;

const list = new TrialList((trial) => selectTrial(trial, { opensDetail: true }));
const narrowScreen = matchMedia("(max-width: 52rem)");
const shown = { run: null, listKey: null, trial: null, other: null, searchTimer: 0, updateNumber: 0 };

// Not read back from the URL, because browsers drop updates of it while a key repeats.
let fragment = location.hash.slice(1);
const readState = () => new URLSearchParams(fragment);
const findRun = (key) => manifest.runs.find((run) => run.key === key);

/** Applies `changes` to the fragment. An empty value removes its parameter. */
function changeState(changes, { addsHistoryEntry = false } = {}) {
  const state = readState();
  for (const [name, value] of Object.entries(changes)) value ? state.set(name, value) : state.delete(name);
  fragment = String(state);
  const update = updatePage().catch(showError);
  history[addsHistoryEntry ? "pushState" : "replaceState"](null, "", `#${fragment}`);
  return update;
}

function showError(error) {
  getElement("content").replaceChildren(createElement("p.empty", { role: "alert" }, error.message));
  document.body.classList.add("shows-detail");
}

/** Returns the trial to compare with `trial`, preferring the run and candidate of `example`, then another outcome. */
function chooseCounterpart(trial, example) {
  const getRank = (other) =>
    16 * (other.run === example?.run && other.candidate === example.candidate) +
    8 * (other.fault === trial.fault && other.repeat === trial.repeat) +
    (other.label === "SKIP" ? -8 : 4 * (other.label !== trial.label)) + // A skipped trial has no conversation.
    2 * (other.run === trial.run) +
    (other.candidate === trial.candidate);
  return listCounterparts(trial).reduce(
    (best, other) => (best && getRank(best) >= getRank(other) ? best : other),
    null,
  );
}

const describeComparison = (trial, other) => ({
  run: trial.run.key,
  trial: trial.id,
  with: other?.id,
  "with-run": other?.run.key,
});

function selectTrial(trial, { opensDetail = false } = {}) {
  if (trial)
    changeState(describeComparison(trial, shown.other && chooseCounterpart(trial, shown.other)), {
      addsHistoryEntry: opensDetail,
    });
}

function renderFilters(run) {
  const countValues = (name) => Map.groupBy(run.trials.flatMap(FILTERS[name]), (value) => value);
  const outcomes = countValues("outcome");
  const createChip = (label, text, count) =>
    createButton(
      "button.chip",
      () => changeState({ outcome: label, trial: "", with: "" }),
      { "data-outcome": label },
      text,
      " ",
      createElement("span.count", formatInteger(count)),
    );
  getElement("outcome").replaceChildren(
    createChip("", "All", run.trials.length),
    ...OUTCOME_LABELS.filter((label) => outcomes.has(label)).map((label) =>
      createChip(label, capitalize(label.toLowerCase()), outcomes.get(label).length),
    ),
  );
  for (const name of ["candidate", "suite", "tag"]) {
    const values = [...countValues(name).keys()].sort();
    getElement(name).replaceChildren(
      createElement("option", { value: "" }, capitalize(name)),
      ...values.map((value) => createElement("option", { value }, value)),
    );
    getElement(name).disabled = !values.length;
  }
}

/** Filters and searches the list, unless it is up to date. Stops early when `isCurrent()` becomes false. */
async function updateList(run, state, isCurrent) {
  const listKey = JSON.stringify([run.key, ...["q", ...Object.keys(FILTERS)].map((name) => state.get(name))]);
  if (listKey === shown.listKey) return;
  shown.listKey = null;
  if (run !== shown.run) renderFilters((shown.run = run));
  for (const name of ["candidate", "suite", "tag"]) getElement(name).value = state.get(name) ?? "";
  for (const chip of getElement("outcome").children)
    chip.ariaPressed = chip.dataset.outcome === (state.get("outcome") ?? "");
  if (!shown.searchTimer) getElement("search").value = state.get("q") ?? "";
  getElement("run").value = run.key;

  const filters = Object.keys(FILTERS)
    .filter((name) => state.has(name))
    .map((name) => [FILTERS[name], state.get(name)]);
  let trials = run.trials.filter((trial) => filters.every(([getValues, value]) => getValues(trial).includes(value)));
  const patterns = parseQuery(state.get("q") ?? "");
  const pattern = patterns.length ? new RegExp(patterns.map(({ source }) => source).join("|"), "gi") : null;
  getElement("list").scrollTop = 0;
  if (pattern) {
    const total = trials.length;
    let progressTime = performance.now();
    for await (const { matches, readCount } of searchTrials(trials, patterns)) {
      if (!isCurrent()) return;
      trials = matches;
      if (performance.now() - progressTime < PROGRESS_INTERVAL_MILLISECONDS) continue;
      list.setTrials([...matches], pattern);
      getElement("status").textContent = `Searched ${formatInteger(readCount)} of ${formatCount(total, "trial")}…`;
      progressTime = performance.now();
    }
  }
  shown.listKey = listKey;
  list.setTrials(trials, pattern);
  const isFiltered = filters.length > 0 || pattern !== null;
  getElement("status").textContent =
    (isFiltered ? `${formatInteger(trials.length)} of ` : "") + formatCount(run.trials.length, "trial");
  getElement("clear").hidden = !isFiltered;
  getElement("no-match").hidden = trials.length > 0;
}

function renderCompareControl(trial, other) {
  const counterparts = listCounterparts(trial);
  if (other && !counterparts.includes(other)) counterparts.push(other);
  const createOption = (counterpart) =>
    createElement(
      "option",
      { value: counterparts.indexOf(counterpart) },
      counterpart === other && { selected: "" },
      `vs. ${formatVariantName(counterpart)} · ${counterpart.run.name} · ${counterpart.label}`,
    );
  const select = getElement("compare");
  const placeholder = other ? "No comparison" : counterparts.length ? "Compare with…" : "Nothing to compare";
  select.replaceChildren(createElement("option", { value: "" }, placeholder), ...counterparts.map(createOption));
  select.disabled = !counterparts.length;
  select.onchange = () => changeState(describeComparison(trial, counterparts[select.value]));
}

function renderDetail(trial, other) {
  const view = { pattern: list.pattern };
  const { result } = getRecord(trial);
  const facts = Object.entries({ Candidate: formatVariantName(trial), Suite: trial.suite, Replies: result.replies })
    .filter(([, value]) => value)
    .map(([name, value]) => createElement("span.fact", `${name} `, createElement("b", value)));
  getElement("title").replaceChildren(createBadge(trial.label), createElement("span", formatCaseName(trial)));
  getElement("subtitle").replaceChildren(...facts, ...trial.tags.map((tag) => createElement("span.tag", tag)));
  renderCompareControl(trial, other);
  const content = other ? renderComparison([trial, other], view) : renderTrial(trial, view);
  if (list.pattern) markMatches(content, list.pattern);
  getElement("content").replaceChildren(content);
  getElement("detail").scrollTop = 0;
  content.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  document.title = `${trial.id} · Transcripts`;
}

async function updatePage() {
  const updateNumber = ++shown.updateNumber;
  const isCurrent = () => updateNumber === shown.updateNumber;
  const state = readState();
  const runKey = state.get("run") ?? manifest.runs[0].key;
  const run = await loadRun(findRun(runKey) ?? manifest.runs[0]);
  if (isCurrent()) await updateList(run, state, isCurrent);
  if (!isCurrent()) return;
  const trial = state.has("trial")
    ? run.key === runKey
      ? run.trialsById.get(state.get("trial"))
      : null
    : list.trials[0];
  document.body.classList.toggle("shows-detail", state.has("trial"));
  list.selectTrial((shown.trial = trial));
  getElement("heading").hidden = !trial;
  if (!trial) {
    const text = state.has("trial")
      ? `This viewer does not contain ${state.get("trial")} of run ${runKey}. Open that run with evallanes show RUN --web.`
      : "No trial to show.";
    return getElement("content").replaceChildren(createElement("p.empty", text));
  }
  const otherRun = state.has("with") && findRun(state.get("with-run") ?? run.key);
  const other = otherRun ? (await loadRun(otherRun)).trialsById.get(state.get("with")) : null;
  await Promise.all([trial, other].filter(Boolean).map(loadChunk));
  if (isCurrent()) renderDetail(trial, (shown.other = other));
}

async function copyLink() {
  await changeState(describeComparison(shown.trial, shown.other));
  await navigator.clipboard.writeText(location.href);
  getElement("copy").textContent = "Copied";
  setTimeout(() => (getElement("copy").textContent = "Copy link"), 1500);
}

function applySearch() {
  clearTimeout(shown.searchTimer);
  shown.searchTimer = 0;
  const query = getElement("search").value;
  return query === (readState().get("q") ?? "") ? null : changeState({ q: query, trial: "", with: "", "with-run": "" });
}

async function showList() {
  if (narrowScreen.matches) await changeState({ trial: "", with: "", "with-run": "" }, { addsHistoryEntry: true });
  getElement("list").focus();
}

async function startViewer() {
  getElement("run").append(...manifest.runs.map((run) => createElement("option", { value: run.key }, run.description)));
  getElement("run").addEventListener("change", ({ target }) =>
    changeState({
      run: target.value,
      trial: "",
      with: "",
      "with-run": "",
      outcome: "",
      candidate: "",
      suite: "",
      tag: "",
    }),
  );
  for (const name of ["candidate", "suite", "tag"]) {
    getElement(name).addEventListener("change", ({ target }) =>
      changeState({ [name]: target.value, trial: "", with: "" }),
    );
  }
  getElement("search").addEventListener("input", () => {
    clearTimeout(shown.searchTimer);
    shown.searchTimer = setTimeout(applySearch, SEARCH_DELAY_MILLISECONDS);
  });
  const actions = {
    clear: () => changeState({ q: "", outcome: "", candidate: "", suite: "", tag: "" }),
    copy: copyLink,
    back: showList,
    "show-help": SHORTCUTS.get("?"),
    "close-help": () => getElement("help").close(),
  };
  for (const [id, action] of Object.entries(actions)) getElement(id).addEventListener("click", action);
  addEventListener("keydown", handleKey);
  addEventListener("hashchange", () => {
    fragment = location.hash.slice(1);
    updatePage().catch(showError);
  });
  await (location.hash || !manifest.initialTrial
    ? updatePage()
    : changeState({ run: manifest.runs[0].key, trial: manifest.initialTrial }));
  // The other runs are needed only for comparisons, so they do not delay the first transcript.
  await Promise.all(manifest.runs.map(loadRun));
  if (shown.trial) renderCompareControl(shown.trial, shown.other);
}

startViewer().catch(showError);
