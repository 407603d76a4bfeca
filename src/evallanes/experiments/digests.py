"""Digests of an experiment's inputs other than its settings. If one changes, a stored verdict is not reused."""

import hmac
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic_core import to_json

from evallanes.agents.checkout import is_installed
from evallanes.agents.source_files import CODE_SUFFIXES, MAX_FILES, SourceFiles
from evallanes.common.git import GitError, run_git
from evallanes.config.candidate import ModelSettings
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.config.salt import load_local_salt
from evallanes.gateway.routing import Route
from evallanes.loading.scenario import LoadedScenario
from evallanes.planning.digests import compute_content_digest, compute_digest, get_file_digests
from evallanes.planning.plan import Plan

_SETTINGS_DIRECTORIES = ("evals", "lanes", "reporting")
_SOURCE_SUFFIXES = (*CODE_SUFFIXES, *YAML_SUFFIXES, ".toml", ".md", ".j2", ".jinja", ".jinja2", ".prompt")
"""Only untracked files with these suffixes count, so that saving the command's output does not restart it."""
_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".gz")
_SUBMODULE_MODE = "160000"
_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
_CREDENTIAL_NAME_PATTERN = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|AUTH|AUTHORIZATION|COOKIE)$", re.IGNORECASE)


def compute_repository_digest(project: Project) -> str:
    """Return a digest of the working tree of `project`, excluding suites, settings and recordings."""
    try:
        root = Path(run_git(project.root, "rev-parse", "--show-toplevel"))
        contents = _hash_git_files(root)
    except GitError:
        root = project.root
        contents = {
            path.relative_to(root).as_posix(): compute_content_digest(path) for path in _iter_source_files(root)
        }
    settings_prefixes = tuple(
        f"{(project.root / directory).relative_to(root).as_posix()}/" for directory in _SETTINGS_DIRECTORIES
    )
    for name in [name for name in contents if name.startswith(settings_prefixes)]:
        if name.endswith(YAML_SUFFIXES) or ".recordings/" in name:
            del contents[name]
    return compute_digest(contents)


def _hash_git_files(root: Path) -> dict[str, str]:
    def list_files(*options: str) -> list[str]:
        return list(filter(None, run_git(root, "ls-files", "-z", *options).split("\0")))

    entries = [
        (*metadata.split()[:2], name) for metadata, name in (line.split("\t", 1) for line in list_files("--stage"))
    ]
    blobs = {name: blob for _, blob, name in entries}
    modified = [name for name in list_files("--modified") if blobs.pop(name, None)]
    untracked = [name for name in list_files("--others", "--exclude-standard") if name.endswith(_SOURCE_SUFFIXES)]
    readable = [name for name in (*modified, *untracked) if _is_project_file(root / name) and "\n" not in name]
    hashes = run_git(root, "hash-object", "--stdin-paths", stdin="".join(f"./{name}\n" for name in readable))
    submodules = [name for mode, _, name in entries if mode == _SUBMODULE_MODE and (root / name / ".git").exists()]
    blobs.update(zip(readable, hashes.split(), strict=True))
    return blobs | {name: compute_digest(_hash_git_files(root / name)) for name in submodules}


def _is_project_file(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and not is_installed(path)


def _iter_source_files(root: Path) -> Iterator[Path]:
    """Yield the source files under `root`. Outside git it may be any directory, so the search is bounded."""
    entry_count = 0
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and not is_installed(Path(directory, name))
        )
        paths = (Path(directory, name) for name in names if name.endswith(_SOURCE_SUFFIXES))
        yield from filter(_is_project_file, paths)
        entry_count += len(names) + 1
        if entry_count > MAX_FILES:
            return


def describe_model_connection(settings: ModelSettings, route: Route | None, project: Project) -> list[str | None]:
    """Return the base URL of `route` and a hash of the environment variables that `settings` references.

    Credentials are excluded, so that fixing a key does not start a new experiment.
    """
    serialized = to_json([settings.base_url, settings.headers, settings.query, getattr(settings, "url", None)]).decode()
    values = [
        os.environ.get(name)
        for name in _VARIABLE_PATTERN.findall(serialized)
        if not _CREDENTIAL_NAME_PATTERN.search(name)
    ]
    return [route.base_url if route and not settings.base_url else None, _hash_with_salt(project, values)]


def hash_agent_environment(names: Iterable[str], project: Project) -> str | None:
    """Hash the environment variables `names` and the `.env` file of `project`. Either may select a prompt."""
    dotenv_path = project.root / ".env"
    lines = dotenv_path.read_text(errors="replace").splitlines() if dotenv_path.is_file() else []
    dotenv_lines = [line for line in lines if not line.partition("=")[0].rstrip().upper().endswith("API_KEY")]
    return _hash_with_salt(project, [*(os.environ.get(name) for name in names), *dotenv_lines])


def _hash_with_salt(project: Project, values: list[str | None]) -> str | None:
    """Return a keyed hash of `values`. Digests are published and values may be passwords, so the key stays local."""
    if not values:
        return None
    key = load_local_salt(project.root, saves_new_salt=True)
    return hmac.digest(key, ascii(values).encode(), "sha256").hex()


def hash_files_by_name(plan: Plan, files: Iterable[Path]) -> list[tuple[str, str]]:
    """Return the base name and content digest of each of `files`. Directories differ between refs."""
    return sorted((path.name, content) for path, content in get_file_digests(plan, files).items())


def describe_graders(plan: Plan) -> list[object]:
    """Return digest inputs for the judges of `plan` and, if it has checks or tools in code, the entire repository."""
    judges, *code = describe_scenario_graders(plan, [group.scenario for group in plan.groups])
    return [judges, *code, compute_repository_digest(plan.project)] if code else [judges]


def describe_scenario_graders(plan: Plan, scenarios: Sequence[LoadedScenario]) -> list[object]:
    """Return digest inputs for the judges of `scenarios` and the code of their checks and tools."""
    project = plan.project
    models = [model for scenario in scenarios for judge in scenario.model_graded_expectations for model in judge.models]
    models += (scenario.user.model for scenario in scenarios if scenario.user)
    judges = [
        (
            model.settings.model_dump(mode="json", warnings=False),
            describe_model_connection(model.settings, model.route, project),
        )
        for model in models
    ]
    if not (entry_files := {path for scenario in scenarios for path in scenario.files if path.suffix in CODE_SUFFIXES}):
        return [judges]
    code = SourceFiles(project, entry_files, [project.root, project.root / "src"])
    return [judges, hash_files_by_name(plan, {*code.files, *_iter_data_files(plan, code.files)})]


def _iter_data_files(plan: Plan, source_files: Iterable[Path]) -> Iterator[Path]:
    """Yield the data files under evals/ that `source_files` may read. `SourceFiles` omits them as private.

    A name may be computed, so every file counts. A YAML file, a dataset or a candidate's file counts only if named.
    """
    code = "\n".join(path.read_text(errors="replace") for path in source_files if path.suffix in CODE_SUFFIXES)
    declared_files = {path for suite in plan.suites for scenario in suite.scenarios for path in scenario.files}
    declared_files.update(path for candidate in plan.candidates for path in candidate.list_source_files())
    for directory, subdirectories, names in plan.project.evals_directory.walk():
        subdirectories[:] = [
            name
            for name in subdirectories
            if name[0] != "." and not name.endswith("recordings") and not is_installed(directory / name)
        ]
        for path in (directory / name for name in names if name.endswith((*_DATA_SUFFIXES, *YAML_SUFFIXES))):
            is_declared = path in declared_files or path.suffix in YAML_SUFFIXES
            if (path.name in code or not is_declared) and _is_project_file(path):
                yield path
