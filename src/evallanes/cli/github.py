"""`evallanes github`: publishes a report to a job summary and a pull request.

For a lane it exits 0 if there was a report, because the run's own exit code is the verdict. For an experiment it
exits with the verdict, since a team may allow an inconclusive one.
"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import quote

from evallanes.common.errors import is_archive_enabled
from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.github.annotations import format_workflow_command
from evallanes.github.archive_commands import format_archive_section
from evallanes.github.job import Job
from evallanes.github.publish import (
    MissingReportError,
    Publication,
    build_missing_report_publication,
    build_run_publication,
    read_report,
)
from evallanes.github.requirements import list_node_directories, list_npm_packages, list_pip_packages
from evallanes.results.lane import LaneName
from evallanes.results.run import ExitCode
lazy from evallanes.github.api import CommentError, CommentForbiddenError, PullRequestClient
lazy from evallanes.github.behavior_diff import render_behavior_section
lazy from evallanes.github.experiment import build_experiment_publication

_PACKAGE_LISTERS = {"npm": list_npm_packages, "pip": list_pip_packages, "node": list_node_directories}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes github` to `parser`."""
    parser.add_argument("--lane", type=LaneName, choices=list(LaneName), help="the lane that this job ran")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="RESULTS.json",
        help="the default branch's results, to compare a pull request with",
    )
    parser.add_argument(
        "--job-result",
        choices=("success", "failure", "cancelled", "skipped"),
        default="success",
        help="the result of the step or jobs that ran the lane, so that a failed job is never reported as a pass",
    )
    parser.add_argument(
        "--experiment",
        type=Path,
        metavar="RECORD.json",
        help="publish this output of `evallanes experiment --json` instead of a report, and exit with its verdict",
    )
    parser.add_argument(
        "--inconclusive",
        choices=("block", "allow"),
        default="block",
        help="whether an inconclusive experiment exits 3 (the default) or 0",
    )
    parser.add_argument(
        "--packages",
        choices=tuple(_PACKAGE_LISTERS),
        help="only print the packages of the lane's agent programs; for node, the project's package directories",
    )


def execute(arguments: Namespace) -> int:
    """Publish the report or experiment that `arguments` select, and return the exit code."""
    project, lane = Project.discover_from(Path.cwd()), arguments.lane
    if arguments.packages:
        print(*_PACKAGE_LISTERS[arguments.packages](project, lane or LaneName.DETERMINISTIC))
        return 0
    job = Job.from_environment()
    directory = (
        project.root.relative_to(job.workspace).as_posix() if project.root.is_relative_to(job.workspace) else "."
    )
    if arguments.experiment:
        allows_inconclusive = arguments.inconclusive == "allow"
        publication, exit_code = build_experiment_publication(
            arguments.experiment, arguments.job_result, allows_inconclusive=allows_inconclusive
        )
        if is_archive_enabled() and arguments.job_result != "skipped":
            publication.intro_lines += format_archive_section(job, "experiment")
        _publish(job, publication, "experiment", directory)
        return exit_code
    try:
        results, summary = read_report(project.report_directory, job.run_id, lane)
    except MissingReportError as reason:
        publication, exit_code = build_missing_report_publication(reason, lane), ExitCode.NO_VERDICT
        if lane and is_archive_enabled():  # A killed run uploads its journal.
            publication.details = format_archive_section(job, lane)
    else:
        baseline = arguments.baseline if job.pull_request else None
        publication, exit_code = (
            build_run_publication(results, summary, baseline, arguments.job_result, directory),
            ExitCode.PASSED,
        )
        lane = results.run.lane
        if job.pull_request and lane == LaneName.DETERMINISTIC:
            publication.intro_lines += render_behavior_section(project, job, results)
        if results.run.has_archive:
            publication.details[:0] = format_archive_section(job, lane)
    _publish(job, publication, lane or LaneName.DETERMINISTIC, directory)
    return exit_code


def _publish(job: Job, publication: Publication, subject: str, directory: str) -> None:
    print(escape_control_characters(publication.headline), *publication.commands, sep="\n", flush=True)
    try:
        with job.summary.open("a", encoding="utf-8") as file:
            file.write(publication.render_summary())
    except OSError as error:
        print(format_workflow_command("notice", f"The job's summary was not written: {error.strerror}."))
    if job.pull_request:
        print(_post_comment(job, publication, f"<!-- evallanes {subject} {quote(directory)} -->"))


def _post_comment(job: Job, publication: Publication, marker: str) -> str:
    """Post the pull request comment and return a status line. An API error does not affect the gate."""
    token = os.environ.get("GITHUB_TOKEN", "").strip()
    if not (token and job.api_url and job.pull_request):
        return "No comment: this step has no GITHUB_TOKEN or GITHUB_API_URL."
    links = []
    if job.commit:
        links.append(f"Commit {job.commit}")
    if job.run_url:
        links.append(f"[Full report]({job.run_url})")
    body = publication.render_comment(marker, " · ".join(links))
    try:
        is_posted = PullRequestClient(job.api_url, token, job.repository, job.pull_request).upsert_comment(
            marker, body, job.commit
        )
    except CommentForbiddenError:
        return format_workflow_command(
            "notice", "No comment: the token is read-only, as for a fork. See the job summary."
        )
    except CommentError as error:
        return format_workflow_command("notice", f"The comment was not updated: {error}. See the job summary.")
    return (
        "The pull request's comment is up to date." if is_posted else "No comment: the pull request has a newer commit."
    )
