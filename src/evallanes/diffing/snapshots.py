"""Lists and reads a project's recording files, at a commit or in the working tree."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path

from evallanes.common.git import run_git, run_git_binary
from evallanes.config.project import Project
from evallanes.parsing.text_file import MAX_DOCUMENT_CHARACTERS
from evallanes.recording.storage import BLOCK_ID, BLOCKS_DIRECTORY, RecordingStore
from evallanes.recording.types import Recording

RECORDINGS_SUFFIX = ".recordings"
_RECORDING_PATH = re.compile(r"(.+\.recordings)/[^/]+/[^/]+\.json", re.DOTALL)
_BLOCK_REFERENCE = re.compile(rf'"@block":\s*"({BLOCK_ID})"'.encode())


class Snapshot(ABC):
    """The recording files of one side of a comparison. A file's name is its path from the project's root."""

    def __init__(self, project: Project, names: Iterable[str]) -> None:
        self._project = project
        is_own_directory = cache(self._is_own_directory)
        self.names = {
            name for name in names if (match := _RECORDING_PATH.fullmatch(name)) and is_own_directory(match[1])
        }
        self.contents: dict[str, bytes] = {}
        """The files of the last `load_files` call. An unreadable file is absent."""
        self._stores: dict[str, _SnapshotStore] = {}

    def load_files(self, names: Collection[str]) -> None:
        """Replace `contents` with the files `names` and their blocks."""
        previous_contents, self.contents, self._stores = self.contents, self._read_files(names), {}
        block_names = {block_name for name in self.contents for block_name in self._list_block_names(name)}
        self.contents |= {name: previous_contents[name] for name in block_names & previous_contents.keys()}
        self.contents |= self._read_files((block_names & self.names) - self.contents.keys())

    def contains_text(self, name: str, text: str) -> bool:
        """Return whether `text`, which JSON must not escape, is in the loaded file `name` or in one of its blocks."""
        encoded = text.encode()
        return encoded in self.contents.get(name, b"") or any(
            encoded in self.contents.get(block_name, b"") for block_name in self._list_block_names(name)
        )

    def decode_recording(self, name: str) -> Recording:
        """Return the recording in the loaded file `name`. Raises `TrialError`."""
        if (directory := name.rsplit("/", 2)[0]) not in self._stores:
            self._stores[directory] = _SnapshotStore(self._project, Path(directory), self.contents)
        return self._stores[directory].load_recording(Path(name), include_streams=False)

    @abstractmethod
    def _read_files(self, names: Collection[str]) -> dict[str, bytes]: ...

    def _list_block_names(self, name: str) -> list[str]:
        block_ids, directory = set(_BLOCK_REFERENCE.findall(self.contents.get(name, b""))), name.rsplit("/", 2)[0]
        return [f"{directory}/{BLOCKS_DIRECTORY}/{block_id.decode()}.json" for block_id in block_ids]

    def _is_own_directory(self, directory: str) -> bool:
        """Return False if `directory` belongs to a nested project."""
        return directory.startswith("evals/") or (
            Project.discover_from(self._project.root / directory).root == self._project.root
            or not self._project.evals_directory.is_dir()
        )


class CommitSnapshot(Snapshot):
    """The recordings in `commit`. Methods raise `GitError`."""

    def __init__(self, project: Project, commit: str) -> None:
        self._object_ids = {}
        for entry in run_git(project.root, "ls-tree", "-r", "-z", commit).split("\0"):
            metadata, _, name = entry.partition("\t")
            if metadata.startswith("100"):  # The mode of a regular file.
                self._object_ids[name] = metadata.rpartition(" ")[2]
        super().__init__(project, self._object_ids)

    def _read_files(self, names: Collection[str]) -> dict[str, bytes]:
        if not names:
            return {}
        request = "".join(f"{self._object_ids[name]}\n" for name in names).encode()
        output = BytesIO(run_git_binary(self._project.root, "cat-file", "--batch", "--buffer", stdin=request))
        contents = {}
        for name in names:
            if (size := output.readline().split()[-1]).isdigit():  # It is "missing" otherwise.
                contents[name] = output.read(int(size))
                output.read(1)
        return contents


class WorkingTreeSnapshot(Snapshot):
    """The recordings that a commit of the whole working tree would contain. Raises `GitError`."""

    def __init__(self, project: Project) -> None:
        options = ("--cached", "--others", "--exclude-standard", "--", f"*{RECORDINGS_SUFFIX}/*")
        super().__init__(project, run_git(project.root, "ls-files", "-z", *options).split("\0"))
        # The index also lists symbolic links and deleted files.
        files: set[str] = set()
        for directory in {name.rpartition("/")[0] for name in self.names}:
            with suppress(OSError), os.scandir(f"{project.root}/{directory}") as entries:
                files.update(f"{directory}/{entry.name}" for entry in entries if entry.is_file(follow_symlinks=False))
        self.names &= files

    def _read_files(self, names: Collection[str]) -> dict[str, bytes]:
        contents = {}
        for name in names:
            with suppress(OSError), open(f"{self._project.root}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                if os.fstat(file.fileno()).st_size <= MAX_DOCUMENT_CHARACTERS:
                    contents[name] = file.readall()
        return contents


class _SnapshotStore(RecordingStore):
    """A store whose paths are relative to the project's root, and whose files are in `contents`."""

    def __init__(self, project: Project, directory: Path, contents: dict[str, bytes]) -> None:
        super().__init__(project, directory)
        self._contents = contents

    def get_display_name(self, path: Path) -> str:
        return str(path)

    def _read_file(self, path: Path) -> str:
        if (content := self._contents.get(str(path))) is None:
            raise self._build_error(path, "is missing or cannot be read")
        return content.decode("utf-8-sig")
