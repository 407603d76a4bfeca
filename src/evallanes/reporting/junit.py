"""Renders `junit.xml`: a test suite per suite and a test case per trial, valid against pytest's junit-10.xsd."""

from collections.abc import Iterator
from html import escape
from itertools import groupby

from evallanes.common.text import escape_control_characters
from evallanes.reporting.failure_groups import format_failure_group
from evallanes.reporting.metrics import format_metric
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.outcome_counts import OutcomeCounts
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult


def render_junit_xml(view_model: ReportViewModel) -> Iterator[str]:
    """Yield the XML for `view_model`, in chunks.

    Every suite has the run's verdict as a property. The first also has changes, notices, failure groups and metrics.
    """
    run, verdict_properties = view_model.run, [("verdict", view_model.verdict)]
    properties = list(verdict_properties)
    if view_model.changes_text:
        properties.append(("changes", view_model.changes_text))
    properties += [("notice", f"{label} {message}") for label, message in view_model.notices]
    properties += [("fix", f"{item.label} {format_failure_group(item)}") for item in view_model.fixes]
    properties += [
        (_escape_xml(f"metric.{metric.name}[{metric.candidate}]"), format_metric(metric)) for metric in run.metrics
    ]
    properties += [(_escape_xml(f"tag.{tag}[{candidate}]"), rate) for tag, candidate, rate in view_model.tag_table[1:]]
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<testsuites name="evallanes {run.lane}" {_format_totals(run.tally, run)} time="{run.seconds:.3f}">\n'
    for suite, group in groupby(view_model.grid.rows, lambda row: row.scenario.suite):
        rows, outcome_counts, name = list(group), OutcomeCounts(), _escape_xml(suite)
        for row in rows:
            for trial in row.trials:
                outcome_counts.add_trial(trial)
        skipped = outcome_counts.skipped + outcome_counts.infra - _count_errors(outcome_counts, run)
        skipped += outcome_counts.failed - outcome_counts.gated_failed
        file = _escape_xml(rows[0].scenario.suite_file)
        yield f'<testsuite name="{name}" {_format_totals(outcome_counts, run)} skipped="{skipped}" file="{file}">\n'
        elements = "".join(f'<property name="{key}" value="{_escape_xml(value)}"/>' for key, value in properties)
        yield f"<properties>{elements}</properties>\n"
        properties = verdict_properties
        for row in rows:
            location = _escape_xml(row.scenario.file) + (f":{row.scenario.line}" if row.scenario.line else "")
            yield "".join(_render_test_case(trial, name, location, view_model) for trial in row.trials)
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _escape_xml(text: str) -> str:
    return escape(escape_control_characters(text))


def _format_totals(outcome_counts: OutcomeCounts, run: RunSummary) -> str:
    error_count = _count_errors(outcome_counts, run)
    return f'tests="{outcome_counts.total}" failures="{_count_failures(outcome_counts)}" errors="{error_count}"'


def _count_failures(outcome_counts: OutcomeCounts) -> int:
    return outcome_counts.gated_failed + outcome_counts.count_status("unexpected_pass")


def _count_errors(outcome_counts: OutcomeCounts, run: RunSummary) -> int:
    return 0 if run.lane.is_live else outcome_counts.infra


def _render_test_case(trial: TrialResult, classname: str, location: str, view_model: ReportViewModel) -> str:
    """The schema has no `file` or `line` attribute for a test case, so `location` is the text of its result."""
    start_tag = f'<testcase name="{_escape_xml(trial.name)}" classname="{classname}" time="{trial.seconds or 0:.3f}"'
    # The schema has no properties for a test case either.
    tags = f"<system-out>tags: {_escape_xml(', '.join(trial.tags))}</system-out>" if trial.tags else ""
    if trial.outcome == "pass" and not trial.gate_status:
        return f"{start_tag}>{tags}</testcase>\n" if tags else start_tag + "/>\n"
    if trial.outcome in ("pass", "fail") and not trial.is_excused:
        tag = "failure"
    elif trial.outcome == "infra" and view_model.run.lane.requires_every_pass:
        tag = "error"
    else:
        tag = "skipped"
    message = f"{trial.label}: {_escape_xml(view_model.format_reason(trial))}"
    kind = "pytest.xfail" if trial.is_excused else trial.cause or trial.gate_status
    return f'{start_tag}><{tag} type="{kind}" message="{message}">{location}</{tag}>{tags}</testcase>\n'
