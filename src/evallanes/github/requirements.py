"""Lists the packages and secrets that a project's candidates need on a runner.

The files are scanned without validation: the run itself reports their errors.
"""

import os
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import requires
from pathlib import Path
from typing import Any

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.discovery import discover_suite_files
from evallanes.config.project import Project
lazy from evallanes.checks.registry import is_model_graded
lazy from evallanes.config.judge import JudgeSettings

NPM_PACKAGES = {
    "codex": "@openai/codex@0.177.4",
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "opencode": "opencode-ai@1.19.5",
    "pi": "@earendil-works/pi-coding-agent@1.11.0",
    "acpx": "acpx@0.19.1",
    "codex-acp": "@agentclientprotocol/codex-acp@2.14.1",
    "claude-agent-acp": "@agentclientprotocol/claude-agent-acp@0.117.1",
    "pi-acp": "pi-acp@0.0.34",
}
"""Each program's package, at the tested version."""
_AGENT_PROGRAMS = {"codex": "codex", "claude-code": "claude", "opencode": "opencode", "pi": "pi"}
_NODE_PROGRAMS = frozenset({"node", "npm", "npx", "pnpm", "yarn", "tsx", "next", "nest"})
_PACKAGE_DIRECTORY_PATTERN = re.compile(r"(?!.*node_modules)\w[\w@./-]*")
# Uppercase only, so that an API key pasted instead of a variable name is not copied into a workflow.
_SECRET_NAME_PATTERN = re.compile(
    r"(?!GITHUB_|RUNNER_|(PATH|HOME|CI|SHARD|CANDIDATE|CASE|LIMIT|OPTIONS|SETUP)$)[A-Z][A-Z0-9_]{0,63}"
)


def list_npm_packages(project: Project, lane_name: str) -> list[str]:
    """Return the npm packages of the agent programs that `project` uses in `lane_name`."""
    programs = _list_lane_programs(project, lane_name)
    return [package for program, package in NPM_PACKAGES.items() if program in programs]


def list_pip_packages(project: Project, lane_name: str) -> list[str]:
    """Return the dependencies of the `reference` extra, if `project` uses the reference agent in `lane_name`.

    They are listed individually, because installing evallanes by name could fetch an unrelated package from PyPI.
    """
    if "evallanes:reference" not in _list_lane_programs(project, lane_name):
        return []
    requirements = (requirement.partition(";") for requirement in requires("evallanes") or ())
    return [name.replace(" ", "") for name, _, marker in requirements if "reference" in marker]


def list_node_directories(project: Project, lane_name: str) -> list[str]:
    """Return the directories whose npm packages the agents and checks of `lane_name` need, from the project root.

    The list is empty only if they need no Node.js, so it has the root even without a package.json.
    """
    documents = list(_iter_documents(project, lane_name))
    paths = []
    for candidate in _iter_candidates(documents):
        command = candidate.get("start") or candidate.get("command") or ""
        arguments = list(map(str, command)) if isinstance(command, list) else str(command).split()
        if candidate.get("agent") == "javascript":
            paths.append(str(candidate.get("function")))
        elif not _NODE_PROGRAMS.isdisjoint(Path(argument).name for argument in arguments):
            paths += arguments
    if not paths and not _has_key(documents, "javascript", set()):
        return []
    directories = {parent for path in ["evals/file", *paths] for parent in Path(path).parents}
    # Path.is_file raises for an impossible name.
    names = (path.as_posix() for path in directories if os.path.isfile(project.root / path / "package.json"))  # noqa: PTH113
    return sorted({".", *filter(_PACKAGE_DIRECTORY_PATTERN.fullmatch, names)})


def _has_key(value: Any, key: str, visited_ids: set[int]) -> bool:
    if not isinstance(value, dict | list) or id(value) in visited_ids:
        return False
    visited_ids.add(id(value))
    if isinstance(value, dict):
        return key in value or any(_has_key(child, key, visited_ids) for child in value.values())
    return any(_has_key(child, key, visited_ids) for child in value)


def list_secret_names(project: Project) -> list[str]:
    """Return the environment variables that the live lane's candidates and judges in `project` read."""
    names = []
    documents = list(_iter_documents(project, "live"))
    for candidate in (*_iter_candidates(documents), *_iter_judge_settings(documents, set())):
        names.append(str(candidate.get("api_key_env") or ""))
        names += re.findall(
            r"\$\{(\w+)\}", str([candidate.get(key) for key in ("base_url", "url", "headers", "query")])
        )
    return [name for name in dict.fromkeys(names) if _SECRET_NAME_PATTERN.fullmatch(name)]


def _list_lane_programs(project: Project, lane_name: str) -> set[str]:
    return {
        program
        for candidate in _iter_candidates(_iter_documents(project, lane_name))
        for program in _iter_programs(candidate)
    }


def _iter_programs(candidate: dict[str, Any]) -> Iterator[str]:
    agent, command = str(candidate.get("agent")), candidate.get("command")
    if agent in _AGENT_PROGRAMS:
        yield str(candidate.get("program", _AGENT_PROGRAMS[agent]))
    elif command and isinstance(command, list | str):
        yield (program := str(command[0]) if isinstance(command, list) else command.partition(" ")[0])
        if program == "pi-acp":
            yield "pi"
    yield str(candidate.get("client"))


def _iter_candidates(documents: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield every candidate, since an option may select one that the lane's list excludes."""
    for document in documents:
        entries = document.get("candidates") if isinstance(document, dict) else document
        if isinstance(entries, list):
            for entry in (entry for entry in entries if isinstance(entry, dict)):
                models = entry.get("model")
                if isinstance(models, list | dict):
                    yield from (
                        entry | {"model": model} for model in (models.values() if isinstance(models, dict) else models)
                    )
                else:
                    yield entry


def _iter_judge_settings(value: Any, visited_ids: set[int]) -> Iterator[dict[str, Any]]:
    """Search `value` at any depth. YAML aliases can repeat a node many times, so `visited_ids` skips repeats."""
    if isinstance(value, dict | list) and id(value) not in visited_ids:
        visited_ids.add(id(value))
        if isinstance(value, dict):
            yield from (child for key, child in value.items() if _is_judge_settings(str(key), child))
        for child in value.values() if isinstance(value, dict) else value:
            yield from _iter_judge_settings(child, visited_ids)


def _is_judge_settings(key: str, value: Any) -> bool:
    """Return whether `value` configures a judge: under "judge" or "user", or a model-graded check's name."""
    if not isinstance(value, dict):
        return False
    has_model_keys = not value.keys().isdisjoint(JudgeSettings.model_fields)
    return key == "judge" or (has_model_keys and (key == "user" or is_model_graded(key)))


def _iter_documents(project: Project, lane_name: str) -> Iterator[Any]:
    ignored_diagnostics = DiagnosticCollector()
    lane, _ = project.load_lane(lane_name, ignored_diagnostics)
    directories = project.get_lane_paths(lane)
    for path in [*project.find_candidate_files(), *discover_suite_files(project, directories, ignored_diagnostics)]:
        with ignored_diagnostics.collect_errors():
            yield project.load_document(path).value if path.suffix != ".py" else None
