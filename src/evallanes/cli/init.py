"""`evallanes init`: writes a sample project and its GitHub workflows."""

import os
import re
import tomllib
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation
from evallanes.common.filesystem import translate_write_errors, write_atomically
from evallanes.common.git import query_git
from evallanes.common.text import escape_control_characters
from evallanes.config.discovery import discover_suite_files
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.config.salt import SALT_FILE, generate_salt
from evallanes.github.install_source import detect_install_source, parse_install_source
from evallanes.github.requirements import list_secret_names
from evallanes.github.scaffold import (
    PYTHON_VERSION,
    SETUP_ACTION,
    TEMPLATE_DIRECTORY,
    Repository,
    render_workflow_files,
)
from evallanes.results.lane import LaneName

# Branch and directory names are written into YAML, shell scripts and GitHub's patterns.
_PLAIN_NAME = re.compile(r"\w[\w./-]*")
_RECORDINGS_ATTRIBUTES = b"""\
# GitHub collapses recordings in a pull request. Review them with `evallanes diff`.
**/*.recordings/** linguist-generated=true
"""
_NEXT_STEPS = """
Next:
  1. Run `evallanes run`. It needs no key and no network.
  2. Commit these files, and make "evallanes gate" a required check.
  3. For live runs, set the variables and secrets that the top of evallanes-live.yml names.
  4. To learn whether a pull request makes your agent worse, do the same for evallanes-experiment.yml."""


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes init` to `parser`."""
    parser.add_argument(
        "--source",
        metavar="URL@COMMIT",
        help="the git repository that workflows install evallanes from (default: where this copy came from)",
    )
    parser.add_argument("--branch", help="the default branch (default: origin's, else main and master)")


def execute(arguments: Namespace) -> int:
    """Write each missing project file, using `arguments.source` and `arguments.branch` in the workflows."""
    project = Project(Path.cwd().resolve())
    repository_root = Path(query_git(project.root, "rev-parse", "--show-toplevel") or project.root)
    directory = "/".join(project.root.relative_to(repository_root).parts)
    diagnostics = DiagnosticCollector()
    with diagnostics.collect_errors():
        source_argument = arguments.source
        source = (
            detect_install_source(project.root)
            if source_argument is None
            else parse_install_source(source_argument, project.root)
        )
    branches = [arguments.branch] if arguments.branch is not None else _get_default_branches(repository_root)
    if not all(map(_PLAIN_NAME.fullmatch, branches)):
        diagnostics.add(
            SourceLocation("--branch"), "a workflow cannot contain this name", "Use letters, digits and . _ / - only."
        )
    if directory and not _PLAIN_NAME.fullmatch(directory):
        diagnostics.add(
            SourceLocation(directory), "a workflow cannot contain this path", "Use letters, digits and . _ / - only."
        )
    diagnostics.raise_if_any()

    repository = Repository(
        source.requirement, branches, directory, list_secret_names(project), _needs_other_python(project)
    )
    workflows = render_workflow_files(repository)
    files = _build_project_files(project) | {repository_root / name: text for name, text in workflows.items()}
    _check_parent_directories(project, files)
    written_paths = [path for path, text in files.items() if _write_if_absent(project, path, text)]
    has_marked_recordings = _mark_recordings_generated(project)
    if repository_root / SETUP_ACTION in written_paths:
        print(
            f"\n{SETUP_ACTION} installs evallanes from {escape_control_characters(source.requirement) or 'nowhere yet'}"
        )
        for caveat in source.caveats:
            print(f"  Warning: {caveat}")
    elif arguments.source is not None:
        print(f"\n--source was not used, because {SETUP_ACTION} exists. Set SOURCE there.")
    if written_paths or not has_marked_recordings:
        print(_NEXT_STEPS if written_paths else "\nNothing was missing.")
    return 0


def _mark_recordings_generated(project: Project) -> bool:
    """Append the recordings' attributes to .gitattributes and return True, unless it already decides them."""
    path = project.root / ".gitattributes"
    with translate_write_errors(path):
        # Git ignores a symbolic link here.
        is_editable = not path.is_symlink() and (path.is_file() or not path.exists())
        content = path.read_bytes() if path.is_file() else b""
        if not is_editable or re.search(rb"(?m)^[^#\n]*\.recordings.*linguist-generated", content):
            print("kept   .gitattributes")
            return False
        separator = b"\n" if content and not content.endswith(b"\n") else b""
        addition = separator + _RECORDINGS_ATTRIBUTES
        write_atomically(path, content + (addition.replace(b"\n", b"\r\n") if b"\r\n" in content else addition))
    print(f"{'edited' if content else 'wrote '} .gitattributes")
    return True


def _needs_other_python(project: Project) -> bool:
    """Whether the project's `requires-python` excludes the version that runs evallanes."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        metadata = tomllib.loads((project.root / "pyproject.toml").read_text("utf-8-sig"))["project"]
        return PYTHON_VERSION not in SpecifierSet(metadata["requires-python"])
    return False


def _get_default_branches(repository_root: Path) -> list[str]:
    if origin_head := query_git(repository_root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return [origin_head.removeprefix("origin/")]
    return ["main", "master"]


def _build_project_files(project: Project) -> dict[Path, str]:
    """Return the files to write. Only an empty project gets samples: shared candidates would join existing suites."""
    names = [f"lanes/{lane}.yaml" for lane in LaneName]
    if not discover_suite_files(project, [project.evals_directory], DiagnosticCollector()):
        names = ["evals/candidates.yaml", "evals/support.yaml", *names]
    files = {project.root / name: (TEMPLATE_DIRECTORY / "project" / Path(name).name).read_text() for name in names}
    return files | {project.root / SALT_FILE: generate_salt()}


def _check_parent_directories(project: Project, files: dict[Path, str]) -> None:
    directories = dict.fromkeys(directory for path in files for directory in path.parents)
    if non_directories := [
        directory for directory in directories if os.path.lexists(directory) and not directory.is_dir()
    ]:
        locations = (SourceLocation(project.get_text_file(directory).name) for directory in non_directories)
        raise InputError(
            *(Diagnostic(location, "this must be a directory", "Rename or remove it.") for location in locations)
        )


def _write_if_absent(project: Project, path: Path, text: str) -> bool:
    """Write `text` to `path` and return True, unless it exists under its own name or the other YAML suffix."""
    is_yaml = path.suffix in YAML_SUFFIXES
    equivalent_paths = [path.with_suffix(suffix) for suffix in YAML_SUFFIXES] if is_yaml else [path]
    for existing_path in equivalent_paths:
        if os.path.lexists(existing_path):
            print(f"kept   {project.get_text_file(existing_path).name}")
            return False
    with translate_write_errors(path):
        write_atomically(path, text.encode())
    print(f"wrote  {project.get_text_file(path).name}")
    return True
