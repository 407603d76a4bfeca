"""Approved interaction logs, and the operator's settings for scoring them."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from evallanes.checks.registry import is_model_graded
from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.criteria import CriteriaFile
from evallanes.config.project import Project, to_absolute_path
from evallanes.judge.model import load_project_judge
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.digests import compute_content_digest, compute_digest
from evallanes.sampling.check_loading import parse_criteria_file, split_criteria_document
from evallanes.workspace.worker.approval import LOG_PIN_PREFIX, Approval
from evallanes.workspace.worker.digests import serialize_project_judge

_FILE_KEYS = ("function", "rubric_file", "schema", "python", "javascript", "json_schema", "transform")


def find_log_files(project: Project, approval: Approval, name: str) -> list[Path]:
    """Return the files of log `name` in `approval`. Raises `InputError` if there are none."""
    pattern = approval.logs[name]
    names = [pattern] if (project.root / pattern).exists() else glob.glob(pattern, root_dir=project.root)  # noqa: PTH207
    if not (files := [path for file_name in sorted(names) if (path := project.root / file_name).is_file()]):
        raise InputError(
            Diagnostic(SourceLocation(pattern), "no such file", "Give a log file, or a glob such as 'logs/*.jsonl'.")
        )
    return files


def find_criteria_file(project: Project, approval: Approval) -> Path | None:
    """Return the criteria file of `approval`, or else the first one of `project`, or None."""
    return project.root / approval.criteria if approval.criteria else next(iter(project.find_criteria_files()), None)


def load_criteria(project: Project, approval: Approval) -> CriteriaFile:
    """Load the operator's criteria file: log format, model prices and judge. No request can set these."""
    path = find_criteria_file(project, approval)
    if path is None or project.load_document(path).value is None:
        return CriteriaFile.model_validate({})
    return parse_criteria_file(project.load_document(path))


def load_check_entries(project: Project, approval: Approval) -> list[Node]:
    """Return the scenario checks in the operator's criteria file."""
    path = find_criteria_file(project, approval)
    return split_criteria_document(project.load_document(path))[1] if path else []


def get_judge_model(project: Project, approval: Approval) -> str | None:
    """Return the judge model, or None unless the operator configured one: a judge is sent the logs' content."""
    criteria = load_criteria(project, approval)
    if not (
        approval.judge
        or criteria.judge
        or criteria.drafted
        or any(criterion.judge for criterion in criteria.criteria or ())
        or any(map(_calls_model, load_check_entries(project, approval)))
    ):
        return None
    model_names = (judge.model for judge in (criteria.judge, load_project_judge(project)) if judge and judge.model)
    return approval.judge or next(model_names, None)


def _calls_model(entry: Node) -> bool:
    keys = entry.value if isinstance(entry.value, dict) else ()
    return _calls_model(entry.get_child("not")) if "not" in keys else any(map(is_model_graded, keys))


def find_grader_files(project: Project, approval: Approval) -> set[Path]:
    """Return the functions, rubrics and schemas that the operator's criteria file names. Nothing is imported."""
    if (path := find_criteria_file(project, approval)) is None:
        return set()
    directories = path.parent, project.root, project.root / "src"
    return {
        file
        for entry in load_check_entries(project, approval)
        for reference in _iter_file_references(entry.value)
        for file in _resolve_file_reference(reference, directories)
    }


def _iter_file_references(value: object, key: object = None) -> Iterator[str]:
    """Yield each string in the check `value` whose `key` takes a file or a function, at any depth."""
    if isinstance(value, dict):
        for child_key, child in value.items():
            if key != "schema":  # An inline schema's keys are not settings.
                yield from _iter_file_references(child, child_key)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_file_references(item, key)
    elif isinstance(value, str) and key in _FILE_KEYS:
        yield value


def _resolve_file_reference(reference: str, directories: Iterable[Path]) -> Iterator[Path]:
    """Yield each file in `directories` that `reference` may name: a path, `path:function` or `module:function`."""
    name = reference.rpartition(":")[0] or reference
    module_path = name.replace(".", "/")
    for directory in directories:
        paths = directory / name, directory / f"{module_path}.py", directory / module_path / "__init__.py"
        yield from map(to_absolute_path, filter(os.path.isfile, paths))


def compute_log_digest(project: Project, approval: Approval, name: str, grader_files: set[Path]) -> str:
    """Return a digest of the path, settings and `grader_files` of log `name`. Logs grow, so content is excluded."""
    find_log_files(project, approval, name)  # Raises if the log is missing.
    judge, path = get_judge_model(project, approval), find_criteria_file(project, approval)
    settings = path and compute_content_digest(path), judge, judge and serialize_project_judge(project)
    graders = sorted((project.get_text_file(file).name, compute_content_digest(file)) for file in grader_files)
    return compute_digest(approval.logs[name], *settings, *graders)


def build_log_pin(name: str, unsalted_digest: str) -> dict[str, str]:
    """Return the `Approval.pins` entry of log `name` with `unsalted_digest`."""
    return {LOG_PIN_PREFIX + name: unsalted_digest}
