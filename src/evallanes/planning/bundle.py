"""Builds a run's bundle, which identifies its configuration, and the digests that track changes within a bundle."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
lazy from concurrent.futures import ThreadPoolExecutor

from evallanes.common.errors import InvalidSettingError
from evallanes.loading.candidate import LoadedCandidate
from evallanes.planning.digests import compute_digest, get_file_digests
from evallanes.planning.plan import Plan, TrialGroup
from evallanes.results.digests import remove_prompt_text
from evallanes.results.trend import FULL_LANE_SELECTION, RECORDING_COMPONENT, SELECTION_COMPONENT
from evallanes.version import __version__

_BUNDLED_SETTINGS = ("params", "max_output_tokens", "protocol")
_CONNECTION_KEYS = ("base_url", "api_key_env", "price", "recording")
_NON_TASK_KEYS = ("description", "repeats", "candidates", "tags", "skip", "xfail", "min_pass_rate")


def build_bundle(plan: Plan) -> dict[str, str]:
    """Return the bundle components of `plan` by name.

    Commits, prompts and code are excluded, because a trend measures the effect of changing them.
    """
    lane, options, groups = plan.lane, plan.options, plan.selection.selected_groups
    candidates = list(dict.fromkeys(candidate for group in groups for candidate in group.candidates))
    expectations = (judge for group in groups for judge in group.scenario.model_graded_expectations)
    judges = {model.identity for judge in expectations for model in judge.models}
    user_models = {group.scenario.user.model.identity for group in groups if group.scenario.user}
    components = {
        "the version of evallanes": __version__,
        "the lane": options.lane.value,
        "the build": lane.build,
        "the prompt policy": lane.prompt_policy,
        "the judge": " and ".join(sorted(judges)),
        "the simulated user": " and ".join(sorted(user_models)),
        "the seed": str(lane.seed),
        SELECTION_COMPONENT: _describe_selection(plan),
        RECORDING_COMPONENT: "on" if options.record else None,
    }
    versions = _get_program_versions(candidates) if options.lane.is_live else {}
    candidate_components: dict[str, set[str]] = {}
    for loaded_candidate in candidates:  # Two suites may each have a candidate with the same id.
        for name, value in (
            *_describe_candidate(loaded_candidate).items(),
            ("program version", versions.get(loaded_candidate)),
        ):
            if value:
                candidate_components.setdefault(f"{loaded_candidate.id}'s {name}", set()).add(value)
    components |= {name: " and ".join(sorted(values)) for name, values in candidate_components.items()}
    return {name: value for name, value in components.items() if value}


def _describe_candidate(loaded_candidate: LoadedCandidate) -> dict[str, str | None]:
    candidate = loaded_candidate.agent.candidate
    settings = [getattr(candidate, name) for name in _BUNDLED_SETTINGS]
    return {
        "adapter": candidate.agent,
        "model": candidate.model,
        "reasoning effort": getattr(candidate, "effort", None),
        "model settings": compute_digest(remove_prompt_text(settings))[:8] if any(settings) else None,
    }


def _describe_selection(plan: Plan) -> str:
    options, selection = plan.options, plan.selection
    limit = options.limit if options.limit and options.limit < selection.scheduled_count else None
    is_narrowed = options.last_failed or len(plan.positions) < (limit or selection.scheduled_count)
    criteria = [
        *(_split_names(selector) for selector in (options.candidate, options.case, options.fault)),
        *([_split_names(options.tag)] if options.tag else []),
        limit,
        selection.named_suites,
        is_narrowed and sorted((trial.group.suite.name, trial.name) for trial in plan.iter_trials()),
    ]
    return f"subset {compute_digest(criteria)[:8]}" if any(criteria) else FULL_LANE_SELECTION


def _split_names(entries: Iterable[str]) -> list[str]:
    return sorted({name.strip() for entry in entries for name in entry.split(",")})


def _get_program_versions(candidates: list[LoadedCandidate]) -> dict[LoadedCandidate, str | None]:
    async def get_version(candidate: LoadedCandidate) -> str | None:
        try:
            # Omit the program name, which depends on how the interpreter was started.
            return (await candidate.agent.inspect_program() or "").partition(" ")[2]
        except InvalidSettingError:  # The candidate's trials report the error.
            return "unknown"

    async def get_versions() -> list[str | None]:
        return await asyncio.gather(*map(get_version, inspected_candidates))

    if not (inspected_candidates := [candidate for candidate in candidates if candidate.agent.has_program]):
        return {}
    with ThreadPoolExecutor(1) as executor:  # This thread may be running an event loop already.
        return dict(zip(inspected_candidates, executor.submit(asyncio.run, get_versions()).result(), strict=True))


def compute_scenario_digest(plan: Plan, group: TrialGroup) -> str:
    """Return the digest of the scenario of `group` alone, so that editing another in its file keeps its trend."""
    scenario = group.scenario
    ignored_keys = (*_NON_TASK_KEYS, "script") if plan.options.lane.is_live else _NON_TASK_KEYS
    shared_file_names = (Path(scenario.node.location.file).name, "conftest.py")
    files = [path for path in scenario.files if path != group.suite.path and path.name not in shared_file_names]
    return _compute_definition_digest(plan, scenario.node.value, ignored_keys, files)


def compute_candidate_digest(plan: Plan, candidate: LoadedCandidate) -> str:
    """Return the digest of the settings, budget and files of `candidate`, excluding its model connection."""
    settings = {**candidate.node.value, "budget": repr(plan.lane.budgets.get(candidate.id))}
    return _compute_definition_digest(plan, settings, _CONNECTION_KEYS, candidate.list_source_files())


def _compute_definition_digest(
    plan: Plan, settings: Mapping[str, object], ignored_keys: Collection[str], files: Iterable[Path]
) -> str:
    relevant_settings = {key: value for key, value in settings.items() if key not in ignored_keys}
    return compute_digest(relevant_settings, sorted(get_file_digests(plan, files).values()))
