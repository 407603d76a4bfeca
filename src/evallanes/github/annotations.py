"""Formats workflow commands, the only output lines that the runner is meant to interpret."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal

from evallanes.common.text import escape_control_characters
from evallanes.reporting import formatting, trends
from evallanes.results.run import Results
from evallanes.results.trial import TrialResult
from evallanes.stats.run_comparison import TrialKey, build_trial_key

_MAX_ANNOTATIONS_PER_LEVEL = 10
_MAX_MESSAGE_LENGTH = 4096
_MAX_TRIALS_PER_ANNOTATION = 5
_MAX_LINE_LENGTH = 600
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})
Level = Literal["error", "warning", "notice"]


def format_workflow_command(level: Level, *lines: str, **properties: object) -> str:
    """Return the command that shows `lines` as an annotation at `level`, with `properties` such as file and line."""
    message = (
        "\n".join(map(escape_control_characters, lines))[:_MAX_MESSAGE_LENGTH].replace("%", "%25").replace("\n", "%0A")
    )
    assignments = (
        f"{name}={escape_control_characters(str(value)).translate(_PROPERTY_ESCAPES)}"
        for name, value in properties.items()
        if value
    )
    return f"::{level} {','.join(assignments)}".rstrip() + f"::{message}"


def iter_annotations(results: Results, project_path: str, priority_keys: Collection[TrialKey]) -> Iterator[str]:
    """Yield commands for the alerts in `results`, then for each suite line at which a trial failed.

    `project_path` is the project's path in the repository. Trials in `priority_keys` are annotated first.
    """
    alerts = (results.run.trend.alerts if results.run.trend else [])[:_MAX_ANNOTATIONS_PER_LEVEL]
    for alert in alerts:
        yield format_workflow_command(
            "error" if alert.level == "critical" else "warning", trends.format_alert(alert), title="Alert"
        )
    scenarios = {(scenario.suite, scenario.id): scenario for scenario in results.run.scenarios}
    failures_by_location: dict[tuple[str, int | None], list[tuple[TrialResult, str]]] = defaultdict(list)
    failed_trials = (trial for trial in results.trials if trial.needs_attention)
    for trial in sorted(failed_trials, key=lambda trial: build_trial_key(trial) not in priority_keys):
        scenario = scenarios[trial.suite, trial.scenario]
        failed_checks = [(check.line, f"{check.name}: {check.reason}") for check in trial.checks if check.is_failure]
        for line, reason in failed_checks or [(None, "; ".join(formatting.list_failure_reasons(trial, scenario.file)))]:
            failures_by_location[scenario.file, line or scenario.line].append((trial, reason))

    level: Level = "warning" if results.run.lane.is_live else "error"
    annotated = list(failures_by_location.items())[: _MAX_ANNOTATIONS_PER_LEVEL - len(alerts)]
    for (file, line), failures in annotated:
        lines = [f"{trial.label} {trial.name}: {reason}" for trial, reason in failures[:_MAX_TRIALS_PER_ANNOTATION]]
        lines = [text if len(text) <= _MAX_LINE_LENGTH else f"{text[:_MAX_LINE_LENGTH]}..." for text in lines]
        if len(failures) > len(lines):
            lines.append(f"... and {len(failures) - len(lines):,} more.")
        title = f"evallanes {results.run.lane}: {formatting.format_count(len(failures), 'failure')}"
        yield format_workflow_command(
            level, *lines, file=posixpath.normpath(posixpath.join(project_path, file)), line=line, title=title
        )
    if omitted_count := len(failures_by_location) - len(annotated):
        yield format_workflow_command(
            "notice", f"Not annotated: {formatting.format_count(omitted_count, 'more line')}. See the full report."
        )
