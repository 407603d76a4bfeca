"""`evallanes run`. A project with Python scenarios is delegated to pytest, which collects and calls them."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.discovery import discover_python_test_files
from evallanes.config.project import Project
from evallanes.flags import RUN_FLAGS, get_argparse_settings
from evallanes.planning.builder import PlanBuilder, build_plan
from evallanes.planning.plan import Plan
from evallanes.results.lane import LaneName
lazy from evallanes.cli.embedded_pytest import run_pytest
lazy from evallanes.cli.progress import TerminalProgress, should_use_color
lazy from evallanes.cli.watch import watch_project
lazy from evallanes.execution.driver import run_and_report
lazy from evallanes.execution.policy import RunPolicy
lazy from evallanes.planning.cost_estimate import serialize_plan
lazy from evallanes.store.results_json import iter_results_json


def run_through_pytest(project: Project, paths: Sequence[Path], flags: Mapping[str, Any]) -> int:
    """Run the trials of `paths` in pytest with `flags` as --eval-* options, and return the exit code."""
    options = [] if flags["lane"] or flags["record"] else ["--eval-lane=deterministic"]
    for name, flag_value in flags.items():
        for value in flag_value if isinstance(flag_value, list) else [flag_value]:
            if value not in (None, False):
                options.append(f"--eval-{name}" if value is True else f"--eval-{name}={value}")
    return run_pytest(project, paths, options)


def run_in_terminal(plan: Plan, policy: RunPolicy | None = None) -> int:
    """Run `plan` with progress output, print the summary and return the exit code."""
    terminal = sys.stderr if plan.options.print_json else sys.stdout
    outcome = run_and_report(plan, TerminalProgress(terminal), use_color=should_use_color(terminal), policy=policy)
    print("", *outcome.lines, sep="\n", file=terminal)
    if plan.options.print_json:
        sys.stdout.buffer.writelines(iter_results_json(outcome.results))
    return outcome.exit_code


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes run` to `parser`."""
    parser.add_argument("paths", nargs="*", metavar="PATH", help="suite files or directories (default: evals/)")
    for name in RUN_FLAGS:
        settings: dict[str, Any] = get_argparse_settings(name)
        parser.add_argument(f"--{name}", dest=name, **settings)


def execute(arguments: Namespace) -> int:
    """Run or print the plan that `arguments` select, and return the exit code."""
    flags = {name: getattr(arguments, name) for name in RUN_FLAGS}
    project, paths = Project.discover_from(Path.cwd()), [Path(path) for path in arguments.paths]
    if flags["watch"]:
        return watch_project(project, paths, flags)
    default_lane = LaneName.LIVE if flags["record"] else LaneName.DETERMINISTIC
    lane, _ = project.load_lane(flags["lane"] or default_lane, DiagnosticCollector())
    if discover_python_test_files(project, paths or project.get_lane_paths(lane)):
        return run_through_pytest(project, paths, flags)
    with build_plan(project, paths, flags) as unsharded_plan:
        plan = PlanBuilder.from_plan(unsharded_plan).take_shard().build()
        if plan.options.print_plan:
            sys.stdout.buffer.writelines(serialize_plan(plan))
            return 0
        return run_in_terminal(plan)
