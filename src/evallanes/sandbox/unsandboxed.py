"""The `none` backend: new directories and a clean environment, but no isolation."""

import itertools
import os
import subprocess
from pathlib import Path, PurePosixPath

from evallanes.common.processes import kill_process_group
from evallanes.sandbox import process_scan
from evallanes.sandbox.config import Config, SandboxError
from evallanes.sandbox.host import HostSandbox
from evallanes.sandbox.host_process import HostProcess
from evallanes.sandbox.process import LaunchSpec, Process
from evallanes.sandbox.process_reaper import ProcessReaper


class UnisolatedSandbox(HostSandbox):
    """A sandbox whose commands run directly on the host; `reaper` finds their processes by a tag."""

    backend = "none"

    def __init__(self, config: Config, directory: Path, reaper: ProcessReaper) -> None:
        super().__init__(config, directory, PurePosixPath(directory))
        if config.workdir is not None:
            raise SandboxError(f"the workspace can be at {config.workdir} only with bwrap or Docker")
        self.workspace, self.home, self.tmp = (str(directory / name) for name in ("workspace", "home", "tmp"))
        self._search_path = os.environ.get("PATH", self._search_path)
        self._reaper = reaper
        self._process_ids = itertools.count()

    def _shares_host_network(self) -> bool:
        return True

    async def _spawn(self, launch: LaunchSpec) -> Process:
        if launch.user is not None:
            raise SandboxError(f"running as the user {launch.user!r} needs bwrap or Docker")
        tag = f"{self._directory.parent.name}/{self._directory.name}/{next(self._process_ids)}/"
        process = _TaggedHostProcess(launch, self._config.memory_mb, tag, self._reaper)
        self._processes.append(process)
        await process.start_supervisor([], launch.env | {process_scan.TAG_VARIABLE: tag})
        process.start_command()
        return process


class _TaggedHostProcess(HostProcess):
    def __init__(self, launch: LaunchSpec, memory_mb: int | None, tag: str, reaper: ProcessReaper) -> None:
        super().__init__(launch, memory_mb)
        self._tag = tag
        self._reaper = reaper

    async def _kill_all(self, supervisor: subprocess.Popen[bytes]) -> None:
        # The supervisor is not reaped yet, so its process group id cannot have been reused.
        kill_process_group(supervisor.pid)
        await self._reaper.kill_processes(self._tag)

    async def _get_resident_bytes(self) -> int:
        return await self._reaper.get_resident_bytes(self._tag)

    def _handle_supervisor_death(self) -> None:
        """Without isolation the command can kill its supervisor, with `kill 0`; that counts as being killed."""
