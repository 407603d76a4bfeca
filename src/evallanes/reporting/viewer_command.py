"""Builds the shell command that opens one trial in the transcript viewer."""

import os
import shlex
from dataclasses import dataclass
from typing import Self

from evallanes.common.errors import is_private_output_allowed
from evallanes.common.text import escape_control_characters
from evallanes.reporting.formatting import format_trial_name
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult


def get_trial_id(trial: TrialResult) -> str:
    """Return the printable name by which `--open` and the viewer's links identify `trial`."""
    return escape_control_characters(format_trial_name(trial))


def get_download_directory(workflow_run_id: str, subject: str) -> str:
    """Return the directory into which a job summary's command downloads the archives of a lane or an experiment."""
    return f"transcripts-{workflow_run_id}-{subject}"


@dataclass(frozen=True, slots=True)
class TranscriptSource:
    """The `arguments` of `evallanes show` that select a run's transcripts, and the `prerequisite` step, if any."""

    arguments: tuple[str, ...]
    prerequisite: str = ""

    @classmethod
    def from_run(cls, run: RunSummary) -> Self:
        """Return the source for the reader of a report on `run` that this process writes."""
        if run.has_archive:
            path, prerequisite = ".evallanes/transcripts.age", "Replace KEY with your private key's file."
            if workflow_run_id := os.environ.get("GITHUB_RUN_ID"):
                path = get_download_directory(workflow_run_id, run.lane)
                prerequisite = f"First run the job summary's download command. {prerequisite}"
            return cls((f"--archive={path}", "--identity=KEY"), prerequisite)
        if is_private_output_allowed():
            return cls((str(run.number),))
        # On the reader's machine, this run's number would select an unrelated run.
        return cls((), "CI kept no transcript, so first run the rerun command on your machine.")

    def format_command(self, trial: TrialResult) -> str:
        """Return the command that opens `trial`."""
        return shlex.join(["evallanes", "show", *self.arguments, "--web", f"--open={get_trial_id(trial)}"])
