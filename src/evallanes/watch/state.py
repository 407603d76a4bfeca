"""What a watch remembers from run to run, and the line that reports it."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from evallanes.common.text import escape_control_characters, format_truncated_list
from evallanes.planning.last_failed import CellKey
from evallanes.results.causes import Cause
from evallanes.results.gating import get_cell_key
from evallanes.results.run import Results
from evallanes.results.trial import TrialResult, build_trial_name

MAX_LISTED_NAMES = 3
TrialKey = tuple[CellKey, int]
"""A trial's cell and repeat."""
_PENDING, _OMITTED = "not run", "not selected by --last-failed"
_LABELS = {"PASS": "passed", "XFAIL": "failed as expected", "SKIP": "skipped"}
_FAILURE_LABELS = {"FAIL": "failed", "XPASS": "passed unexpectedly", "INFRA": "INFRA"}


def format_trial_names(keys: list[TrialKey]) -> str:
    """Return the first few names of the trials `keys`, and the number of the others."""
    names = [
        f"{suite}::{build_trial_name(str(scenario), row, str(candidate), repeat, fault)}"
        for (suite, scenario, row, candidate, fault), repeat in keys[:MAX_LISTED_NAMES]
    ]
    return escape_control_characters(format_truncated_list(names, MAX_LISTED_NAMES, len(keys)))


@dataclass(slots=True)
class WatchState:
    """The latest outcome of each selected trial, and what it was computed from."""

    digests: dict[TrialKey, str] = field(default_factory=dict)
    """The digest of each trial's definition."""
    labels: dict[TrialKey, str] = field(default_factory=dict)
    """A trial has none until it has run in its present form."""
    unmet_gates: list[set[TrialKey]] = field(default_factory=list)
    """The trials of each run that did not pass for a reason other than a failed trial, such as `min_metrics`."""
    changed_files: set[Path] = field(default_factory=set)
    """The edits whose effect is not yet known, because no valid plan has followed them."""
    read_files: dict[str, set[Path]] = field(default_factory=dict)
    charged_usd: float = 0.0
    cap_usd: float | None = None
    """None if the lane spends nothing."""
    has_error: bool = False
    may_spend: bool = True
    """False if the last run may have written all of `changed_files`."""

    def list_read_files(self) -> set[Path]:
        """Return the files that any Python worker has read."""
        return {path for paths in self.read_files.values() for path in paths}

    def invalidate_trials(self, digests: dict[TrialKey, str], affected_keys: set[TrialKey]) -> None:
        """Replace the selection with the trials of `digests`, and forget the outcomes of `affected_keys`."""
        self.digests, self.changed_files = digests, set()
        self.labels = {key: label for key, label in self.labels.items() if key in digests and key not in affected_keys}
        self.unmet_gates = [remaining for keys in self.unmet_gates if (remaining := keys & digests.keys())]

    def omit_trials(self, keys: set[TrialKey]) -> None:
        """Run the trials `keys` only once an edit affects them."""
        self.labels |= dict.fromkeys(keys, _OMITTED)

    def add_results(self, results: Results) -> bool:
        """Record the outcomes of the trials that finished in `results`. Return whether they miss the lane's gate."""
        finished = [trial for trial in results.trials if trial.cause not in (Cause.CANCELLED, Cause.BUDGET)]
        keys = set(map(_get_result_key, finished))
        self.labels |= {_get_result_key(trial): trial.label for trial in finished}
        self.unmet_gates = [gate_keys for gate_keys in self.unmet_gates if not gate_keys <= keys]
        if is_gate_unmet := _has_unmet_gate(results, is_subset=len(keys) < len(self.digests)):
            self.unmet_gates.append(keys)
        return is_gate_unmet

    def format_summary(self) -> str:
        """Return the overall state, which starts with PASS only if every selected trial has an acceptable outcome."""
        if self.has_error:
            return "ERROR Nothing runs until the error above is fixed."
        counts = Counter(self.labels.get(key, _PENDING) for key in self.digests)
        names = _FAILURE_LABELS | _LABELS | {_PENDING: _PENDING, _OMITTED: _OMITTED}
        text = ", ".join(f"{counts[label]:,} {name}" for label, name in names.items() if counts[label])
        if failed_keys := [key for key in self.digests if self.labels.get(key) in _FAILURE_LABELS]:
            label = "FAIL" if counts["FAIL"] or counts["XPASS"] else "INFRA"
            return f"{label} {text}. Failing: {format_trial_names(failed_keys)}."
        if self.unmet_gates:
            return f"FAIL {text}, but a run missed the lane's gate, and not all of its trials have rerun."
        is_complete = not (counts[_PENDING] or self.changed_files) and (counts["PASS"] or counts["XFAIL"])
        return f"{'PASS' if is_complete else 'INCOMPLETE'} {text}."


def _has_unmet_gate(results: Results, *, is_subset: bool) -> bool:
    """Return whether the run of `results` did not pass for a reason that its trials' labels do not show."""
    run = results.run
    if any(gap.is_below_minimum for gap in run.metric_gaps):
        return True
    if is_subset:  # It may lack the trials that a gate needs.
        return False
    has_failure = any(trial.needs_attention for trial in results.trials)
    return bool(run.exit_code and run.status == "complete" and run.tally.gated_scored and not has_failure)


def _get_result_key(trial: TrialResult) -> TrialKey:
    return get_cell_key(trial), trial.repeat
