"""Implements `evallanes worker approve`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from evallanes.common.errors import DiagnosticCollector, InputError, SourceLocation, suggest_name
from evallanes.config.base import filter_valid_options
from evallanes.config.project import Project
from evallanes.reporting.formatting import format_count
from evallanes.reporting.terminal import format_table
from evallanes.workspace.capabilities import WorkerCapabilities
from evallanes.workspace.requests import is_valid_id
from evallanes.workspace.worker.approval import Approval
from evallanes.workspace.worker.capability_scan import CapabilityScan


def write_approval(
    project: Project, paths: Sequence[str], flags: Mapping[str, Any], *, follows_edits: bool
) -> WorkerCapabilities:
    """Replace the approval of `project` with the suite `paths` and `flags`, and return the capabilities.

    Pins the current digests unless `follows_edits`. An approval that names only logs leaves a worker that follows
    edits to suites doing so. Raises `InputError`, and then changes nothing.
    """

    def make_relative(path: str) -> str:
        return os.path.relpath(Path(path).expanduser(), project.root)

    diagnostics = DiagnosticCollector()
    settings: dict[str, Any] = {"paths": list(map(make_relative, paths)), "logs": {}}
    for path in settings["paths"]:
        if Path(path).parts[:1] == ("..",):  # The suite's name would reveal a path on this machine.
            diagnostics.add(
                SourceLocation(path),
                "the path is outside the project",
                "Approve it in its project, or symlink it into evals/.",
            )
    for entry in flags["log"]:
        name, _, path = entry.partition("=")
        if not (path and is_valid_id(name)) or name in settings["logs"]:
            hint = "Use the form support=logs/support.jsonl, with a unique name of letters, digits, '-' and '_'."
            diagnostics.add(SourceLocation("--log"), "the value must be NAME=PATH", hint)
        else:
            settings["logs"][name] = make_relative(path)
    settings["criteria"] = flags["criteria"] and make_relative(flags["criteria"])
    settings |= filter_valid_options(
        Approval, {name: flags[name] for name in ("judge", "max-repeats", "max-cost")}, "--", diagnostics
    )
    candidate_ids = [name.strip() for entry in flags["candidate"] for name in entry.split(",")]
    approval = Approval.model_validate(settings | {"candidates": candidate_ids})
    scan = CapabilityScan(project.root, approval)
    diagnostics.items += scan.diagnostics.items
    capabilities = scan.capabilities
    if candidate_ids and scan.all_candidate_ids:
        for profile in capabilities.candidates:
            if profile.name not in scan.all_candidate_ids:
                hint = suggest_name(profile.name, scan.all_candidate_ids)
                diagnostics.add(SourceLocation("--candidate"), f"unknown candidate '{profile.name}'", hint)
    if not (diagnostics.items or capabilities.suites or capabilities.logs):
        diagnostics.add(SourceLocation("evals"), "there is nothing to approve", "Write a suite here, or pass --log.")
    diagnostics.raise_if_any()
    if not follows_edits:
        pinned_settings = {
            "paths": [make_relative(str(path)) for path in scan.suite_paths.values()],
            "candidates": [profile.name for profile in capabilities.candidates],
            "max_cost": capabilities.max_cost_usd,
            "pins": scan.pins,
        }
        log_approval = approval.model_copy(update={"pins": scan.pins, "pins_only_logs": True})
        names_only_logs = approval.logs and not (approval.paths or approval.candidates)
        if names_only_logs and _follows_suite_edits(project, is_local=False):
            approval = log_approval
        elif names_only_logs and _follows_suite_edits(project, is_local=True):
            approval = approval.model_copy(update=pinned_settings | {"local": log_approval})
        else:
            approval = approval.model_copy(update=pinned_settings)
    approval.write(project)
    return capabilities


def _follows_suite_edits(project: Project, *, is_local: bool) -> bool:
    with suppress(InputError):
        return Approval.read(project, is_local=is_local).follows_suite_edits
    return False


def read_effective_approval(project: Project) -> Approval:
    """Return the approval of the server's own worker if `project` has a SQLite workspace, or else of a paired one."""
    return Approval.read(project, is_local=(project.state_directory / "workspace.sqlite").exists())


def describe_edit_policy(approval: Approval) -> str:
    """Return the sentence that says which edits need another `approval`."""
    if approval.pins is None:
        return "Edited files stay approved."
    if approval.pins_only_logs:
        return "Edited suites and candidates stay approved. Approve again after editing criteria or their graders."
    exception = " The worker of `evallanes serve` follows edits to suites and candidates." if approval.local else ""
    return f"Approve again after editing any of these, or use --follow-edits.{exception}"


def format_capabilities(capabilities: WorkerCapabilities) -> Iterator[str]:
    """Yield the terminal lines that list `capabilities`."""
    obstacles = capabilities.describe_obstacles()
    rows = [["approved", "name", "digest", "state", ""]]
    for kind, profiles in (
        ("suite", capabilities.suites),
        ("candidate", capabilities.candidates),
        ("log", capabilities.logs),
    ):
        for profile in profiles:
            notes = [profile.model or profile.agent, obstacles.get(profile.name)] if kind == "candidate" else []
            rows.append([kind, profile.name, profile.digest or "-", profile.state, "; ".join(filter(None, notes))])
    if capabilities.judge:
        rows.append(["judge", capabilities.judge.name, "-", capabilities.judge.state, ""])
    yield from format_table(rows)
    yield ""
    for lane, problem in capabilities.lane_problems.items():
        yield f"{'Nothing can' if lane == 'live' else f'The {lane} lane cannot'} run: {problem}"
    if lanes := sorted({cell.lane for cell in capabilities.cells} - capabilities.lane_problems.keys()):
        yield f"Lanes: {', '.join(lanes)}."
    yield (
        f"Each evaluation may have {format_count(capabilities.max_repeats, 'repeat')} "
        f"and spend {capabilities.max_cost_usd:g} USD."
    )
