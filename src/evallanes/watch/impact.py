"""Decides which trials an edit affects: by their definitions, and by the files that they depend on."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from evallanes.agents.python import PythonAgent
from evallanes.agents.source_files import CODE_SUFFIXES, SourceFiles
from evallanes.config.project import YAML_SUFFIXES, to_absolute_path
from evallanes.execution.python_scenario import PythonScenario
from evallanes.loading.candidate import LoadedCandidate
from evallanes.loading.scenario import LoadedScenario
from evallanes.planning.digests import compute_digest
from evallanes.planning.plan import Plan, Trial, TrialGroup
from evallanes.recording.storage import BLOCKS_DIRECTORY, RecordingStore

CHECKS_OWNER = ""
"""The owner of the files that graders and tools have read. Any other owner is a candidate's id."""
_LISTED_KEYS = ("scenarios", "candidates", "defaults", "include")
_DEFINING_SUFFIXES = (*CODE_SUFFIXES, *YAML_SUFFIXES, ".csv", ".tsv", ".jsonl")
_TEST_PATH = re.compile(r"(^|/)(tests?/|test_)|[._](test|spec)\.\w+$")


def is_environment_file(path: Path) -> bool:
    """Return whether `path` sets environment variables or selects the interpreter."""
    return path.name.startswith(".env") or path.suffix == ".env" or path.name == ".python-version"


def is_recording_file(path: Path) -> bool:
    """Return whether `path` is in a directory of recordings."""
    return any(part.endswith(".recordings") for part in path.parts[:-1])


class ImpactAnalysis:
    """The effect of `changed_files` on the trials of `plan`. `read_files` has what workers opened, by owner."""

    def __init__(self, plan: Plan, changed_files: Collection[Path], read_files: Mapping[str, set[Path]]) -> None:
        self._plan = plan
        self._read_files = read_files
        self._changed_recordings = set(filter(is_recording_file, changed_files))
        self._changed_files = set(changed_files) - self._changed_recordings
        self._candidate_files = {candidate: self._list_candidate_files(candidate) for candidate in plan.candidates}
        self._list_code_files = cache(self._find_code_files)
        self._scenario_files = {group.start: self._list_scenario_files(group) for group in plan.groups}
        self._get_document_digest = cache(self._compute_document_digest)
        self._get_group_digest = cache(self._compute_group_digest)
        self._groups = {group.start: group for group in plan.groups}
        self._read_text = cache(_read_text)
        self.input_files = {path for suite in plan.suites for scenario in suite.scenarios for path in scenario.files}
        """The files that the harness itself reads."""
        for candidate, files in self._candidate_files.items():
            self.input_files.update([candidate.path], () if candidate.agent.calls_over_http else files)
        self.files = self.input_files.union(*self._candidate_files.values(), *self._scenario_files.values())
        """The files and directories that some trial is known to depend on."""
        self._unclaimed_files = {path for path in self._changed_files if not _is_within(path, self.files)}
        self._changed_data_files = {path for path in self._changed_files if path.suffix not in _DEFINING_SUFFIXES}
        """Code whose reads are not logged may share these with another candidate."""
        self._affected_candidates = set(filter(self._is_candidate_affected, self._candidate_files))
        self._affected_groups = {group.start for group in plan.groups if self._is_group_affected(group)}

    def compute_definition_digest(self, trial: Trial) -> str:
        """Return the digest of the YAML entries, dataset row and test function that define `trial`."""
        row = trial.group.scenario.get_row(trial.row_index)
        return compute_digest(
            self._get_group_digest(trial.group.start, trial.candidate), trial.group.repeats, repr(row)
        )

    def has_changed_dependency(self, trial: Trial) -> bool:
        """Return whether a changed file is one that `trial` uses, other than those that define it."""
        is_affected = trial.candidate in self._affected_candidates or trial.group.start in self._affected_groups
        return is_affected or (bool(self._changed_recordings) and self._has_changed_recording(trial))

    def _compute_group_digest(self, start: int, candidate: LoadedCandidate) -> str:
        group = self._groups[start]
        uses_judge = bool(group.scenario.model_graded_expectations or group.scenario.user)
        paths = (group.suite.path, *self._plan.project.find_candidate_files())
        documents = (self._get_document_digest(path, uses_judge) for path in paths)
        return compute_digest(
            repr((group.scenario.node.value, candidate.node.value)), self._plan.lane.model_dump_json(), *documents
        )

    def _compute_document_digest(self, path: Path, uses_judge: bool) -> str:
        """Return the digest of the shared settings in the file `path`, with its `judge` only if `uses_judge`."""
        if path.suffix == ".py":
            module = ast.parse(path.read_bytes())
            return compute_digest(ast.dump(_TestRemover(module).visit(module)))
        document = self._plan.project.load_document(path).value
        items = document.items() if isinstance(document, dict) else ()
        ignored_keys = _LISTED_KEYS if uses_judge else (*_LISTED_KEYS, "judge")
        return compute_digest(repr([item for item in items if item[0] not in ignored_keys]))

    def _list_candidate_files(self, candidate: LoadedCandidate) -> set[Path]:
        return {*candidate.list_source_files(), *self._read_files.get(candidate.id, ())}

    def _list_scenario_files(self, group: TrialGroup) -> set[Path]:
        scenario = group.scenario
        files = set(scenario.files)
        if entry_files := frozenset(path for path in files if path.suffix in CODE_SUFFIXES):
            files |= self._list_code_files(entry_files)
        # An edit of these shows in the definition's digest, so it reruns only its own scenario or row.
        files -= {group.suite.path, to_absolute_path(self._plan.project.root / scenario.node.location.file)}
        if dataset := scenario.settings.dataset:
            files.discard(to_absolute_path(scenario.check_context.directory / dataset))
        return files | ({scenario.task.directory} if scenario.task else set()) | scenario.workspace_template.directories

    def _find_code_files(self, entry_files: frozenset[Path]) -> set[Path]:
        project = self._plan.project
        return SourceFiles(project, entry_files, [project.root, project.root / "src", project.evals_directory]).files

    def _is_candidate_affected(self, candidate: LoadedCandidate) -> bool:
        files, agent = self._candidate_files[candidate], candidate.agent
        if not files.isdisjoint(self._changed_files):
            return True
        if not agent.calls_over_http:
            return False
        # A Python worker logs each module that it imports.
        return self._may_use_changed_file(files, is_code_known=isinstance(agent, PythonAgent))

    def _is_group_affected(self, group: TrialGroup) -> bool:
        files, scenario = self._scenario_files[group.start], group.scenario
        if any(_is_within(path, files) for path in self._changed_files):
            return True
        if not _runs_code(scenario):
            return False
        read_files = self._read_files.get(CHECKS_OWNER, set()).difference(*self._scenario_files.values())
        return not read_files.isdisjoint(self._changed_files) or self._may_use_changed_file(
            files | {path for path in scenario.files if path.suffix == ".py"},
            is_code_known=not isinstance(scenario, PythonScenario),
        )

    def _may_use_changed_file(self, files: Iterable[Path], *, is_code_known: bool) -> bool:
        """Return whether the code in `files` may load a changed file by a name that it computes."""
        if any(map(is_environment_file, self._changed_files)):
            return True
        root = self._plan.project.root
        for path in self._unclaimed_files if is_code_known else self._unclaimed_files | self._changed_data_files:
            if not path.is_relative_to(root):
                continue
            relative_path = path.relative_to(root)
            if path.suffix in CODE_SUFFIXES and not is_code_known and not _TEST_PATH.search(str(relative_path)):
                return True
            names = "|".join(map(re.escape, (path.name, path.stem, *relative_path.parts[-2:-1])))
            pattern = re.compile(rf"""["'`/]({names})["'`/]|[*}}"'`]{re.escape(path.suffix or path.name)}["'`]""")
            if any(pattern.search(self._read_text(file)) for file in files if file.suffix in CODE_SUFFIXES):
                return True
        return False

    def _has_changed_recording(self, trial: Trial) -> bool:
        plan, scenario, candidate = self._plan, trial.group.scenario, trial.candidate
        if plan.options.lane.is_live and not plan.options.record:
            return False
        store = RecordingStore(plan.project, trial.group.suite.path)
        trial_paths = (
            store.get_path(scenario.settings.id, scenario.get_row_name(trial.row_index), candidate.id, 1),
            store.get_path(scenario.settings.id, scenario.get_row_name(trial.row_index), candidate.id, trial.repeat),
            RecordingStore(plan.project, candidate.path).get_import_path(candidate.id),
        )
        stems = {(path.parent, path.stem) for path in trial_paths}
        return any(
            (path.parent, path.name.partition(".")[0]) in stems or path.parent == store.directory / BLOCKS_DIRECTORY
            for path in self._changed_recordings
        )


class _TestRemover(ast.NodeTransformer):
    """Removes the tests of `module`. A fixture or a helper is shared code, even if it is named like a test."""

    def __init__(self, module: ast.Module) -> None:
        self._used_names = {
            node.id if isinstance(node, ast.Name) else node.attr
            for node in ast.walk(module)
            if isinstance(node, ast.Name | ast.Attribute)
        }

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST | None:
        is_fixture = any("fixture" in ast.unparse(decorator).partition("(")[0] for decorator in node.decorator_list)
        return node if is_fixture or node.name in self._used_names or not node.name.startswith("test") else None

    visit_AsyncFunctionDef = visit_FunctionDef


def _runs_code(scenario: LoadedScenario) -> bool:
    return any(path.suffix in CODE_SUFFIXES for path in scenario.files)


def _is_within(path: Path, paths: set[Path]) -> bool:
    return path in paths or not paths.isdisjoint(path.parents)


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
