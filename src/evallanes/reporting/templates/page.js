// Progressive enhancement: every page is readable without this file.
"use strict";

function addCopyButtons(container) {
  if (!navigator.clipboard) return;
  for (const command of container.querySelectorAll(".command")) {
    const button = command.appendChild(document.createElement("button"));
    button.type = "button";
    button.textContent = "Copy";
    button.onclick = () =>
      navigator.clipboard.writeText(command.firstChild.textContent).then(
        () => (button.textContent = "Copied"),
        () => getSelection().selectAllChildren(command.firstChild),
      );
  }
}

const getHeadings = (table) => [...table.tHead.rows[0].cells].map((cell) => cell.firstChild.textContent);
const getCellText = (row, headings, name) => row.cells[headings.indexOf(name)]?.textContent;

// Links between a run's pages keep the filters of filters.js. A grid may have 100,000 links, so each is updated
// only when it is about to be used.
function addFiltersToLink(event) {
  const link = event.target.closest?.("a[href]");
  const root = new URL(document.body.dataset.runRoot, location).href;
  if (!link?.href.startsWith(root) || link.getAttribute("href").startsWith("#") || "keepsQuery" in link.dataset) return;
  if (/^(runs\/\d+\/)?(index\.html|scenarios\/|attempts\/)/.test(link.href.slice(root.length))) link.search = location.search;
}

// In a large run an attempt has no page: its details expand under its table row.

const getDetailsRow = (row) => (row.nextElementSibling?.className === "opened" ? row.nextElementSibling : null);
const getDetailsLink = (row) => row?.querySelector(":scope > td > a[href^='#d']");
const quoteForShell = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

function openAttempt(row) {
  const link = getDetailsLink(row);
  if (!link || getDetailsRow(row)) return;
  const opened = row.parentElement.insertRow(row.sectionRowIndex + 1);
  opened.className = "opened";
  const cell = opened.insertCell();
  cell.colSpan = row.cells.length;
  cell.append(...document.getElementById(link.hash.slice(1)).cloneNode(true).childNodes);
  const times = row.dataset.ms?.split(",");
  for (const time of cell.querySelectorAll("[data-at]:not([data-at=''])")) {
    time.textContent = `${(times[time.dataset.at] / 1000).toFixed(3)} s`;
  }
  const headings = getHeadings(row.closest("table"));
  const getPlaceholderValue = (name) =>
    name === "SCENARIO" ? row.parentElement.dataset.scenario : getCellText(row, headings, name[0] + name.slice(1).toLowerCase());
  const command = cell.querySelector(".command code");
  const fillPlaceholders = (options) => options.replace(/[A-Z]+/g, (name) => quoteForShell(getPlaceholderValue(name)));
  command.textContent = row.dataset.command ?? command.textContent.replace(/ --case=SCENARIO\S*( --\S+)+$/, fillPlaceholders);
  for (const viewerCommand of cell.querySelectorAll("[data-opens-trial] code")) {
    const trial = listTrials().find(({ anchor }) => anchor === row.id);
    viewerCommand.append(` ${quoteForShell(`--open=${formatTrialName(trial)}`)}`);
  }
  for (const button of cell.querySelectorAll(".command button")) button.remove();
  addCopyButtons(cell);
  link.ariaExpanded = "true";
}

function addAttemptDetails(table) {
  const openTarget = () => openAttempt(document.getElementById(location.hash.slice(1)));
  table.addEventListener("click", (event) => {
    const row = event.target.closest("tr");
    if (event.target !== getDetailsLink(row)) return;
    event.preventDefault();
    if (getDetailsRow(row)) {
      getDetailsRow(row).remove();
      event.target.ariaExpanded = "false";
    } else {
      history.replaceState(null, "", `#${row.id}`);
      openAttempt(row);
    }
  });
  addEventListener("hashchange", openTarget);
  openTarget();
}

const redirectLink = document.getElementById("redirect");
if (redirectLink?.parentElement === document.body) location.replace(redirectLink.href + location.search + location.hash);
if ("runRoot" in document.body.dataset) {
  for (const type of ["pointerdown", "focusin", "click"]) document.addEventListener(type, addFiltersToLink, true);
}
addCopyButtons(document);
addEventListener("DOMContentLoaded", () => document.querySelectorAll(".attempts").forEach(addAttemptDetails));
