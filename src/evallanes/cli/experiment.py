"""`evallanes experiment`: compares a challenger with a baseline."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from evallanes.cli.progress import TerminalProgress
from evallanes.common.errors import DiagnosticCollector
from evallanes.common.text import escape_control_characters
from evallanes.config.discovery import discover_python_test_files
from evallanes.config.project import Project
from evallanes.execution.run import Run
from evallanes.experiments.driver import run_experiment
from evallanes.experiments.history import encode_experiment
from evallanes.experiments.options import ExperimentOptions
from evallanes.experiments.planning import ExperimentPlanner
from evallanes.experiments.policy import ExperimentPolicy
from evallanes.flags import get_argparse_settings
from evallanes.planning.builder import ExtraSuiteLoader
from evallanes.planning.plan import Plan
from evallanes.reporting.experiment.terminal import (
    format_estimates,
    format_experiment_header,
    format_experiment_summary,
)
from evallanes.reporting.output.records import publish_record
from evallanes.results.lane import LaneName
from evallanes.store.records import EXPERIMENTS_DIRECTORY
lazy from evallanes.cli.embedded_pytest import run_pytest
lazy from evallanes.pytest_plugin.function_host import FunctionHost
lazy from evallanes.pytest_plugin.hosted_session import HostedSession

_SHARED_RUN_FLAGS = ("case", "tag", "repeats", "concurrency", "max-cost")
_EXPERIMENT_FLAGS = {
    "setup": ("COMMAND", "a shell command, run once in each ref's worktree with no API key in its environment"),
    "limit": ("N", "only the first N tasks of the seeded order"),
    "metric": ("NAME", "compare the mean of this metric instead of the pass rate"),
    "margin": ("SHARE", "the drop in pass rate, or in the metric, that a pass rules out (default 0.1)"),
    "confidence": ("SHARE", "each wrong verdict has a probability of at most 1 - SHARE (default 0.95)"),
    "min-tasks": ("N", "the minimum number of tasks for a conclusive verdict (default 20)"),
    "void-retries": ("N", "retries of a void trial before its task is dropped (default 2)"),
    "max-dropped": ("SHARE", "the maximum share of dropped tasks for a conclusive verdict (default 0.1)"),
    "timeout": ("SECONDS", "the timeout of every trial, overriding scenarios and candidates"),
    "max-cost-ratio": ("RATIO", "a regression if the challenger costs more than this times the baseline"),
    "max-time-ratio": ("RATIO", "a regression if the challenger takes more than this times the baseline's time"),
    "seed": ("N", "the seed of the task order (default 0); a different seed starts a new experiment"),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes experiment` to `parser`."""
    parser.add_argument("paths", nargs="*", metavar="PATH", help="suite files or directories (default: evals/)")
    parser.add_argument("--baseline", required=True, metavar="ID[@REF]", help="a candidate, optionally at a git ref")
    parser.add_argument(
        "--challenger", metavar="ID[@REF]", help="as --baseline (default: the same candidate in the working tree)"
    )
    parser.add_argument("--lane", help="live, to compare prompts or models; deterministic (the default) replays")
    for name in _SHARED_RUN_FLAGS:
        settings: dict[str, Any] = get_argparse_settings(name)
        if name == "repeats":
            settings = {
                "metavar": "N|auto",
                "help": "repeats of each task; auto adds up to 10, until there is a verdict",
            }
        parser.add_argument(f"--{name}", dest=name, **settings)
    for name, (metavar, description) in _EXPERIMENT_FLAGS.items():
        parser.add_argument(f"--{name}", dest=name, metavar=metavar, help=description)
    parser.add_argument("--json", action="store_true", help="print only the record to stdout")


def execute(arguments: Namespace) -> int:
    """Run or resume the experiment that `arguments` define, and return its exit code."""
    flags = vars(arguments)
    has_auto_repeats = (flags["repeats"] or "").lower() == "auto"
    if has_auto_repeats:
        flags["repeats"] = "1"
    experiment_flags = {name: flags[name] for name in ("baseline", "challenger", *_EXPERIMENT_FLAGS)}
    options = ExperimentOptions.from_flags(experiment_flags | {"has_auto_repeats": has_auto_repeats})
    project, paths = Project.discover_from(Path.cwd()), [Path(path) for path in arguments.paths]
    command = partial(_run_and_print, project, paths, flags, options)
    lane_name = flags["lane"] or LaneName.DETERMINISTIC
    lane, _ = project.load_lane(lane_name, DiagnosticCollector())
    if not discover_python_test_files(project, paths or project.get_lane_paths(lane)):
        return command()
    run_pytest(project, paths, [f"--eval-lane={lane_name}"], session := HostedSession(command))
    return session.get_exit_code()


def _run_and_print(
    project: Project,
    paths: list[Path],
    flags: dict[str, Any],
    options: ExperimentOptions,
    load_python_suites: ExtraSuiteLoader | None = None,
    create_host: Callable[[Plan], FunctionHost] | None = None,
) -> int:
    """Run the experiment and print its verdict. The last two parameters are set for scenarios in Python."""
    planner, run_flags = ExperimentPlanner(options), {name: flags[name] for name in ("lane", *_SHARED_RUN_FLAGS)}
    terminal = sys.stderr if flags["json"] else sys.stdout
    with planner.build_plan(project, paths, run_flags, load_python_suites) as plan:
        design = planner.build_design(plan)
        host = create_host(design.plan) if create_host else None
        progress = _ExperimentProgress(terminal, host)
        run = partial(run_experiment, design, progress)
        record, exit_code = host.run_engine(run) if host else run()
    if not progress.has_begun:
        notice = f"No trial was run: this verdict is from {record.started_at[:10]}. Use another --seed to run again."
        print(*format_experiment_header(record), notice, sep="\n", file=terminal)
    print("", *format_experiment_summary(record), sep="\n", file=terminal)
    report_path = os.path.relpath(publish_record(project, EXPERIMENTS_DIRECTORY, record))
    print(f"Report: {escape_control_characters(report_path)}", file=terminal)
    if flags["json"]:
        sys.stdout.buffer.write(encode_experiment(project, record))
    return exit_code


class _ExperimentProgress(TerminalProgress):
    def __init__(self, stream: TextIO, host: FunctionHost | None) -> None:
        super().__init__(stream)
        self.has_begun, self._host = False, host

    def on_run_start(self, run: Run) -> None:
        assert isinstance(run.policy, ExperimentPolicy)
        self.has_begun, self._record = True, run.policy.record
        super().on_run_start(run)
        if self._host:
            self._host.attach_run(run)

    def _format_header(self) -> str:
        lines = [
            *format_experiment_header(self._record),
            *map(escape_control_characters, format_estimates(self._record)),
        ]
        if self._run.is_resumed:
            lines.append(f"Resumed with {self._resumed_count:,} finished.")
        return "\n".join(lines)
