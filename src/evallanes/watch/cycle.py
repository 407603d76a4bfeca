"""One cycle of a watch, in a fork of the watching process: plan, select what the edits affect, and run it."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallanes.agents.library_servers import ServerSpec, WatchContext
from evallanes.agents.python import PythonAgent
from evallanes.common.errors import DiagnosticCollector
from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.execution.driver import RunObserver, RunOutcome, run_and_report
from evallanes.execution.run import Run
from evallanes.planning.builder import ExtraSuiteLoader, PlanBuilder, build_plan
from evallanes.planning.last_failed import get_trial_cell_key, select_failed_positions
from evallanes.planning.plan import Plan
from evallanes.reporting.formatting import format_count, format_usd
from evallanes.reporting.terminal import MAX_EXPLAINED_FAILURES, colorize_labels, explain_trial
from evallanes.store.database import Store
from evallanes.watch.impact import ImpactAnalysis
from evallanes.watch.state import TrialKey, WatchState, format_trial_names

_MIN_CAP_USD = 1e-9


@dataclass(slots=True)
class CycleReport:
    """What a cycle tells the watching process. It is sent again whenever a crash would lose a change to it."""

    state: WatchState
    files: set[Path] = field(default_factory=set)
    """The files that the trials depend on."""
    input_files: set[Path] = field(default_factory=set)
    """Those of `files` that no run writes."""
    run_number: int | None = None
    logs: dict[tuple[str, ServerSpec | None], Path] = field(default_factory=dict)
    has_stale_server: bool = False
    module_names: list[str] = field(default_factory=list)
    """The modules that the harness imported, which later cycles can inherit."""
    model_names: list[str] = field(default_factory=list)
    """Likewise, the pydantic models that it built."""


class WatchCycle:
    """Updates `state` with a run in `context`. `send_report` passes the report to the watching process."""

    def __init__(self, state: WatchState, context: WatchContext, send_report: Callable[[CycleReport], None]) -> None:
        self.report = CycleReport(state, logs=context.logs)
        self._state = state
        self._context = context
        self._send_report = send_report

    def build_plan(
        self, project: Project, paths: Sequence[Path], flags: Mapping[str, Any], load_suites: ExtraSuiteLoader | None
    ) -> Plan:
        """Return the plan of all trials that `paths` and `flags` select, including those of `load_suites`."""
        return build_plan(project, paths, {**flags, "last-failed": False}, load_extra_suites=load_suites)

    def select_affected_trials(self, plan: Plan, *, starts_with_failures: bool) -> Plan | None:
        """Return `plan` with only the trials to run and what remains of its cap, or None if there are none."""
        state, is_first = self._state, not self._state.digests
        positions = self._invalidate_trials(plan)
        if is_first and starts_with_failures:
            failed_positions = set(select_failed_positions(plan, "--", diagnostics := DiagnosticCollector()))
            for diagnostic in diagnostics.items:
                print(f"--last-failed: {diagnostic.message}.")
            state.omit_trials({key for key, position in positions.items() if position not in failed_positions})
        state.has_error = False
        state.cap_usd = plan.cap.usd if plan.options.lane.is_live else None
        self._send_report(self.report)
        if not (keys := [key for key in positions if key not in state.labels]):
            if not is_first:
                print("No trial is affected.")
            return None
        if state.cap_usd is not None:
            if (remaining_usd := state.cap_usd - state.charged_usd) < _MIN_CAP_USD:
                print(f"The cap of {format_usd(state.cap_usd)} is spent, so nothing runs. Raise it to spend more.")
                return None
            if not (is_first or state.may_spend):
                print("The run itself may have made this change, so nothing is spent on it. Save again to rerun.")
                return None
            if is_first:
                print(
                    f"This lane is live: each rerun spends, and one cap of {format_usd(plan.cap.usd)} covers them all."
                )
            plan = replace(plan, cap=replace(plan.cap, usd=remaining_usd))
        if not is_first:
            print(f"Rerunning {len(keys):,} of {format_count(len(positions), 'trial')}: {format_trial_names(keys)}")
        for candidate in plan.candidates:
            if isinstance(candidate.agent, PythonAgent):
                candidate.agent.watch_context = self._context
        return PlanBuilder.from_plan(plan).narrow([positions[key] for key in keys]).take_shard().build()

    def attach_run(self, run: Run) -> None:
        """Register `run` before it spends, so that even a crash is charged to the watch's cap."""
        self._run, self._context.stop_run = run, run.stop
        self.report.run_number = run.summary.number
        self._send_report(self.report)
        if self._context.has_stale_server:
            run.stop()

    def run_plan(self, plan: Plan, observer: RunObserver, *, use_color: bool) -> None:
        """Run `plan` with `observer`, which must call `attach_run`, and print its failures."""
        outcome = run_and_report(plan, observer, use_color=use_color)
        if not self._context.has_stale_server:
            is_gate_unmet = self._state.add_results(outcome.results)
            lines = outcome.lines if is_gate_unmet else self._explain_failures(plan, outcome)
            for line in colorize_labels(lines, color=use_color):
                print(line)

    def _invalidate_trials(self, plan: Plan) -> dict[TrialKey, int]:
        """Forget the outcomes that the edits affect, and return the position of each trial of `plan`."""
        state = self._state
        impact = ImpactAnalysis(plan, state.changed_files, state.read_files)
        positions, digests, affected_keys, gated_cells = {}, {}, set(), set()
        for trial in plan.iter_trials():
            key = get_trial_cell_key(trial), trial.repeat
            positions[key], digests[key] = trial.position, impact.compute_definition_digest(trial)
            if digests[key] != state.digests.get(key) or impact.has_changed_dependency(trial):
                affected_keys.add(key)
            if trial.cell_key and (key in affected_keys or key not in state.labels):
                gated_cells.add(key[0])
        # `xfail` and `min_pass_rate` apply to all repeats together.
        state.invalidate_trials(digests, affected_keys | {key for key in digests if key[0] in gated_cells})
        self.report.files, self.report.input_files = impact.files, impact.input_files
        return positions

    def _explain_failures(self, plan: Plan, outcome: RunOutcome) -> list[str]:
        run, lines = self._run, []
        indexes = sorted(index for index, result in run.results.items() if result.needs_attention)
        if indexes:
            with Store(plan.project.state_directory) as store:
                for index in indexes[:MAX_EXPLAINED_FAILURES]:
                    transcript = store.load_transcript(run.summary.number, index)
                    lines += explain_trial(run.results[index], transcript, outcome.results.run)
            if (other_count := len(indexes) - MAX_EXPLAINED_FAILURES) > 0:
                lines.append(f"`evallanes show` explains the other {other_count:,}.")
            report_path = os.path.relpath(plan.project.report_directory / "index.html")
            lines.append(f"Report: {escape_control_characters(report_path)}")
        if outcome.results.run.status == "capped":
            lines.append("The cap stopped this run. Restart with a higher --max-cost to spend more.")
        return [*lines, *map(escape_control_characters, run.closing_notices)]
