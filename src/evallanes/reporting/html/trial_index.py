"""Builds trials.js, the index of every trial that filters.js searches.

It is a script because a page on file:// cannot fetch JSON. A run can have 100,000 trials, so values that trials have
in common are stored once, as a variant.
"""

from pydantic_core import to_json

from evallanes.common.text import escape_control_characters
from evallanes.reporting.failure_groups import get_failure_group_key
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.trial import TrialResult

TRIAL_INDEX_FILE = "trials.js"


class TrialIndex:
    """Collects the trials of `view_model`, page by page."""

    def __init__(self, view_model: ReportViewModel) -> None:
        self._view_model = view_model
        self._variant_indexes: dict[tuple[object, ...], int] = {}
        self._variants: list[dict[str, object]] = []
        self._pages: list[dict[str, object]] = []
        self._attempt_urls: dict[str, str] = {}
        self._values: list[object] = []

    def start_page(self, path: str) -> None:
        """Start the page at `path`, which lists the following trials."""
        self._values = []
        self._pages.append({"path": path, "values": self._values})

    def start_scenario(self, scenario_id: str) -> None:
        """Start the scenario to which the following trials belong."""
        self._values.append([escape_control_characters(scenario_id)])

    def add_trial(self, trial: TrialResult, anchor: str, url: str | None, label: str, reason: str) -> None:
        """Add `trial`, whose table row has `anchor`, `label` and `reason`; `url` is its attempt page, if it has one."""
        is_flaky = self._view_model.is_flaky(trial)
        outcome = label, reason, trial.cause, not trial.tool_errors, not trial.requests, is_flaky
        key = trial.suite, trial.candidate, trial.fault, trial.repeat, trial.tags, outcome
        if (index := self._variant_indexes.get(key)) is None:
            index = self._variant_indexes[key] = len(self._variants)
            texts = {"suite": trial.suite, "candidate": trial.candidate, "fault": trial.fault or "", "reason": reason}
            self._variants.append(
                {name: escape_control_characters(text) for name, text in texts.items()}
                | {"tags": list(map(escape_control_characters, trial.tags)), "repeat": trial.repeat}
                | {"label": label, "isFlaky": is_flaky, "failureGroup": get_failure_group_key(trial)}
            )
        self._values += anchor, trial.row and escape_control_characters(trial.row), index
        if url:
            self._attempt_urls[anchor] = url

    def render_script(self) -> str:
        """Return the text of trials.js."""
        index = {
            "hasSingleSuite": len({scenario.suite for scenario in self._view_model.run.scenarios}) == 1,
            "variants": self._variants,
            "pages": self._pages,
            "attemptUrls": self._attempt_urls,
        }
        # Escaping "<" keeps a name inert even if a custom template inlines the script.
        return "const trialIndex = {};\n".format(to_json(index).decode().replace("<", r"\u003c"))
