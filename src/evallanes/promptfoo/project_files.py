"""Finds the config to import, names its suite, and keeps promptfoo's own files in evals/ from being read as suites."""

import re
from contextlib import suppress
from pathlib import Path

from evallanes.common.errors import InputError
from evallanes.config.discovery import IGNORE_FILE, scan_yaml_files
from evallanes.config.project import Project
from evallanes.config.promptfoo_hint import find_promptfoo_config
from evallanes.promptfoo.context import ImportContext
from evallanes.promptfoo.translator import SUITE_FILE
from evallanes.promptfoo.values import create_unique_name


def find_config(path: Path) -> Path:
    """Return `path`, or the promptfoo config in it if it is a directory."""
    return (find_promptfoo_config(path) or path / "promptfooconfig.yaml") if path.is_dir() else path


def suggest_suite_name(config_path: Path, project: Project) -> str:
    """Return a directory name from the distinctive part of `config_path`."""
    name = re.sub(r"promptfoo[-_.]?(?:config)?|^config$", "", config_path.stem, flags=re.IGNORECASE)
    if not name and project.root in config_path.parent.parents and config_path.parent != project.evals_directory:
        name = config_path.parent.name
    name = create_unique_name(name, set(), "promptfoo")
    directory = project.evals_directory / name
    # If the directory has a suite, the import was probably run before, and that is an error.
    has_other_files = directory.exists() and not (directory / SUITE_FILE).exists()
    return f"{name}-imported" if has_other_files or config_path.is_relative_to(directory) else name


def build_ignore_file(context: ImportContext) -> dict[Path, str]:
    """Return the path and text of an ignore file, if evals/ has YAML files that are not suites and needs a new one."""
    project, ignore_path = context.project, context.project.evals_directory / IGNORE_FILE
    yaml_paths, data_paths = scan_yaml_files(project, project.evals_directory)
    paths = [
        path for path in yaml_paths if data_paths.isdisjoint((path, *path.parents)) and not _is_suite(path, project)
    ]
    if not any(path == context.config_path or context.documents.has_loaded(path) for path in paths):
        return {}
    if ignore_path.exists():
        location = context.documents.load_document(context.config_path).location
        hint = f"List them in evals/{IGNORE_FILE}."
        context.findings.add_difference(location, "promptfoo's YAML files in evals/ would be read as suites", hint)
        return {}
    names = (re.sub(r"[*?\[\\]", r"\\\g<0>", path.relative_to(ignore_path.parent).as_posix()) for path in paths)
    return {ignore_path: "# YAML files that are not evallanes suites.\n" + "".join(f"/{name}\n" for name in names)}


def _is_suite(path: Path, project: Project) -> bool:
    with suppress(InputError):
        value = project.load_document(path).value
        keys = value.keys() if isinstance(value, dict) else set()
        return bool(keys & {"scenarios", "include", "candidates"}) and keys.isdisjoint(("providers", "targets"))
    return "scenarios:" in path.read_text(errors="replace")  # A suite with a syntax error must stay visible.
