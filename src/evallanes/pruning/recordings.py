"""Finds the files in a suite's recordings directory that no trial of any lane can use."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from evallanes.common.errors import DiagnosticCollector, InputError
from evallanes.common.filesystem import TEMP_FILE_SUFFIX
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.loading.scenario import LoadedScenario
from evallanes.loading.suite import LoadedSuite
from evallanes.recording.storage import BLOCK_ID, BLOCKS_DIRECTORY, FILE_NAME, IMPORTS_DIRECTORY, to_safe_file_name
from evallanes.results.lane import LaneName
lazy from evallanes.pruning.python_scenarios import PythonTestFile

RECORDINGS_SUFFIX = ".recordings"


@dataclass(frozen=True, slots=True)
class RecordingFile:
    """A recording's path and the trial that its name encodes."""

    path: Path
    scenario: str
    """This, `row` and `candidate` are safe names."""
    row: str | None
    candidate: str
    repeat: int


ReasonLookup = Callable[[RecordingFile], str | None]
"""Returns why a recording is obsolete, or None if it may be in use."""


def list_recordings(directory: Path) -> Iterator[RecordingFile]:
    """Yield the recordings in `directory`, skipping symbolic links and names that evallanes does not generate."""
    for scenario in _scan_directory(directory):
        if scenario.name != BLOCKS_DIRECTORY and scenario.is_dir(follow_symlinks=False):
            for file in _scan_directory(scenario.path):
                if (name := FILE_NAME.fullmatch(file.name)) and file.is_file(follow_symlinks=False):
                    repeat = int(name["repeat"] or 1)
                    yield RecordingFile(Path(file.path), scenario.name, name["row"], name["candidate"], repeat)


def find_obsolete_recordings(directory: Path, get_reason: ReasonLookup) -> dict[Path, str]:
    """Return each recording in `directory` for which `get_reason` gives a reason, with that reason."""
    return {file.path: reason for file in list_recordings(directory) if (reason := get_reason(file))}


def find_unused_files(directory: Path, obsolete: Iterable[Path] = ()) -> dict[Path, str]:
    """Return the temporary files of killed runs, and the blocks that are unused once `obsolete` is deleted."""
    paths = set(directory.glob("*/*")).difference(obsolete)
    removable = {path for path in paths if not (path.is_symlink() or path.parent.is_symlink())}
    unused = {
        path: "temporary file of an interrupted write" for path in removable if path.name.endswith(TEMP_FILE_SUFFIX)
    }
    used_ids: set[str] = set()
    for path in paths - unused.keys():
        if path.parent.name != BLOCKS_DIRECTORY and path.is_file():
            # Searched rather than parsed, so that a file with a merge conflict keeps the blocks of both sides.
            used_ids.update(re.findall(BLOCK_ID, path.read_text(errors="replace")))
    for path in removable:
        is_block = path.parent.name == BLOCKS_DIRECTORY and re.fullmatch(rf"{BLOCK_ID}\.json", path.name)
        if is_block and path.stem not in used_ids:
            unused[path] = "no recording uses this block"
    return unused


def find_suite_files(directory: Path) -> list[Path]:
    """Return the files that would keep their recordings in `directory`. Case is ignored, as some file systems do."""
    stem = directory.name.removesuffix(RECORDINGS_SUFFIX).lower()
    names = {stem + suffix for suffix in (*YAML_SUFFIXES, ".py", ".toml", ".json", "")}
    return [
        Path(entry.path)
        for entry in _scan_directory(directory.parent)
        if entry.name.lower() in names and not entry.is_dir()
    ]


def get_removed_suite_reason(file: RecordingFile) -> str | None:
    """Return the reason to delete `file`, whose suite is gone, if its content shows that it is a recording."""
    content = file.path.read_bytes()
    return "its suite was removed" if b'"format":' in content and b'"calls":' in content else None


def build_reason_lookup(project: Project, suite: LoadedSuite, max_repeats: int | None = None) -> ReasonLookup:
    """Return the lookup for `suite`. `max_repeats` is the highest `--repeats` still in use, if known."""
    if suite.path.suffix == ".py":
        return build_python_reason_lookup(project, suite.path, suite.candidate_set.locations)
    scenarios = {to_safe_file_name(scenario.settings.id): scenario for scenario in suite.scenarios}

    @cache
    def get_names(scenario_name: str) -> tuple[set[str] | set[None], set[str]]:
        scenario = scenarios[scenario_name]
        rows = set(map(to_safe_file_name, scenario.dataset.names)) if scenario.dataset else {None}
        return rows, {to_safe_file_name(candidate.id) for candidate in suite.get_candidates(scenario)}

    @cache
    def get_lane_repeats() -> int:
        return max(project.load_lane(name, DiagnosticCollector())[0].repeats for name in LaneName)

    def is_repeat_obsolete(file: RecordingFile, scenario: LoadedScenario) -> bool:
        if file.repeat <= (scenario.settings.repeats or suite.settings.repeats or get_lane_repeats()):
            return False
        # No file records whether `--repeats` is still passed, so a repeat that came from it needs `max_repeats`.
        return file.repeat > max_repeats if max_repeats else b'"is_declared_repeat": true' in file.path.read_bytes()

    def get_reason(file: RecordingFile) -> str | None:
        if file.scenario == IMPORTS_DIRECTORY:
            return build_import_reason_lookup(suite.candidate_set.locations)(file)
        if not (scenario := scenarios.get(file.scenario)):
            return "its scenario was removed"
        rows, candidates = get_names(file.scenario)
        if file.candidate not in candidates:
            return "its candidate was removed"
        if file.row not in rows:
            return "its row was removed" if file.row else "its scenario now has a dataset"
        if file.path.name.endswith(".judge.json") and not scenario.model_graded_expectations:
            return "its scenario has no judge"
        if file.path.name.endswith(".user.json") and not scenario.user:
            return "its scenario has no simulated user"
        return "its repeat was removed" if file.repeat > 1 and is_repeat_obsolete(file, scenario) else None

    return get_reason


def build_import_reason_lookup(candidate_ids: Iterable[str]) -> ReasonLookup:
    """Return the lookup for the calls at import of the candidates that one file defines."""
    candidates = set(map(to_safe_file_name, candidate_ids))
    return lambda file: None if file.candidate in candidates else "its candidate was removed"


def build_python_reason_lookup(project: Project, path: Path, candidate_ids: Iterable[str]) -> ReasonLookup:
    """Return the lookup for the test file `path`. Rows, judges and repeats are computed, so it ignores them."""
    test_file, candidates = PythonTestFile(project, path), set(map(to_safe_file_name, candidate_ids))

    def get_reason(file: RecordingFile) -> str | None:
        if file.scenario != IMPORTS_DIRECTORY and not test_file.may_define(file.scenario):
            return "its test was removed"
        return None if file.candidate in candidates else "its candidate was removed"

    return get_reason


def has_obsolete_files(project: Project, suites: Iterable[LoadedSuite], *, checks_blocks: bool) -> bool:
    """Return whether `suites` have files to prune. Only `checks_blocks` reads every recording."""
    directories = {suite.path.with_suffix(RECORDINGS_SUFFIX): suite for suite in suites}
    with suppress(OSError, InputError):
        for directory, suite in directories.items():
            if directory.is_dir() and (
                any(map(build_reason_lookup(project, suite), list_recordings(directory)))
                or (checks_blocks and find_unused_files(directory))
            ):
                return True
        parents = {project.evals_directory, *(directory.parent for directory in directories)}
        others = {path for parent in parents for path in parent.glob(f"*{RECORDINGS_SUFFIX}")} - directories.keys()
        orphans = (directory for directory in others if not find_suite_files(directory))
        return any(get_removed_suite_reason(file) for directory in orphans for file in list_recordings(directory))
    return False


def _scan_directory(directory: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return list(entries)
