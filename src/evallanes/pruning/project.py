"""Finds the obsolete recordings of a project."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from evallanes.checks.base import SharedResources
from evallanes.common.errors import DiagnosticCollector, SourceLocation
from evallanes.common.file_locks import lock_directory
from evallanes.config.discovery import discover_python_test_files, discover_suite_files, scan_yaml_files
from evallanes.config.project import Project
from evallanes.loading.candidate import load_shared_candidates
from evallanes.loading.suite import load_suites
from evallanes.parsing.dataset import RowSpool
from evallanes.pruning import recordings
from evallanes.pruning.items import ObsoleteItem
from evallanes.pruning.python_scenarios import PythonTestFile
from evallanes.recording.project_text import walk_project
from evallanes.results.lane import LaneName


class RecordingFinder:
    """Finds the recordings that no suite uses."""

    def __init__(self, locks: ExitStack, max_repeats: int | None) -> None:
        """`locks` keeps a concurrent `--record` from reusing a block between its listing and its deletion."""
        self._locks = locks
        self._max_repeats = max_repeats
        self.scenario_ids: dict[Path, set[str]] = {}
        """By suite file, for the suites that `find_items` loaded."""

    def find_items(self, project: Project, diagnostics: DiagnosticCollector) -> Iterator[ObsoleteItem]:
        """Yield the obsolete files of `project`. If this adds to `diagnostics`, nothing may be deleted."""
        lanes = [project.load_lane(name, diagnostics)[0] for name in LaneName]
        roots = [project.root / name for lane in lanes for name in lane.suites or ()]
        if project.evals_directory.is_dir():
            roots.append(project.evals_directory)
        lane_files = discover_suite_files(project, roots, diagnostics)
        test_files = discover_python_test_files(project, roots) if roots else []
        for path in test_files:
            with diagnostics.collect_errors():
                PythonTestFile(project, path)
        sources = {directory: recordings.find_suite_files(directory) for directory in _find_directories(project)}
        files = dict.fromkeys([*lane_files, *(paths[0] for paths in sources.values() if len(paths) == 1)])
        candidate_files = project.find_candidate_files()
        with closing(SharedResources(project)) as resources, closing(RowSpool()) as row_spool:
            suite_files = [path for path in files if path.suffix != ".py" and path not in candidate_files]
            suites = load_suites(suite_files, resources, row_spool, diagnostics)
            self.scenario_ids = {suite.path: {scenario.settings.id for scenario in suite.scenarios} for suite in suites}
            lookups = {
                suite.path: recordings.build_reason_lookup(project, suite, self._max_repeats) for suite in suites
            }
            candidate_ids = load_shared_candidates(project, DiagnosticCollector()).locations
            if candidate_ids:
                lookups |= dict.fromkeys(candidate_files, recordings.build_import_reason_lookup(candidate_ids))
            for path in (path for path in files if path.suffix == ".py"):
                with diagnostics.collect_errors():
                    # With no shared candidates, no run could load the file.
                    if candidate_ids:
                        lookups[path] = recordings.build_python_reason_lookup(project, path, candidate_ids)
            if diagnostics.items:
                return
            for parent in sorted({directory.parent for directory in sources}):
                self._locks.enter_context(lock_directory(parent))
            for directory, paths in sources.items():
                matching_lookups = [lookups[path] for path in paths if path in lookups]
                if len(matching_lookups) > 1 or (paths and not matching_lookups):
                    continue
                try:
                    get_reason = matching_lookups[0] if matching_lookups else recordings.get_removed_suite_reason
                    obsolete = recordings.find_obsolete_recordings(directory, get_reason)
                    obsolete |= recordings.find_unused_files(directory, obsolete)
                except OSError as error:
                    location = SourceLocation(project.get_text_file(Path(error.filename or directory)).name)
                    diagnostics.add(location, f"cannot be read: {error.strerror}", "Check its permissions.")
                    continue
                for path, reason in sorted(obsolete.items()):
                    with suppress(FileNotFoundError):  # A running --record renamed its temporary file.
                        name, size_bytes = project.get_text_file(path).name, path.lstat().st_size
                        yield ObsoleteItem(name, reason, partial(_delete_file, path), size_bytes)


def _find_directories(project: Project) -> Iterator[Path]:
    """Yield the recordings directories of `project`, excluding nested projects and suite data."""
    data_paths = scan_yaml_files(project, project.evals_directory)[1] if project.evals_directory.is_dir() else set()
    data_paths.difference_update(project.find_candidate_files())  # Their recordings are of calls at import.
    for directory, subdirectories, _ in walk_project(project.root):
        is_nested_project = not directory.is_relative_to(project.evals_directory) and (
            (directory / "evals").is_dir() or (directory / ".evallanes").is_dir() or (directory / ".git").exists()
        )
        if directory != project.root and (is_nested_project or directory in data_paths):
            subdirectories.clear()
        for name in [name for name in subdirectories if name.endswith(recordings.RECORDINGS_SUFFIX)]:
            subdirectories.remove(name)
            # An included file is not a suite of any lane, but it can still be run by its path.
            if data_paths.isdisjoint(recordings.find_suite_files(directory / name)):
                yield directory / name


def _delete_file(path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # The directories are removed only if they are now empty.
        path.parent.rmdir()
        path.parent.parent.rmdir()
