"""Builds the shell command that reruns one trial."""

import re
import shlex

from evallanes.results.causes import RECORDING_CAUSES
from evallanes.results.run import RunSummary
from evallanes.results.trial import TrialResult


def format_rerun_command(trial: TrialResult, run: RunSummary, file: str, *, is_repeated: bool = False) -> str:
    """Return the shell command that reruns `trial`; `file` is its suite file.

    `is_repeated` is whether its scenario has repeats. A repeat with its own recording or fault parameters can be
    reproduced only by also running the earlier repeats.
    """
    case = trial.scenario if trial.row is None else f"{trial.scenario}/{trial.row}"
    path = f"./{file}" if file.startswith("-") else file
    lane_option = "--record" if trial.cause in RECORDING_CAUSES else f"--lane={run.lane}"
    argv = ["evallanes", "run", path, lane_option, f"--case={_escape_glob(case)}", f"--candidate={trial.candidate}"]
    if trial.fault and trial.cause not in RECORDING_CAUSES:
        argv.append(f"--fault={trial.fault}")
    if is_repeated or trial.repeat > 1:
        needs_earlier_repeats = trial.fault or trial.replies == "recorded" or trial.cause in RECORDING_CAUSES
        argv.append(f"--repeats={trial.repeat if needs_earlier_repeats else 1}")
    return shlex.join(argv)


def _escape_glob(name: str) -> str:
    """Return a glob that matches `name`. An unprintable character becomes a wildcard."""
    pattern = re.sub(r"[*?\[,]", r"[\g<0>]", name)
    return (
        pattern
        if pattern.isprintable()
        else "".join(character if character.isprintable() else "?" for character in pattern)
    )
