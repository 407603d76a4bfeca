"""The staging directory in which a report is assembled, section by section, within size limits."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evallanes.reporting.output.manifest import MANIFEST_FILE_NAME, Manifest, ReportSection

ReportFile = tuple[str, Iterable[bytes]]
"""A relative path, and the content in chunks."""
# Under 2,000 files and 100 MB, with headroom for the index, the history and the manifest.
MAX_FILES = 1990
MAX_BYTES = 97_000_000


class StagingDirectory:
    """The new report at `path`, which can reuse files from `previous_directory`."""

    def __init__(self, path: Path, previous_directory: Path) -> None:
        self.path = path
        self._previous_directory = previous_directory
        self._created_directories: set[str] = set()
        self.manifest = Manifest()

    def write_files(self, section: ReportSection, files: Iterable[ReportFile]) -> ReportSection:
        """Write `files` in the directory of `section`, record their digests and size in it, and return it."""
        for name, chunks in files:
            digest = hashlib.sha256()
            with open(self._prepare_path(section.folder + name), "wb") as file:  # noqa: PTH123 - Path is slow here.
                for chunk in chunks:
                    section.size += file.write(chunk)
                    digest.update(chunk)
            section.files[name] = digest.hexdigest()
        return section

    def commit_section(self, section: ReportSection) -> None:
        """Add `section` to the manifest, or delete its files if it exceeds the limits."""
        if self._is_within_limits(section):
            self.manifest.parts.append(section)
        else:
            self._delete_section(section)

    def write_redirects(self, files: Iterable[ReportFile]) -> None:
        """Write as many of the redirect pages in `files` as the file limit allows."""
        file_count = sum(len(section.files) for section in (*self.manifest.parts, self.manifest.redirects))
        self.write_files(self.manifest.redirects, islice(files, max(0, MAX_FILES - file_count)))

    def carry_over_section(
        self, section: ReportSection, directory: str, excluded_names: Collection[str] = ()
    ) -> ReportSection | None:
        """Hard-link `section` from the previous report into `directory`, except the files in `excluded_names`.

        Returns the new section, or None if it exceeds the limits or cannot be linked.
        """
        return self._link_section(self._previous_directory, section, directory, excluded_names)

    def duplicate_section(
        self, section: ReportSection, directory: str, excluded_names: Collection[str]
    ) -> ReportSection | None:
        """Like `carry_over_section`, for a `section` of the new report."""
        excluded_size = sum((self.path / name).stat().st_size for name in excluded_names if name in section.files)
        return self._link_section(
            self.path, replace(section, size=section.size - excluded_size), directory, excluded_names
        )

    def _link_section(
        self, source_directory: Path, section: ReportSection, directory: str, excluded_names: Collection[str]
    ) -> ReportSection | None:
        files = {name: digest for name, digest in section.files.items() if name not in excluded_names}
        carried = replace(section, folder=directory, files=files)
        if not self._is_within_limits(carried):
            return None
        try:
            for name in files:
                _link_or_copy(f"{source_directory}/{section.folder}{name}", self._prepare_path(directory + name))
        except OSError:
            self._delete_section(carried)
            return None
        self.manifest.parts.append(carried)
        return carried

    def _is_within_limits(self, section: ReportSection) -> bool:
        """The latest run is retained regardless of its size."""
        sections = [*self.manifest.parts, self.manifest.redirects, section]
        file_count, size = sum(len(other.files) for other in sections), sum(other.size for other in sections)
        return not section.folder or (file_count <= MAX_FILES and size <= MAX_BYTES)

    def finalize(self, site_files: Iterable[ReportFile]) -> None:
        """Write `site_files` and the manifest."""
        self.manifest.site_files = self.write_files(ReportSection("", ""), site_files).files
        self.manifest.parts.sort(key=lambda section: section.folder)
        (self.path / MANIFEST_FILE_NAME).write_bytes(self.manifest.to_json_bytes())

    def _delete_section(self, section: ReportSection) -> None:
        shutil.rmtree(self.path / section.folder, ignore_errors=True)
        self.path.mkdir(exist_ok=True)
        self._created_directories.clear()

    def _prepare_path(self, name: str) -> str:
        """Create the parent directory of the file `name`, and return its path."""
        if (directory := name.rpartition("/")[0]) not in self._created_directories:
            (self.path / directory).mkdir(parents=True, exist_ok=True)
            self._created_directories.add(directory)
        return f"{self.path}/{name}"


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some mounted and removable file systems have no hard links.
        shutil.copyfile(source, target)
