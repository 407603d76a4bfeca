"""Finds a project's YAML suites and Python scenario files, and excludes the files that suites use as data."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

lazy from pathspec import GitIgnoreSpec

from evallanes.common.errors import DiagnosticCode, DiagnosticCollector, InputError, SourceLocation
from evallanes.config.project import TASK_FILE, YAML_SUFFIXES, Project, to_absolute_path
from evallanes.config.promptfoo_hint import find_promptfoo_config, format_import_hint, is_promptfoo_config
lazy from evallanes.config.criteria import CriteriaFile

FIXTURE_NAME = "eval_agent"
DATA_KEYS = frozenset({
    "dataset", "schema", "json_schema", "system_file", "folder", "repository", "url", "task", "rubric_file", "examples",
    "prompt_file",
})  # fmt: skip
"""The suite keys whose value is the path of a data file or directory."""
_FREE_FORM_KEYS = ("script", "steps", "state", "params", "with", "files", "file_contains", "input", "messages", "json")
IGNORE_FILE = ".suiteignore"
"""In evals/: gitignore patterns for the YAML files there that are not suites."""
_TEMPLATE_EXPRESSION = re.compile(r"\{\{.*?\}\}")


def discover_suite_files(project: Project, paths: Sequence[Path], diagnostics: DiagnosticCollector) -> list[Path]:
    """Return the suite files at or under `paths`. Any YAML file that is not known to be something else is a suite."""
    suite_paths: list[Path] = []
    for path in map(to_absolute_path, paths):
        if path.is_dir():
            suite_paths += _find_suites_in_directory(project, path) or [
                task / TASK_FILE for task in find_harbor_tasks(path)
            ]
        elif not path.exists():
            diagnostics.add(
                SourceLocation(project.get_text_file(path).name),
                "no such file or directory",
                _format_missing_path_hint(project, path),
                code=DiagnosticCode.UNREADABLE_FILE,
            )
        elif path not in project.find_candidate_files():
            suite_paths.append(path)
    configs = [path for path in suite_paths if is_promptfoo_config(path, _load_mapping(project, path))]
    for path in configs:
        location = SourceLocation(project.get_text_file(path).name, 1)
        diagnostics.add(location, "this is a promptfoo config, not a suite", format_import_hint(path, project))
    return [] if configs else list(dict.fromkeys(suite_paths))


def _format_missing_path_hint(project: Project, path: Path) -> str:
    if path != project.evals_directory:
        return "Check the path." if path.suffix else "Check the path. To select a scenario by its id, use --case."
    if config := find_promptfoo_config(project.root):
        return f"The project has a promptfoo config. {format_import_hint(config, project)}"
    return "Add a suite to evals/, or pass its path. `evallanes init` writes a sample."


def _find_suites_in_directory(project: Project, directory: Path) -> list[Path]:
    if project.evals_directory.is_dir() and project.evals_directory.is_relative_to(directory):
        directory = project.evals_directory
    yaml_paths, data_paths = scan_yaml_files(project, directory)
    return [
        path for path in yaml_paths if path.is_relative_to(directory) and data_paths.isdisjoint((path, *path.parents))
    ]


def scan_yaml_files(project: Project, directory: Path) -> tuple[list[Path], set[Path]]:
    """Return the YAML files in `directory` (in all of evals/, if it is inside evals/) and the paths that are not
    suites.

    The latter are candidates files, criteria files, and the files and directories that suites reference as data.
    """
    yaml_paths = list(
        _iter_yaml_files(project.evals_directory if directory.is_relative_to(project.evals_directory) else directory)
    )
    ignore_path = project.evals_directory / IGNORE_FILE
    if directory.is_relative_to(ignore_path.parent) and ignore_path.is_file():
        patterns = GitIgnoreSpec.from_lines(project.get_text_file(ignore_path).read_text().splitlines())
        yaml_paths = [path for path in yaml_paths if not patterns.match_file(os.path.relpath(path, ignore_path.parent))]
    data_paths = set(project.find_candidate_files())
    for path in yaml_paths:
        if data_paths.isdisjoint(path.parents):
            if _is_criteria_file(project, path):
                data_paths.add(path)
            referenced_paths = (
                data_path
                for name in _iter_data_references(project, path)
                for data_path in _resolve_reference(path.parent, name)
            )
            # A workspace may be the entire project, whose suites must still be found.
            data_paths.update(data_path for data_path in referenced_paths if data_path not in path.parents)
    return yaml_paths, data_paths


def _is_criteria_file(project: Project, path: Path) -> bool:
    keys = _load_mapping(project, path).keys()
    is_for_sampling = (path.stem == "criteria" and path.parent == project.evals_directory) or not keys.isdisjoint(
        ("criteria", "drafted")
    )
    # A scenario that lacks its `scenarios` key stays a suite, so that the error is reported.
    is_for_sampling |= "expect" in keys and keys <= CriteriaFile.model_fields.keys()
    return is_for_sampling and keys.isdisjoint(("scenarios", "include", "candidates"))


def _iter_data_references(project: Project, path: Path) -> Iterator[str]:
    keys = _load_mapping(project, path)
    yield from _iter_data_key_values([keys.get("defaults"), keys.get("scenarios"), keys.get("candidates")])
    for name in _filter_strings(keys.get("include")):
        # Files that include each other stay suites, so that the cycle is reported and neither is skipped.
        included = to_absolute_path(path.parent / name)
        is_file = os.path.isfile(included)  # noqa: PTH113 - Path.is_file can raise.
        if is_file and "include" not in _load_mapping(project, included):
            yield name


def _load_mapping(project: Project, path: Path) -> dict[str, Any]:
    try:
        document = project.load_document(path).value
    except InputError:
        return {}  # Reported when the file is loaded as a suite or as data.
    return document if isinstance(document, dict) else {}


def find_harbor_tasks(directory: Path) -> list[Path]:
    """Return `directory` if it is a Harbor task, otherwise its immediate subdirectories that are tasks."""
    return (
        [directory]
        if (directory / TASK_FILE).is_file()
        else sorted(path.parent for path in directory.glob(f"*/{TASK_FILE}"))
    )


def _resolve_reference(directory: Path, name: str) -> list[Path]:
    """Resolve `name` against `directory`. A template expression matches any directory name, unless it starts `name`."""
    pattern = _TEMPLATE_EXPRESSION.sub("*", name)
    is_pattern = pattern != name and not pattern.startswith("*") and name.isprintable()
    directories = glob.glob(f"{pattern}/", root_dir=directory) if is_pattern else []  # noqa: PTH207
    return [to_absolute_path(directory / match) for match in (name, *directories)]


def _iter_yaml_files(root: Path) -> Iterator[Path]:
    """Yield files before subdirectories, so that a suite is read before the data that it references."""
    visited_paths: set[str] = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        if TASK_FILE in names and Path(directory).name != "evals":
            subdirectories.clear()
            continue
        visited_paths.add(os.path.realpath(directory))
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if name[0] != "." and os.path.realpath(Path(directory, name)) not in visited_paths
        )
        yield from (
            Path(directory, name) for name in sorted(names) if name[0] != "." and name.lower().endswith(YAML_SUFFIXES)
        )


def _iter_data_key_values(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _iter_data_key_values(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in DATA_KEYS and isinstance(item, str):
                yield item
            elif key in ("tools", "attachments"):
                yield from _filter_strings(item)
            elif key in ("var_files", "prompt_file"):
                yield from _filter_strings(list(item.values()) if isinstance(item, dict) else item)
            elif key not in (*_FREE_FORM_KEYS, "vars"):
                yield from _iter_data_key_values(item)


def _filter_strings(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def discover_python_test_files(project: Project, paths: Sequence[Path]) -> list[Path]:
    """Return the Python files in `paths` that may define scenarios; only pytest can tell which do. Data is excluded."""
    test_paths: list[Path] = []
    for path in list(map(to_absolute_path, paths)) or [project.evals_directory]:
        if path.suffix == ".py" and path.is_file():
            test_paths.append(path)
            continue
        root = (
            project.evals_directory
            if project.evals_directory.is_dir() and project.evals_directory.is_relative_to(path)
            else path
        )
        is_in_evals = root.is_relative_to(project.evals_directory)
        python_paths = [
            file_path for file_path in _iter_python_files(root) if _may_define_scenarios(file_path, is_in_evals)
        ]
        data_paths = scan_yaml_files(project, root)[1] if python_paths else set()
        test_paths += (
            file_path for file_path in python_paths if data_paths.isdisjoint((file_path, *file_path.parents))
        )
    return list(dict.fromkeys(test_paths))


def _is_harbor_task(directory: Path) -> bool:
    return directory.name != "evals" and os.path.isfile(directory / TASK_FILE)  # noqa: PTH113 - Path.is_file can raise.


def _iter_python_files(root: Path) -> Iterator[Path]:
    visited_paths: set[str] = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        if (
            (real_path := os.path.realpath(directory)) in visited_paths
            or "pyvenv.cfg" in names
            or _is_harbor_task(Path(directory))
        ):
            subdirectories.clear()
            continue
        visited_paths.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != "." and name != "node_modules")
        yield from (Path(directory, name) for name in sorted(names) if name.endswith(".py"))


def _may_define_scenarios(path: Path, is_in_evals: bool) -> bool:
    """A test may request the fixture indirectly, and pytest's settings may allow other test file names."""
    has_test_name = is_in_evals and (path.stem.startswith("test_") or path.stem.endswith("_test"))
    return path.is_file() and (has_test_name or FIXTURE_NAME.encode() in path.read_bytes())
