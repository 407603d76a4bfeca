"""Renders `trials.csv`, with one row per trial, and `metrics.csv`. Both are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import astuple, fields
from functools import lru_cache, partial
from itertools import batched
from operator import attrgetter

from evallanes.common.text import escape_control_characters
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.metrics import Metric
from evallanes.results.trial import TrialResult

_USER_COLUMNS: dict[str, Callable[[TrialResult], object]] = {
    "user_cost_usd": lambda trial: "unknown" if trial.user_cost_usd is None else trial.user_cost_usd or 0,
    "user_turns": attrgetter("user_turns"),
}
_ROWS_PER_CHUNK = 1000
# Matches where a formula could start. A spreadsheet that splits at semicolons starts a new cell after each one.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def _build_columns(view_model: ReportViewModel) -> dict[str, Callable[[TrialResult], object]]:
    """Return the function that computes each column's value, by heading.

    Add an entry here to add a column. Pass user-defined text through `escape_csv_cell`.
    """
    return {
        "suite": lambda trial: escape_csv_cell(trial.suite),
        "scenario": lambda trial: escape_csv_cell(trial.scenario),
        "row": lambda trial: escape_csv_cell(trial.row),
        "candidate": lambda trial: escape_csv_cell(trial.candidate),
        "fault": lambda trial: escape_csv_cell(trial.fault),
        "repeat": attrgetter("repeat"),
        "outcome": attrgetter("outcome"),
        "cause": attrgetter("cause"),
        "failed_checks": _format_failed_checks,
        "flaky": lambda trial: "yes" if view_model.is_flaky(trial) else "",
        "score": _get_rounded_score,
        "seconds": attrgetter("seconds"),
        "input_tokens": lambda trial: trial.usage.input if trial.usage else None,
        "output_tokens": lambda trial: trial.usage.output if trial.usage else None,
        "cost_usd": lambda trial: "unknown" if trial.cost_usd is None else trial.cost_usd or 0,
        "judge_cost_usd": lambda trial: "unknown" if trial.judge_cost_usd is None else trial.judge_cost_usd or 0,
        **(_USER_COLUMNS if any(trial.user_turns for trial in view_model.results.trials) else {}),
        **{f"metric:{name}": partial(_get_metric_score, name) for name in _list_trial_metrics(view_model)},
    }


def _list_trial_metrics(view_model: ReportViewModel) -> list[str]:
    trials = view_model.results.trials if view_model.metrics else ()
    return list(dict.fromkeys(name for trial in trials for name in trial.scores or ()))


def _get_metric_score(name: str, trial: TrialResult) -> float | None:
    return trial.scores.get(name) if trial.scores else None


def render_metrics_csv(view_model: ReportViewModel) -> str:
    """Return the CSV text of the metrics in `view_model`, with the columns of `metrics` in results.json."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(field.name for field in fields(Metric))
    for metric in view_model.run.metrics:
        writer.writerow(escape_csv_cell(value) if isinstance(value, str) else value for value in astuple(metric))
    return buffer.getvalue()


def render_trials_csv(view_model: ReportViewModel) -> Iterator[str]:
    """Yield the CSV text of the trials in `view_model`, in chunks."""
    columns = _build_columns(view_model)
    yield ",".join(columns) + "\r\n"
    for trials in batched(view_model.results.trials, _ROWS_PER_CHUNK, strict=False):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(zip(*(map(get_value, trials) for get_value in columns.values()), strict=True))
        yield buffer.getvalue()


@lru_cache(maxsize=4096)
def escape_csv_cell(text: str | None) -> str:
    """Insert an apostrophe wherever `text` could start a formula, so that a spreadsheet reads it as text."""
    return text if text and text.isalnum() else _FORMULA.sub(r"\1'", escape_control_characters(text or ""))


def _format_failed_checks(trial: TrialResult) -> str:
    return escape_csv_cell(" ".join([check.name for check in trial.checks if check.is_failure])) if trial.cause else ""


def _get_rounded_score(trial: TrialResult) -> float | None:
    overall = trial.scorecard.overall if trial.scorecard else None
    return None if overall is None else round(overall, 4)
