"""The base of the backends that keep their files in a host directory."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from evallanes.sandbox.base import Sandbox
from evallanes.sandbox.concurrency import CHUNK_BYTES, run_in_thread
from evallanes.sandbox.config import Config
from evallanes.sandbox.file_tree import Entry, from_directory
from evallanes.sandbox.host_files import HostFiles, remove_tree
from evallanes.sandbox.host_process import HostProcess


class HostSandbox(Sandbox):
    """A sandbox whose files are in the host's `directory`, which commands see as `sandbox_root`."""

    def __init__(self, config: Config, directory: Path, sandbox_root: PurePosixPath) -> None:
        super().__init__(config, directory)
        self._files = HostFiles(directory, sandbox_root)
        self._processes: list[HostProcess] = []

    async def start(self) -> None:
        self._directory.mkdir()
        self._resources.push_async_callback(lambda: run_in_thread(remove_tree, self._directory))
        self._resources.push_async_callback(self._end_processes)
        self._files.create_initial_directories([self.workspace, self.home, self.tmp])
        if self._shares_host_network():
            await self._network.listen_on_host()

    def export_directory(self, directory: str, destination: Path) -> None:
        """Copy the sandbox's `directory` to `destination` on the host. Blocks; no process may be running."""
        destination.mkdir()
        root = PurePosixPath("/")
        HostFiles(destination, root).write_entries(from_directory(self._files.to_host_path(directory)), root)

    async def write_entries(self, entries: Iterable[Entry], destination: str = ".") -> None:
        if not isinstance(entries, list) or len(entries) > 8 or any(len(entry.data) > CHUNK_BYTES for entry in entries):
            return await super().write_entries(entries, destination)
        # A few small files cost less than starting a thread for them.
        with self._guard_operation(f"write to {destination}"):
            return self._write_entries(entries, self._make_absolute(destination))

    @property
    def has_private_network(self) -> bool:
        return not self._shares_host_network()

    @abstractmethod
    def _shares_host_network(self) -> bool: ...

    async def _end_processes(self) -> None:
        if not (processes := list(self._processes)):
            return
        await asyncio.gather(*(process.close() for process in processes))
        self._processes = [process for process in self._processes if process not in processes]

    def _write_entries(self, entries: Iterable[Entry], directory: PurePosixPath) -> None:
        self._files.write_entries(entries, directory)

    def _read(self, path: PurePosixPath, max_bytes: int) -> bytes | None:
        return self._files.read_file(path, max_bytes)

    async def _remove(self, paths: Sequence[PurePosixPath]) -> None:
        for path in paths:
            await run_in_thread(self._files.remove_path, path)
