// Filters the run page and the scenario pages. They search `trialIndex` from trials.js, so they also find the trials
// that a page has no row for. Their state is the URL's query, so a view can be shared.
"use strict";

const MAX_FOUND_ROWS = 100;
const MAX_FOUND_CELLS = 5000;
const MAX_EXAMPLES = 3;
const LABELS_WORST_FIRST = ["FAIL", "INFRA", "XPASS", "XFAIL", "SKIP", "PASS"];

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const hasFilter = (filters) => Object.values(filters).some(Boolean);

function setHidden(element, hidden) {
  if (element.hidden !== hidden) element.hidden = hidden;
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Trials

let cachedTrials;

// A page's `values` are [scenario], then the anchor, dataset row and variant of each of that scenario's trials.
function listTrials() {
  if (cachedTrials) return cachedTrials;
  cachedTrials = [];
  for (const { path, values } of trialIndex.pages) {
    for (let index = 0, scenario; index < values.length; index += 3) {
      if (Array.isArray(values[index])) [scenario] = values[index++];
      const variant = trialIndex.variants[values[index + 2]];
      const title = trialIndex.hasSingleSuite ? scenario : `${variant.suite}::${scenario}`;
      cachedTrials.push({ path, scenario, title, anchor: values[index], row: values[index + 1], variant, text: null });
    }
  }
  return cachedTrials;
}

const formatCase = ({ row }, prefix) => (row === null ? prefix : `${prefix}/${row}`);
const getTrialUrl = ({ anchor, path }) => trialIndex.attemptUrls[anchor] ?? `${path}#${anchor}`;

function formatTrialName(trial) {
  const { suite, candidate, fault, repeat } = trial.variant;
  const qualifiers = [candidate, fault, repeat > 1 && repeat].filter(Boolean);
  return `${formatCase(trial, `${suite}::${trial.scenario}`)}[${qualifiers.join("][")}]`;
}

function getSearchText(trial) {
  const { candidate, fault, reason, tags } = trial.variant;
  trial.text ??= `${formatTrialName(trial)} ${formatCase(trial, trial.scenario)}/${candidate}/${fault} ${reason} ${tags}`.toLowerCase();
  return trial.text;
}

function matchesOutcome({ label, isFlaky }, outcome) {
  if (outcome === "flaky") return isFlaky;
  return !outcome || outcome === (label.startsWith("X") ? "FAIL" : label);
}

function findTrials({ q, outcome, candidate, fault }) {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const matchesVariant = (variant) =>
    matchesOutcome(variant, outcome) && (!candidate || variant.candidate === candidate) && (!fault || variant.fault === fault);
  return listTrials().filter((trial) => matchesVariant(trial.variant) && words.every((word) => getSearchText(trial).includes(word)));
}

// The run page. `matches` is null if no filter is set.

function hideOtherColumns(row, column) {
  [...row.cells].forEach((cell, index) => setHidden(cell, index > 0 && column > 0 && index !== column));
}

const findColumn = (table, candidate) => (candidate ? getHeadings(table).indexOf(candidate, 1) : 0);

function createFoundRow(name, trials, candidates) {
  const cells = candidates.map((candidate) => {
    const cellTrials = trials.filter(({ variant }) => variant.candidate === candidate);
    const label = LABELS_WORST_FIRST.find((label) => cellTrials.some(({ variant }) => variant.label === label));
    if (!label) return createElement("td", {}, "-");
    const href = getTrialUrl(cellTrials.find(({ variant }) => variant.label === label));
    const passedCount = cellTrials.filter(({ variant }) => variant.label === "PASS").length;
    const detail = cellTrials.length > 1 ? ` ${passedCount}/${cellTrials.length} passed` : "";
    return createElement("td", {}, createElement("a", { href }, createElement("b", { className: label }, label)), detail);
  });
  return createElement("tr", { className: "inner found" }, createElement("th", {}, name), ...cells);
}

// Adds rows to the scenario `group` for the first `maxCount` dataset rows in `names`, and a link to the others.
function addFoundRows(group, names, trials, candidates, maxCount) {
  const trialsByRow = Map.groupBy(trials, (trial) => trial.row);
  group.append(...[...names].slice(0, maxCount).map((name) => createFoundRow(name, trialsByRow.get(name), candidates)));
  if (names.size <= maxCount) return;
  const link = createElement("a", { href: group.querySelector("a").href }, formatCount(names.size - maxCount, "more row"));
  group.append(createElement("tr", { className: "inner found rest" }, createElement("th", {}, link), createElement("td", {})));
}

function filterGrid(container, filters, matches, maxCount) {
  const [table, deferred] = ["table", "noscript"].map((selector) => container.querySelector(selector));
  if (deferred && (matches || maxCount > table.tBodies.length)) {
    const parsed = createElement("template", { innerHTML: deferred.textContent });
    for (const group of parsed.content.querySelectorAll("tbody")) table.append(group);
    deferred.remove();
  }
  for (const row of table.querySelectorAll(".found")) row.remove();
  const [candidates, column] = [getHeadings(table).slice(1), findColumn(table, filters.candidate)];
  const matchesByTitle = matches && Map.groupBy(matches, (trial) => trial.title);
  const maxFoundRows = Math.ceil(MAX_FOUND_CELLS / candidates.length / Math.min(matchesByTitle?.size ?? 1, maxCount));
  let [matchCount, trialsByTitle] = [0, null];
  for (const group of [...table.tBodies]) {
    const [head, ...innerRows] = group.rows;
    const title = head.querySelector("a").textContent;
    const isShown = (!matches || matchesByTitle.has(title)) && ++matchCount <= maxCount;
    if (!isShown && group.className === "deferred") continue;
    group.className = "";
    setHidden(group, !isShown);
    if (!isShown) continue;
    const total = Number(head.dataset.rows ?? innerRows.length);
    const getName = filters.fault === undefined ? (trial) => trial.row : (trial) => trial.variant.fault;
    const names = matches && total > 0 ? new Set(matchesByTitle.get(title).map(getName)) : null;
    const isNarrowed = names !== null && (names.size < total || Boolean(filters.fault));
    const isTruncated = "rows" in head.dataset;
    for (const row of innerRows) setHidden(row, isNarrowed && (isTruncated || !names.has(row.cells[0].textContent)));
    if (isNarrowed && isTruncated) {
      trialsByTitle ??= Map.groupBy(listTrials(), (trial) => trial.title);
      addFoundRows(group, names, trialsByTitle.get(title), candidates, Math.min(MAX_FOUND_ROWS, maxFoundRows));
    }
    if (isNarrowed) head.querySelector("details")?.toggleAttribute("open", true);
    for (const row of group.querySelectorAll("tr:not(.rest)")) hideOtherColumns(row, column);
    for (const cell of group.querySelectorAll(".rest td")) cell.colSpan = column ? 1 : candidates.length;
  }
  const total = Number(container.dataset.total);
  return [matches ? matchCount : total, total];
}

function filterCandidates(candidate) {
  for (const table of document.querySelectorAll(".matrix.even > table")) {
    const column = findColumn(table, candidate);
    table.parentElement.style.setProperty("--columns", column ? 1 : getHeadings(table).length - 1);
    for (const row of table.closest("[data-filtered]") ? table.tHead.rows : table.rows) hideOtherColumns(row, column);
    for (const cell of table.querySelectorAll(".next-step td")) cell.colSpan = column ? 2 : getHeadings(table).length;
  }
  for (const element of document.querySelectorAll("[data-candidate]")) {
    const isOther = Boolean(candidate) && element.dataset.candidate !== candidate;
    if (element instanceof SVGElement) element.classList.toggle("dimmed", isOther);
    else setHidden(element, isOther);
  }
}

function filterSummaryRows(matches) {
  const variants = [...new Set(matches?.map((trial) => trial.variant))];
  const names = { tag: new Set(variants.flatMap(({ tags }) => tags)), fault: new Set(variants.map(({ fault }) => fault)) };
  for (const element of document.querySelectorAll("[data-summarizes]")) {
    setHidden(element, Boolean(matches) && !names[element.dataset.summarizes].has(element.dataset.name));
  }
}

function filterChanges(matches) {
  const trialsByAnchor = new Map(matches?.map((trial) => [trial.anchor, trial]));
  for (const item of document.querySelectorAll("[data-trial]")) {
    const trial = trialsByAnchor.get(item.dataset.trial);
    setHidden(item, matches ? !trial : "extra" in item.dataset);
    if (trial) item.querySelector("a").href = getTrialUrl(trial);
  }
  for (const heading of document.querySelectorAll("h3:has(+ ul > [data-trial])")) {
    setHidden(heading, !heading.nextElementSibling.querySelector("li:not([hidden])"));
  }
  for (const note of document.querySelectorAll("[data-more-changes]")) {
    const count = Number(note.dataset.moreChanges) - (matches ? note.previousElementSibling.querySelectorAll("[data-extra]").length : 0);
    note.textContent = `And ${count.toLocaleString("en")} more${matches ? ", which the filters do not search" : ""}.`;
    setHidden(note, count === 0);
  }
}

function filterFailureGroups(matches) {
  const matchesByGroup = Map.groupBy(matches ?? [], (trial) => trial.variant.failureGroup);
  for (const item of document.querySelectorAll("[data-failure-group]")) {
    const trials = matchesByGroup.get(item.dataset.failureGroup) ?? [];
    const isNarrowed = trials.length > 0 && trials.length < Number(item.dataset.count);
    setHidden(item, Boolean(matches) && trials.length === 0);
    for (const element of item.querySelectorAll(".found")) element.remove();
    for (const element of item.querySelectorAll("ul, small")) setHidden(element, isNarrowed);
    if (!isNarrowed) continue;
    const createExample = (trial) =>
      createElement("li", {}, createElement("a", { href: getTrialUrl(trial) }, formatTrialName(trial)), `: ${trial.variant.reason}`);
    item.lastElementChild.append(
      createElement("ul", { className: "found" }, ...trials.slice(0, MAX_EXAMPLES).map(createExample)),
      createElement("small", { className: "found" }, `The filters match ${trials.length.toLocaleString("en")} of them.`),
    );
  }
}

function updateHiddenItemNotes(isFiltered, form) {
  for (const section of document.querySelectorAll("section:has([data-trial], [data-failure-group])")) {
    section.querySelector(".narrowed")?.remove();
    const count = isFiltered ? section.querySelectorAll(":is([data-trial], [data-failure-group])[hidden]").length : 0;
    const link = createElement("a", { href: `#${form.id}` }, "filters");
    if (count) section.append(createElement("p", { className: "note narrowed" }, `${count} more hidden by the `, link, "."));
  }
}

function filterRunPage(container, filters, maxCount) {
  const matches = hasFilter(filters) ? findTrials(filters) : null;
  filterCandidates(filters.candidate);
  filterSummaryRows(matches);
  filterChanges(matches);
  filterFailureGroups(matches);
  updateHiddenItemNotes(Boolean(matches), container.querySelector("form"));
  const [matchCount, total] = filterGrid(container, filters, matches, maxCount);
  return { matchCount, total, hasMore: matchCount > maxCount, shownCount: Math.min(matchCount, maxCount) };
}

// A scenario page

function createOtherPageRow(trial) {
  const { label, reason } = trial.variant;
  const link = createElement("a", { href: `../${getTrialUrl(trial)}`, className: label }, label);
  const cells = [link, formatTrialName(trial), reason].map((content) => createElement("td", {}, content));
  return createElement("tr", {}, ...cells);
}

function filterScenarioPage(container, filters, maxCount) {
  const [table, otherPages] = ["table", ".other-pages"].map((selector) => container.querySelector(selector));
  const [path, paths] = [container.dataset.path, new Set(container.dataset.paths.split(" "))];
  const isFiltered = hasFilter(filters);
  const matches = isFiltered ? findTrials(filters).filter((trial) => paths.has(trial.path)) : [];
  const anchors = new Set(matches.filter((trial) => trial.path === path).map((trial) => trial.anchor));
  let shownCount = 0;
  for (const group of table.tBodies) {
    const previousCount = shownCount;
    for (const row of group.querySelectorAll("tr[id]")) {
      const isShown = !isFiltered || anchors.has(row.id) || (row.id === linkedAnchor && !hasChangedFilters);
      for (const element of [row, getDetailsRow(row)]) if (element) setHidden(element, !isShown);
      shownCount += isShown;
    }
    setHidden(group, shownCount === previousCount);
  }
  setHidden(table.parentElement, shownCount === 0);
  const others = matches.filter((trial) => trial.path !== path);
  otherPages?.querySelector("tbody").replaceChildren(...others.slice(0, maxCount).map(createOtherPageRow));
  if (otherPages) setHidden(otherPages, others.length === 0);
  for (const element of container.parentElement.querySelectorAll("[data-candidate]")) {
    setHidden(element, Boolean(filters.candidate) && element.dataset.candidate !== filters.candidate);
  }
  const total = Number(container.dataset.total);
  const matchCount = isFiltered ? shownCount + others.length : total;
  return { matchCount, total, hasMore: others.length > maxCount, shownCount: shownCount + Math.min(others.length, maxCount) };
}

// The form

// The row that a link points to is shown even if the link's filters exclude it.
const linkedAnchor = location.hash.slice(1);
let hasChangedFilters = false;

function addFilters(container) {
  const [form, more] = ["form", "button.more"].map((selector) => container.querySelector(selector));
  const fields = [...form.querySelectorAll("[name]")];
  const pageSize = Number(container.dataset.initialRows ?? MAX_FOUND_ROWS);
  const noun = container.dataset.filtered;
  const filterPage = noun === "scenario" ? filterRunPage : filterScenarioPage;
  const readFilters = () => Object.fromEntries(fields.map((field) => [field.name, field.value]));
  let maxCount = pageSize;

  function applyFilters() {
    const { matchCount, total, hasMore, shownCount } = filterPage(container, readFilters(), maxCount);
    const prefix = matchCount < total ? `${matchCount.toLocaleString("en")} of ` : "";
    const suffix = shownCount < matchCount ? `, ${noun === "scenario" ? "the first " : ""}${shownCount.toLocaleString("en")} shown` : "";
    form.querySelector("output").value = prefix + formatCount(total, noun) + suffix;
    form.querySelector("[type=reset]").hidden = !hasFilter(readFilters());
    container.querySelector(".empty").hidden = matchCount > 0;
    more.hidden = !hasMore;
  }

  function handleChange() {
    [maxCount, hasChangedFilters] = [pageSize, true];
    const url = new URL(location);
    url.search = new URLSearchParams(Object.entries(readFilters()).filter(([, value]) => value));
    history.replaceState(null, "", url);
    applyFilters();
  }

  const query = new URLSearchParams(location.search);
  for (const field of fields) {
    field.value = query.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = "";
  }
  form.oninput = handleChange;
  form.onsubmit = (event) => event.preventDefault();
  form.onreset = (event) => {
    event.preventDefault();
    for (const field of fields) field.value = "";
    fields[0].focus();
    handleChange();
  };
  more.onclick = () => {
    const listShownLinks = () => container.querySelectorAll("tbody:not([hidden], .deferred) > tr:not([hidden], .inner) > :first-child > a");
    const lastIndex = listShownLinks().length - 1;
    maxCount += pageSize;
    applyFilters();
    listShownLinks()[lastIndex].focus();
  };
  applyFilters();
}

document.querySelectorAll("[data-filtered]").forEach(addFilters);
