"""Converts a report into a job summary, annotations and a pull request comment."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from evallanes.github.annotations import format_workflow_command, iter_annotations
from evallanes.reporting.markdown import remove_changes_section, render_changes_markdown, truncate_lines
from evallanes.results.run import Results
from evallanes.results.statistics import Changes
from evallanes.stats.run_comparison import build_trial_key, compare_runs, find_comparable_run
from evallanes.store.results_json import InvalidResultsFileError, read_results

# GitHub allows a comment 65,536 characters and a step's summary 1 MiB. A byte count is at least the character count.
_MAX_COMMENT_BYTES = 65_000
_MAX_SUMMARY_BYTES = 1_000_000


class MissingReportError(Exception):
    """This workflow run has no usable report. The message is safe to publish."""


@dataclass(slots=True)
class Publication:
    """The text to publish for a run or an experiment."""

    headline: str
    intro_lines: list[str]
    """Markdown lines that precede `details`, which a comment collapses."""
    details: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    """Workflow commands to print."""

    def render_summary(self) -> str:
        """Return the job summary, truncated to GitHub's limit."""
        return (
            "\n".join(
                _truncate_lines([f"## {self.headline}", "", *self.intro_lines, "", *self.details], _MAX_SUMMARY_BYTES)
            )
            + "\n"
        )

    def render_comment(self, marker: str, footer: str) -> str:
        """Return the comment between `marker` and `footer`, truncated to GitHub's limit."""
        remaining_bytes = _MAX_COMMENT_BYTES - len(f"{marker}{footer}".encode())
        lines = _truncate_lines([f"## {self.headline}", "", *self.intro_lines], remaining_bytes)
        if self.details:
            details = _truncate_lines(self.details, remaining_bytes - len("\n".join(lines).encode()))
            lines += ["", "<details><summary>Full results</summary>", "", *details, "", "</details>"]
        return "\n".join([marker, *lines, "", footer])


def _truncate_lines(lines: list[str], max_bytes: int) -> list[str]:
    return truncate_lines(lines, len(lines), "line", max_bytes)


def read_report(directory: Path, run_id: str, lane: str | None) -> tuple[Results, list[str]]:
    """Return the results and the lines of summary.md in `directory`.

    Raises `MissingReportError` unless workflow run `run_id` wrote them, for `lane` if it is given.
    """
    if not (directory / "results.json").exists():
        raise MissingReportError("This run wrote no report.")
    try:
        report_run_id = json.loads((directory / "manifest.json").read_bytes()).get("github_run_id", "")
        results, summary = (
            read_results(directory / "results.json"),
            (directory / "summary.md").read_text(encoding="utf-8"),
        )
    except OSError, ValueError, AttributeError, InvalidResultsFileError:
        raise MissingReportError("This run's report is corrupted.") from None
    if report_run_id != run_id or lane not in (None, results.run.lane):
        raise MissingReportError("This run wrote no report: the report directory belongs to another run.")
    return results, summary.split("\n")


def build_missing_report_publication(reason: MissingReportError, lane: str | None) -> Publication:
    """Return the publication for a `lane` whose report is missing for `reason`."""
    headline = f"No verdict from the {lane} lane." if lane else "No verdict."
    text = f"{reason} See the job's log."
    return Publication(headline, [text], commands=[format_workflow_command("error", text, title="evallanes")])


def build_run_publication(
    results: Results, summary: list[str], baseline: Path | None, job_result: str, project_path: str
) -> Publication:
    """Return the publication for `results` and the lines of their `summary`.

    `baseline` is the default branch's results.json, `job_result` is the result of the lane's job, and `project_path` is
    the project's path in the repository.
    """
    headline, details = summary[0].removeprefix("## "), summary[2:]
    intro_lines = []
    if results.run.verdict in ("pass", "no_threshold") and job_result != "success":
        # For example, an ordinary test in evals/ failed, or a re-run crashed and left the previous attempt's shard.
        intro_lines += [f"Reported verdict: {headline} See the job's log.", ""]
        headline = f"The {results.run.lane} lane's job did not succeed ({job_result})."
    changes = Changes()
    if baseline and (baseline_results := _read_baseline(baseline, results)):
        changes = compare_runs(results, baseline_results)
        intro_lines += render_changes_markdown(changes, results, "the default branch")
        details = remove_changes_section(details)
    elif baseline:
        intro_lines.append("There are no results from the default branch to compare with. A push to it stores them.")
    newly_failing_keys = {build_trial_key(results.trials[change.trial]) for change in changes.first_failing}
    return Publication(
        headline, intro_lines, details, list(iter_annotations(results, project_path, newly_failing_keys))
    )


def _read_baseline(path: Path, results: Results) -> Results | None:
    try:
        baseline = read_results(path)
    except InvalidResultsFileError:
        return None
    return baseline if find_comparable_run(results.run, [baseline.run]) else None
