"""Converts an experiment's verdict into a job summary, a comment and the check's exit code."""

from pathlib import Path

from evallanes.github.annotations import format_workflow_command
from evallanes.github.publish import Publication
from evallanes.reporting.experiment.formatting import format_experiment_verdict
from evallanes.reporting.experiment.markdown import render_experiment_markdown
from evallanes.reporting.markdown import escape_markdown
from evallanes.results.experiment import EXIT_CODES, Experiment
from evallanes.results.run import ExitCode
from evallanes.store.database import deserialize_json


def build_experiment_publication(
    path: Path, job_result: str, *, allows_inconclusive: bool
) -> tuple[Publication, ExitCode]:
    """Return the publication and exit code for the experiment record at `path`.

    A `job_result` other than success or skipped always blocks, since the record may be from an earlier attempt.
    `allows_inconclusive` lets an inconclusive or skipped experiment pass.
    """
    if job_result == "skipped":
        reason = "The experiment runs only for branches of this repository, since it needs the API keys."
        return _build_inconclusive_result("No verdict: the experiment did not run.", [reason], allows_inconclusive)
    if job_result != "success":
        return _build_failure_result(f"The experiment's job was not approved, or did not succeed ({job_result}).")
    try:
        experiment = deserialize_json(Experiment, path.read_bytes())
    except OSError, ValueError:
        return _build_failure_result("The experiment's job wrote no readable record.")
    verdict, lines = format_experiment_verdict(experiment), render_experiment_markdown(experiment)
    if experiment.verdict == "inconclusive":
        return _build_inconclusive_result(verdict, lines, allows_inconclusive)
    commands = (
        [format_workflow_command("error", verdict, title="evallanes")] if experiment.verdict == "regression" else []
    )
    return Publication(escape_markdown(verdict), lines, commands=commands), EXIT_CODES[experiment.verdict]


def _build_inconclusive_result(verdict: str, lines: list[str], is_allowed: bool) -> tuple[Publication, ExitCode]:
    effect = "passes" if is_allowed else "fails"
    summary_lines = [
        f"**This check {effect} without a verdict.** The variable `EVALLANES_INCONCLUSIVE` controls this.",
        "",
        *lines,
    ]
    commands = [format_workflow_command("warning" if is_allowed else "error", verdict, title="evallanes")]
    exit_code = ExitCode.PASSED if is_allowed else ExitCode.NO_VERDICT
    return Publication(escape_markdown(verdict), summary_lines, commands=commands), exit_code


def _build_failure_result(reason: str) -> tuple[Publication, ExitCode]:
    text = f"{reason} See the job's log."
    commands = [format_workflow_command("error", text, title="evallanes")]
    return Publication("No verdict from the experiment.", [text], commands=commands), ExitCode.NO_VERDICT
