"""Reads from the working tree's suites what recordings lack. An invalid or missing suite is not an error."""

from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from evallanes.common.errors import DiagnosticCollector, InputError
from evallanes.config.project import YAML_SUFFIXES, Project
from evallanes.recording.storage import to_safe_file_name
lazy from evallanes.checks.base import SharedResources
lazy from evallanes.config.base import parse_settings
lazy from evallanes.config.candidate import RecordingSettings
lazy from evallanes.loading.candidate_expansion import list_candidate_entries
lazy from evallanes.loading.suite import load_suites
lazy from evallanes.parsing.dataset import RowSpool


class SuiteFiles:
    """Looks up a suite by its recordings `directory`, a path from the project's root."""

    def __init__(self, project: Project, known_names: Iterable[str] | None) -> None:
        """`known_names` are ids that replace those in the suites, whose loading is slow."""
        self._project = project
        self._known_ids = None if known_names is None else _index_ids(known_names)
        self._get_ids = cache(self._load_ids)
        self._get_patterns = cache(self._load_patterns)
        self.get_name = cache(lambda directory: project.get_suite_name(project.root / directory))

    def get_id(self, directory: str, safe_name: str) -> str:
        """Return the id of the scenario, row or candidate whose file name is `safe_name`, or else `safe_name`."""
        if "~" not in safe_name:
            return safe_name
        return (self._get_ids(directory) if self._known_ids is None else self._known_ids).get(safe_name, safe_name)

    def get_ignore_patterns(self, directory: str, candidate: str) -> tuple[str, ...]:
        """Return the `recording.ignore` patterns of `candidate`."""
        return self._get_patterns(directory).get(candidate, ())

    def _find_files(self, directory: str) -> list[Path]:
        paths = [(self._project.root / directory).with_suffix(suffix) for suffix in YAML_SUFFIXES]
        return [path for path in paths if path.is_file()]

    def _load_ids(self, directory: str) -> dict[str, str]:
        ids: list[str] = []
        with closing(SharedResources(self._project)) as resources, closing(RowSpool()) as row_spool:
            for suite in load_suites(self._find_files(directory), resources, row_spool, DiagnosticCollector()):
                ids += (*suite.scenario_ids, *suite.candidate_set.locations)
                ids += (name for scenario in suite.scenarios if scenario.dataset for name in scenario.dataset.names)
        return _index_ids(ids)

    def _load_patterns(self, directory: str) -> dict[str, tuple[str, ...]]:
        patterns = {}
        for path in (*self._project.find_candidate_files(), *self._find_files(directory)):
            with suppress(InputError):
                if "ignore" not in self._project.get_text_file(path).read_text():
                    continue  # Parsing a large suite is slow.
                entries = self._project.load_document(path).get_child("candidates")
                for entry in list_candidate_entries(entries, DiagnosticCollector()):
                    if (node := entry.get_child("recording")).value:
                        patterns[str(entry.get_child("id").value)] = tuple(
                            parse_settings(RecordingSettings, node).ignore
                        )
        return patterns


def _index_ids(ids: Iterable[str]) -> dict[str, str]:
    return {to_safe_file_name(name): str(name) for name in ids}
