// The keyboard shortcuts. transcripts.html lists them.
"use strict";

function moveSelection(offset) {
  const index = list.trials.indexOf(shown.trial);
  selectTrial(list.trials[index < 0 ? 0 : Math.max(0, Math.min(list.trials.length - 1, index + offset))]);
}

function toggleDetails() {
  const sections = [...document.querySelectorAll(".disclosure")];
  const buttons = [...document.querySelectorAll(".expand")];
  const shouldOpen = buttons.length > 0 || sections.some((section) => !section.open);
  for (const section of sections) section.open = shouldOpen;
  for (const button of buttons) button.click();
}

async function focusSearch() {
  await showList();
  getElement("search").focus();
  getElement("search").select();
}

const SHORTCUTS = new Map(
  Object.entries({
    j: () => moveSelection(1),
    k: () => moveSelection(-1),
    g: () => moveSelection(-Infinity),
    G: () => moveSelection(Infinity),
    "/": focusSearch,
    c: () =>
      shown.trial && changeState(describeComparison(shown.trial, shown.other ? null : chooseCounterpart(shown.trial))),
    n: () => focusDifference(1),
    p: () => focusDifference(-1),
    e: toggleDetails,
    "?": () => getElement("help").showModal(),
    Escape: showList,
  }),
);
/** These apply unless the transcript or a control has the focus, where they keep their usual meaning. */
const LIST_SHORTCUTS = new Map(
  Object.entries({
    ArrowDown: SHORTCUTS.get("j"),
    ArrowUp: SHORTCUTS.get("k"),
    Home: SHORTCUTS.get("g"),
    End: SHORTCUTS.get("G"),
    Enter: () =>
      shown.trial && changeState(describeComparison(shown.trial, shown.other)).then(() => getElement("detail").focus()),
  }),
);

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || getElement("help").open) return;
  let action = SHORTCUTS.get(event.key);
  if (event.target === getElement("search")) {
    const leaveSearch = () => {
      applySearch();
      getElement("search").blur();
      getElement("list").focus();
    };
    action = ["Enter", "ArrowDown", "Escape"].includes(event.key) && leaveSearch;
  } else if (event.target === document.body || event.target === getElement("list"))
    action ??= LIST_SHORTCUTS.get(event.key);
  if (!action) return;
  event.preventDefault();
  action();
}
