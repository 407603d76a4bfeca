// The list of trials. Only the rows near the viewport exist, so its size does not affect its speed.
"use strict";

const OVERSCAN_ROW_COUNT = 15;
const SNIPPET_LEAD_LENGTH = 16;
const PREVIEW_LENGTH = 140;

class TrialList {
  trials = [];
  selected = null;
  /** The global pattern of the search terms, or null. */
  pattern = null;
  #viewport = getElement("list");
  #rows = getElement("rows");
  #elements = new Map();

  constructor(onSelect) {
    this.#viewport.addEventListener("scroll", () => this.#render(), { passive: true });
    new ResizeObserver(() => this.#render()).observe(this.#viewport);
    this.#rows.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) onSelect(this.trials[row.ariaPosInSet - 1]);
    });
  }

  get #rowHeight() {
    return 3.75 * parseFloat(getComputedStyle(document.documentElement).fontSize);
  }

  setTrials(trials, pattern) {
    Object.assign(this, { trials, pattern });
    this.#elements.clear();
    this.#rows.replaceChildren();
    this.#rows.style.height = `${trials.length * this.#rowHeight}px`;
    this.#viewport.hidden = !trials.length;
    this.#render();
  }

  selectTrial(trial) {
    this.selected = trial;
    const index = this.trials.indexOf(trial);
    const top = index * this.#rowHeight;
    const { scrollTop, clientHeight } = this.#viewport;
    if (index >= 0) this.#viewport.scrollTop = Math.min(top, Math.max(scrollTop, top + this.#rowHeight - clientHeight));
    this.#render();
  }

  #render() {
    const rowHeight = this.#rowHeight;
    const { scrollTop, clientHeight } = this.#viewport;
    const start = Math.max(0, Math.floor(scrollTop / rowHeight) - OVERSCAN_ROW_COUNT);
    const end = Math.min(this.trials.length, Math.ceil((scrollTop + clientHeight) / rowHeight) + OVERSCAN_ROW_COUNT);
    for (const [index, element] of this.#elements) {
      if (index < start || index >= end) this.#elements.delete(index) && element.remove();
    }
    this.#viewport.removeAttribute("aria-activedescendant");
    let previous = null;
    for (let index = start; index < end; index++) {
      if (!this.#elements.has(index)) {
        const element = this.#createRow(this.trials[index], index);
        element.style.top = `${index * rowHeight}px`;
        previous ? previous.after(element) : this.#rows.prepend(element);
        this.#elements.set(index, element);
      }
      previous = this.#elements.get(index);
      previous.ariaSelected = this.trials[index] === this.selected;
      if (this.trials[index] === this.selected) this.#viewport.setAttribute("aria-activedescendant", previous.id);
    }
  }

  #createRow(trial, index) {
    const attributes = {
      id: `row-${index}`,
      role: "option",
      title: trial.id,
      "aria-posinset": index + 1,
      "aria-setsize": this.trials.length,
    };
    const preview = createElement("span.preview", this.pattern ? this.#getSnippet(trial) : trial.reason);
    if (this.pattern) markMatches(preview, this.pattern);
    else if (!trial.reason) {
      const showAnswer = () =>
        preview.append(createElement("span", parseTranscript(trial)?.answer?.slice(0, PREVIEW_LENGTH)));
      loadChunk(trial).then(showAnswer, showError);
    }
    const name = createElement("span.name", formatCaseName(trial));
    return createElement(
      "div.row",
      attributes,
      createBadge(trial.label),
      name,
      createElement("span.variant", formatVariantName(trial)),
      preview,
    );
  }

  #getSnippet({ searchText }) {
    const index = searchText.search(this.pattern);
    const lineStart = searchText.lastIndexOf("\n", index) + 1;
    const start = Math.max(lineStart, index - SNIPPET_LEAD_LENGTH);
    return (start > lineStart ? "…" : "") + searchText.slice(start, start + PREVIEW_LENGTH).split("\n")[0];
  }
}
