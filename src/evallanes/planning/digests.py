"""Digests that identify a run's options, trials and inputs, so that runs can be compared and resumed."""

import hashlib
import json
from array import array
from collections.abc import Iterable
from pathlib import Path

from evallanes.config.sandbox import WorkspaceContents
from evallanes.loading.scenario import LoadedScenario
from evallanes.parsing.templates import Variables
from evallanes.planning.plan import Plan
from evallanes.version import __version__
lazy from evallanes.agents.source_files import CODE_SUFFIXES, SourceFiles

_IGNORED_NAMES = frozenset({"__pycache__", ".git", ".evallanes", ".pytest_cache"})


def compute_digest(*parts: object) -> str:
    """Return 16 hex digits of the SHA-256 of `parts` as JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def compute_content_digest(path: Path) -> str:
    """Return the digest of the file or directory at `path`, excluding cache and version control directories."""
    if path.is_dir():
        names = sorted(name.relative_to(path) for name in path.rglob("*") if name.is_file())
        return compute_digest(
            [(name.as_posix(), compute_content_digest(path / name)) for name in names if _is_content(name)]
        )
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_content(name: Path) -> bool:
    return _IGNORED_NAMES.isdisjoint(name.parts)


def get_file_digests(plan: Plan, paths: Iterable[Path]) -> dict[Path, str]:
    """Return the content digest of each of `paths`, reading each at most once per run."""
    cache = plan.file_digests
    return {path: cache.get(path) or cache.setdefault(path, compute_content_digest(path)) for path in sorted(paths)}


def compute_attachments_digest(plan: Plan, scenario: LoadedScenario, variables: Variables) -> str | None:
    """Return the digest of the names and contents of the attachments of `scenario`, or None if it has none."""
    if not (paths := scenario.render_attachments(variables)):
        return None
    digests = get_file_digests(plan, paths)
    return compute_digest([(path.name, digests[path]) for path in paths])


def compute_options_digest(plan: Plan) -> str:
    """Return the digest of the options that select the trials of `plan`."""
    options = plan.options
    selectors = options.candidate, options.case, options.fault, options.limit, options.repeats, *options.tag
    return compute_digest(options.lane, options.record, selectors, options.shard, plan.selection.run_id)


def compute_trials_digest(plan: Plan) -> str:
    """Return the digest of the suites, positions and week that `plan` selected."""
    suites = sorted({group.suite.name for group in plan.groups})
    positions_digest = not isinstance(plan.positions, range) and hashlib.sha256(array("q", plan.positions)).hexdigest()
    return compute_digest(suites, positions_digest, plan.selection.week)


def compute_input_digests(plan: Plan) -> dict[str, str]:
    """Return a digest of each input that determines the trials of `plan` and their grades, by display name."""
    paths = {path for group in plan.groups for path in group.scenario.files}
    if entry_files := [path for path in paths if path.suffix in CODE_SUFFIXES]:
        # Other files that the code names are excluded, since a check may write to them.
        code = SourceFiles(plan.project, entry_files, [plan.project.root, plan.project.root / "src"])
        paths.update(path for path in code.files if path.suffix in CODE_SUFFIXES)
    paths.update(path for candidate in plan.candidates for path in (candidate.path, *candidate.list_source_files()))
    inputs = {plan.project.get_text_file(path).name: content for path, content in get_file_digests(plan, paths).items()}
    lane = plan.lane
    faults = lane.faults, lane.fault_at_call, lane.fault_times, lane.stall_seconds, lane.handover
    inputs["the lane's selection"] = compute_digest(lane.suites, lane.candidates, lane.cases, lane.repeats, faults)
    inputs["the lane's schedule and budgets"] = compute_digest(repr(lane.schedule), repr(lane.budgets))
    inputs["the list of scenarios"] = compute_digest([group.scenario.settings.id for group in plan.groups])
    inputs["the version of evallanes"] = __version__
    return inputs


_ENVIRONMENT_KEYS = ("steps", "tools", "state", "network", "web_search", *WorkspaceContents.model_fields)


class EnvironmentDigests:
    """Computes and caches the digests of scenario environments, with which a regrade detects changes."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._cache: dict[tuple[LoadedScenario, bool], tuple[str, list[str]]] = {}

    def compute_digest(self, scenario: LoadedScenario, variables: Variables, *, is_scripted: bool) -> str:
        """Return the digest of the steps, tools and workspace of `scenario`, and of its script if `is_scripted`."""
        if (key := (scenario, is_scripted)) not in self._cache:
            self._cache[key] = self._compute_base_digest(scenario, is_scripted=is_scripted)
        base_digest, columns = self._cache[key]
        if attachments_digest := compute_attachments_digest(self._plan, scenario, variables):
            base_digest = compute_digest(base_digest, attachments_digest)
        return compute_digest(base_digest, repr([variables.get(name) for name in columns])) if columns else base_digest

    def _compute_base_digest(self, scenario: LoadedScenario, *, is_scripted: bool) -> tuple[str, list[str]]:
        """Return the digest of the unrendered settings, and the columns that their templates read."""
        keys = (*_ENVIRONMENT_KEYS, "script") if is_scripted else _ENVIRONMENT_KEYS
        raw_settings = [scenario.node.value.get(key) for key in keys]
        raw_settings += [scenario.node.value["user"]] if scenario.user else []
        files = get_file_digests(self._plan, scenario.toolkit.files | scenario.workspace_template.directories)
        templates = scenario.list_environment_templates(with_script=is_scripted)
        columns = {name for template in templates for name in (template.variable_names - {"row"}) | template.row_keys}
        columns |= {"row" for template in templates if "row" in template.variable_names and not template.row_keys}
        return compute_digest(repr(raw_settings), list(files.values()), scenario.task_digest), sorted(columns)
