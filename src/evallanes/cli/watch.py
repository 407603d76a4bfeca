"""`evallanes run --watch`: validates its options, and connects each cycle to the terminal and to pytest."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evallanes.cli.progress import TerminalProgress, should_use_color
from evallanes.common.errors import DiagnosticCollector, SourceLocation, is_private_output_allowed
from evallanes.config.discovery import discover_python_test_files
from evallanes.config.project import Project
from evallanes.execution.run import Run
from evallanes.planning.builder import ExtraSuiteLoader
from evallanes.planning.options import RunOptions
from evallanes.planning.plan import Plan
from evallanes.watch.cycle import WatchCycle
from evallanes.watch.supervisor import WatchSupervisor
lazy from evallanes.cli.embedded_pytest import run_pytest
lazy from evallanes.pytest_plugin.function_host import FunctionHost
lazy from evallanes.pytest_plugin.hosted_session import HostedSession

_CHARGED_VARIABLE = "EVALLANES_WATCH_CHARGED_USD"
"""Passes the spend to the process that replaces this one, so that a restart does not renew the cap."""


def watch_project(project: Project, paths: Sequence[Path], flags: Mapping[str, Any]) -> int:
    """Run the trials that `paths` and `flags` select, then rerun on edits until a signal. Return the exit code."""
    options = RunOptions.from_flags(flags, "--", diagnostics := DiagnosticCollector())
    if not is_private_output_allowed():
        diagnostics.add(SourceLocation("--watch"), "a watch never ends, and CI is set", "Remove --watch, or unset CI.")
    diagnostics.raise_if_any()
    run_cycle = partial(_run_cycle, project.root, paths, flags, options)
    charged_usd = float(os.environ.pop(_CHARGED_VARIABLE, 0))
    supervisor = WatchSupervisor(project, run_cycle, charged_usd, is_recording=options.record)
    if signal_number := supervisor.watch(use_color=should_use_color(sys.stdout)):
        return 128 + signal_number
    print("\nThe installed packages have changed. Restarting.", flush=True)
    environment = os.environ | {_CHARGED_VARIABLE: repr(supervisor.state.charged_usd)}
    return os.execve(sys.executable, [sys.executable, "-P", "-m", "evallanes", *sys.argv[1:]], environment)


def _run_cycle(
    root: Path, paths: Sequence[Path], flags: Mapping[str, Any], options: RunOptions, cycle: WatchCycle
) -> None:
    project = Project(root)

    def run_affected_trials(
        load_suites: ExtraSuiteLoader | None = None, create_host: Callable[[Plan], FunctionHost] | None = None
    ) -> int:
        is_first = not cycle.report.state.digests
        with cycle.build_plan(project, paths, flags, load_suites) as full_plan:
            if plan := cycle.select_affected_trials(full_plan, starts_with_failures=options.last_failed):
                sys.stdout.flush()
                host = create_host(plan) if create_host else None
                progress = _WatchProgress(cycle, host, prints_header=is_first)
                run = partial(cycle.run_plan, plan, progress, use_color=use_color)
                host.run_engine(run) if host else run()
        return 0

    use_color = should_use_color(sys.stdout)
    lane, _ = project.load_lane(options.lane, DiagnosticCollector())
    if not discover_python_test_files(project, paths or project.get_lane_paths(lane)):
        run_affected_trials()
        return
    run_pytest(project, paths, [f"--eval-lane={options.lane.value}"], session := HostedSession(run_affected_trials))
    session.get_exit_code()


class _WatchProgress(TerminalProgress):
    def __init__(self, cycle: WatchCycle, host: FunctionHost | None, *, prints_header: bool) -> None:
        super().__init__(sys.stdout)
        self._cycle, self._host, self._prints_header = cycle, host, prints_header

    def on_run_start(self, run: Run) -> None:
        self._cycle.attach_run(run)
        super().on_run_start(run)
        if self._host:
            self._host.attach_run(run)

    def _print_header(self) -> None:
        if self._prints_header:
            super()._print_header()
