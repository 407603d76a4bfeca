"""Distinguishes the user's edits from a run's output among the files that changed during a cycle."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evallanes.agents.source_files import CODE_SUFFIXES
from evallanes.config.project import YAML_SUFFIXES
from evallanes.watch.cycle import CycleReport
from evallanes.watch.impact import is_environment_file, is_recording_file

MAX_CONSECUTIVE_EDITS = 5
_SOURCE_SUFFIXES = (*CODE_SUFFIXES, *YAML_SUFFIXES)


@dataclass(slots=True)
class ClassifiedChanges:
    """The files that changed during one cycle, except those that are known to be output."""

    edited_files: set[Path] = field(default_factory=set)
    has_confirmed_edit: bool = False
    """False if the run may have written all of `edited_files`."""
    new_output_files: set[Path] = field(default_factory=set)
    """The existing files that count as output from now on."""


class EditClassifier:
    """Only Python workers log their writes, so other files are classified by their history in the watch."""

    def __init__(self, *, is_recording: bool) -> None:
        self._is_recording = is_recording
        self._run_count = 0
        self._change_counts: Counter[Path] = Counter()
        """The number of consecutive runs during which each file has changed."""
        self._created_files: set[Path] = set()
        self._output_files: set[Path] = set()

    def record_edits(self, paths: Collection[Path]) -> None:
        """Register that `paths` changed between cycles, when only the user writes."""
        self._created_files.difference_update(paths)

    def classify_changes(
        self, changes: Mapping[Path, bool], report: CycleReport, written_files: Collection[Path]
    ) -> ClassifiedChanges:
        """Classify the `changes` during the cycle of `report`. Each value of `changes` is whether the file is new."""
        if report.run_number:
            self._run_count += 1
            self._change_counts = Counter({path: self._change_counts[path] for path in changes})
        self._change_counts.update(changes.keys())
        self._created_files.update(path for path, is_new in changes.items() if is_new)
        read_files, result = report.state.list_read_files(), ClassifiedChanges()
        for path in changes:
            if self._is_recording if is_recording_file(path) else path in written_files:
                continue
            count = self._change_counts[path]
            is_input = path in report.input_files or is_environment_file(path)
            if not (is_input or path in read_files or path.suffix in _SOURCE_SUFFIXES or is_recording_file(path)):
                if path in self._created_files or path in self._output_files:
                    continue
                # A file that an earlier run left unchanged is probably being edited, so it needs more evidence.
                if count >= min(max(self._run_count, 2), MAX_CONSECUTIVE_EDITS):
                    result.new_output_files.add(path)
                    continue
            result.edited_files.add(path)
            if path.suffix in CODE_SUFFIXES:
                is_input |= path in read_files or path in report.files
            result.has_confirmed_edit |= is_input or (path in read_files and count == 1 < self._run_count)
        self._output_files |= result.new_output_files
        return result
