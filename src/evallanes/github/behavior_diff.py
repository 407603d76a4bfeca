"""Builds the section of a pull request comment that compares the recordings with those of the base branch."""

from contextlib import suppress
from pathlib import Path

from evallanes.common.git import GitError, find_commit, query_git, run_git
from evallanes.config.project import Project
from evallanes.diffing.comparison import compare_recordings
from evallanes.diffing.markdown import render_diff_markdown
from evallanes.diffing.snapshots import RECORDINGS_SUFFIX
from evallanes.github.job import Job
from evallanes.results.run import Results

_FETCH_TIMEOUT_SECONDS = 60
_MISSING_BASE = (
    "The recordings were not compared, because the checkout lacks the base commit. "
    "Set `fetch-depth: 2` on actions/checkout."
)
_FAILED_COMPARISON = "The recordings could not be compared. Run `evallanes diff` with the base branch to see why."


def render_behavior_section(project: Project, job: Job, results: Results) -> list[str]:
    """Return the Markdown lines for the pull request of `job`, or none if no recording differs. Never raises."""
    try:
        if commit := _find_base_commit(project.root, job):
            names = {name for trial in results.trials for name in (trial.scenario, trial.row, trial.candidate) if name}
            diff = compare_recordings(project, commit, is_public=True, known_names=names)
            return ["", *render_diff_markdown(diff)] if diff.has_differences else []
        return ["", _MISSING_BASE] if query_git(project.root, "ls-files", "--", f"*{RECORDINGS_SUFFIX}/*") else []
    except Exception:  # The diff must not affect the gate, and an exception's message may quote a recording.
        return ["", _FAILED_COMPARISON]


def _find_base_commit(root: Path, job: Job) -> str | None:
    """Return the commit from which the checkout differs only by the pull request, if it is available."""
    # Unlike `rev-parse`, this reads the parents of a shallow clone's oldest commit.
    header = query_git(root, "cat-file", "commit", "HEAD").partition("\n\n")[0].splitlines()
    parents = [line.removeprefix("parent ") for line in header if line.startswith("parent ")]
    if len(parents) != 2 or find_commit(root, "HEAD") == job.commit:
        # The workflow checked out the branch instead of GitHub's merge commit.
        base = job.base_commit and find_commit(root, job.base_commit)
        return base and query_git(root, "merge-base", base, "HEAD")
    if not find_commit(root, parents[0]):
        with suppress(GitError):
            options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
            run_git(root, "fetch", *options, "origin", parents[0], timeout=_FETCH_TIMEOUT_SECONDS)
    return find_commit(root, parents[0])
