"""Creates a plan's run in the store, or finds the stored run that it resumes."""

import os
from copy import replace
from datetime import UTC, datetime
from typing import Any

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.salt import load_salt
from evallanes.history.trial_table import build_trial_table
from evallanes.loading.candidate import LoadedCandidate
from evallanes.planning.bundle import build_bundle, compute_candidate_digest, compute_scenario_digest
from evallanes.planning.digests import (
    compute_digest,
    compute_input_digests,
    compute_options_digest,
    compute_trials_digest,
    get_file_digests,
)
from evallanes.planning.plan import Plan, TrialGroup
from evallanes.planning.unfinished_runs import (
    MAX_RUNS_SEARCHED,
    describe_unfinished_run,
    find_unfinished_run,
    pick_unfinished_run,
)
from evallanes.results.run import CandidateInfo, RunSummary, ScenarioInfo, ShardInfo
from evallanes.results.trend import FULL_LANE_SELECTION, SELECTION_COMPONENT
from evallanes.store.database import Store, StoredRun
from evallanes.store.records import save_record
lazy from evallanes.agents.source_files import SourceFiles
lazy from evallanes.planning.shard_digests import FILES_PART, hash_files_digest

_CHANGED_INPUT_HINT = "Revert the change, or omit --resume to start a new run."
_FIELDS_PRESERVED_ON_RESUME = ("number", "id", "date", "started_at", "seed", "seconds")


def create_or_resume_run(plan: Plan, store: Store, notices: list[str]) -> tuple[RunSummary, bool]:
    """Return the summary of the run of `plan`, and whether it is resumed.

    Appends to `notices` if a new paid run duplicates an unfinished one.
    """
    full_plan = plan.selection.unsharded or plan
    request, inputs = compute_options_digest(plan), compute_input_digests(full_plan)
    selection, summary = (
        compute_digest(request, compute_trials_digest(full_plan)),
        _build_summary(plan, full_plan, inputs),
    )
    inputs = _hash_imported_modules(full_plan) | inputs
    run_inputs = {
        "inputs": inputs,
        "cap_source": plan.cap.source,
        "request": request,
        "series": _compute_series_digest(plan),
    }
    unfinished_run = None
    if plan.options.resume or plan.options.lane.is_live:
        unfinished_run = find_unfinished_run(store, selection, inputs, summary.bundle)
    if plan.options.resume and (stored_run := unfinished_run or _find_run_to_resume(plan, store, selection)):
        return _resume_unchanged_run(plan, summary, store, stored_run, run_inputs), True
    if unfinished_run:
        notices.append(describe_unfinished_run(store, unfinished_run, is_recording=plan.options.record))
    with store.create_run(selection, run_inputs) as summary.number:
        if plan.options.seed is None:
            summary.seed = int(compute_digest(plan.lane.seed, summary.date, summary.number)[:7], 16)
        store.save_summary(summary)
        save_record(
            store, summary.number, build_trial_table(plan)
        )  # Lets a killed run's report list every planned trial.
    return summary, False


def open_run_by_identity(plan: Plan, store: Store, identity: str) -> tuple[RunSummary, bool]:
    """Return the summary of the run with `identity`, and whether it existed. `identity` must cover all its inputs."""
    summary, run_inputs = _build_summary(plan, plan, {}), {"cap_source": plan.cap.source}
    if stored_runs := store.list_runs(limit=1, selection=identity):
        stored_run = stored_runs[0]
        return _continue_run(plan, summary, store, stored_run, stored_run.setup | run_inputs), True
    with store.create_run(identity, run_inputs) as summary.number:
        store.save_summary(summary)
    return summary, False


def _build_summary(plan: Plan, full_plan: Plan, inputs: dict[str, str]) -> RunSummary:
    """Return a new summary. Every shard lists all scenarios and candidates, so any can lead a merge."""
    lane, options, selection_info, bundle = plan.lane, plan.options, plan.selection, build_bundle(full_plan)
    may_have_trend = bool(options.lane.is_live or options.history or options.shard)
    return RunSummary(
        number=0,
        lane=options.lane,
        bundle_id=compute_digest(bundle),
        started_at=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=options.seed or 0,
        planned=len(plan.positions),
        cap_usd=plan.cap.usd,
        min_scored=lane.min_scored,
        min_pass_rate=lane.min_pass_rate,
        min_metrics=dict(lane.min_metrics),
        scenarios=[_build_scenario_info(plan, group, includes_digest=may_have_trend) for group in full_plan.groups],
        candidates=_build_candidate_infos(plan, full_plan.candidates, includes_digest=may_have_trend),
        id=selection_info.run_id or os.urandom(8).hex(),
        date=selection_info.day.isoformat(),
        week=selection_info.week,
        bundle=bundle,
        shard=_build_shard_info(plan, full_plan, inputs),
        untried_faults=_list_requested_faults(full_plan, bundle),
    )


def _list_requested_faults(plan: Plan, bundle: dict[str, str]) -> list[str]:
    """Return the faults that must be tried. The lane's `faults` setting applies only if the full lane is selected."""
    if plan.options.fault or (plan.lane.faults and bundle[SELECTION_COMPONENT] == FULL_LANE_SELECTION):
        return list(dict.fromkeys(trial.fault for trial in plan.iter_trials() if trial.fault))
    return []


def _build_scenario_info(plan: Plan, group: TrialGroup, *, includes_digest: bool) -> ScenarioInfo:
    scenario, location = group.scenario, group.scenario.node.location
    task_digest = scenario.task_digest and load_salt(plan.project.root).hash_digest(scenario.task_digest)
    info = ScenarioInfo(group.suite.name, scenario.settings.id, location.file, location.line, task_digest)
    if (suite_file := plan.project.get_text_file(group.suite.path).name) != location.file:
        info.included_by = suite_file
    info.digest = (
        load_salt(plan.project.root).hash_with_id(compute_scenario_digest(plan, group)) if includes_digest else None
    )
    return info


def _build_candidate_infos(
    plan: Plan, candidates: list[LoadedCandidate], *, includes_digest: bool
) -> list[CandidateInfo]:
    infos: dict[str, CandidateInfo] = {}
    for candidate in candidates:
        agent, settings = candidate.agent, candidate.agent.candidate
        missing_variables = candidate.route.missing_variables if candidate.route else ()
        info = CandidateInfo(candidate.id, settings.agent, settings.model, missing_variables, agent.is_metered)
        if includes_digest:
            # Suites may define different candidates with one id. False stays, because it is part of stored digests.
            previous_digest = infos[candidate.id].digest if candidate.id in infos else False
            info.digest = compute_digest(compute_candidate_digest(plan, candidate), previous_digest)
        infos[candidate.id] = info
    for info in infos.values():
        info.digest = info.digest and load_salt(plan.project.root).hash_with_id(info.digest)
    return list(infos.values())


def _build_shard_info(plan: Plan, full_plan: Plan, inputs: dict[str, str]) -> ShardInfo | None:
    if not plan.options.shard:
        return None
    layout = [
        (group.start, group.repeats, group.faults, compute_digest(list(group.rows))) for group in full_plan.groups
    ]
    shared_digests = {
        "EVALLANES_RUN_ID": plan.selection.run_id or "",
        "week of the schedule": str(plan.selection.week),
        "list of trials": compute_digest(compute_trials_digest(full_plan), layout, len(full_plan.positions)),
        FILES_PART: hash_files_digest(plan.project.root, compute_digest(sorted(inputs.values()))),
        "min_pass_rate or min_scored": compute_digest(plan.lane.min_pass_rate, plan.lane.min_scored),
    }
    shard_indexes = set(plan.positions)
    ranks = [rank for rank, trial_index in enumerate(full_plan.positions) if trial_index in shard_indexes]
    return ShardInfo(*plan.options.shard, len(full_plan.positions), shared_digests, ranks)


def _hash_imported_modules(plan: Plan) -> dict[str, str]:
    """Return the digests of the project modules that Python scenarios, checks and tools import, by file name."""
    if not (entry_files := {path for group in plan.groups for path in group.scenario.files if path.suffix == ".py"}):
        return {}
    project = plan.project
    modules = SourceFiles(project, entry_files, [project.root, project.root / "src", project.evals_directory]).files
    contents = get_file_digests(plan, (path for path in modules if path.suffix == ".py"))
    return {project.get_text_file(path).name: content for path, content in contents.items()}


def _compute_series_digest(plan: Plan) -> str:
    """Return a digest of the shard and run id. --resume ignores runs for which it differs."""
    return compute_digest(plan.options.shard, plan.selection.run_id)


def _find_run_to_resume(plan: Plan, store: Store, selection: str) -> StoredRun | None:
    """Return None if there is nothing to resume: a kill may occur just after a run ends or before it starts."""
    if matching_runs := store.list_runs(limit=MAX_RUNS_SEARCHED, selection=selection):
        return pick_unfinished_run(matching_runs)
    for latest_run in store.list_runs(limit=1):
        if latest_run.summary.status != "complete" and latest_run.setup.get("series") == _compute_series_digest(plan):
            message = f"the unfinished run #{latest_run.summary.number} has another lane or selection"
            hint = "Repeat its paths and options, or omit --resume to start a new run."
            raise InputError(Diagnostic(SourceLocation("--resume"), message, hint))
    return None


def _resume_unchanged_run(
    plan: Plan, new_summary: RunSummary, store: Store, stored_run: StoredRun, run_inputs: dict[str, Any]
) -> RunSummary:
    stored_summary = stored_run.summary
    changed_names = _list_changed_keys(stored_run.setup["inputs"], run_inputs["inputs"])
    if not changed_names:
        changed_names = _list_changed_keys(stored_summary.bundle, new_summary.bundle)
    if changed_names:
        message = f"changed since run #{stored_summary.number} began, so that run cannot be resumed"
        raise InputError(*(Diagnostic(SourceLocation(name), message, _CHANGED_INPUT_HINT) for name in changed_names))
    return _continue_run(plan, new_summary, store, stored_run, run_inputs)


def _continue_run(
    plan: Plan, new_summary: RunSummary, store: Store, stored_run: StoredRun, run_inputs: dict[str, Any]
) -> RunSummary:
    stored_summary = stored_run.summary
    if not store.claim_run(stored_summary.number):
        location = "--resume" if plan.options.resume else ".evallanes"
        name = f"run #{stored_summary.number}" if plan.options.resume else "an identical run"
        raise InputError(Diagnostic(SourceLocation(location), f"{name} is still running", "Wait for it, or stop it."))
    summary = replace(new_summary, **{name: getattr(stored_summary, name) for name in _FIELDS_PRESERVED_ON_RESUME})
    # Omitting --max-cost must not raise the run's cap to the default.
    if plan.cap.source < stored_run.setup["cap_source"]:
        summary.cap_usd, run_inputs = stored_summary.cap_usd, stored_run.setup
    store.save_summary(summary, run_inputs)
    return summary


def _list_changed_keys(previous: dict[str, str], current: dict[str, str]) -> list[str]:
    return sorted(name for name in previous.keys() | current.keys() if previous.get(name) != current.get(name))
