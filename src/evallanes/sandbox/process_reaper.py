"""Tracks and kills a run's unsandboxed processes."""

import asyncio
import subprocess
import sys
import time

from evallanes.sandbox import process_scan
from evallanes.sandbox.concurrency import run_in_thread

_SCAN_INTERVAL_SECONDS = 0.2


class ProcessReaper:
    """Manages the processes whose tag starts with `run_name`.

    A scan reads every process on the machine, so concurrent callers share one.
    """

    def __init__(self, run_name: str) -> None:
        self._prefix = f"{run_name}/"
        self._tags_to_kill: set[str] = set()
        self._kill_lock = asyncio.Lock()
        self._scan_lock = asyncio.Lock()
        self._scanned_processes: list[process_scan.TaggedProcess] = []
        self._scanned_at = -_SCAN_INTERVAL_SECONDS
        # The watchdog reads EOF if the harness dies, and then kills the run's processes.
        kill_command = [sys.executable, "-I", "-S", process_scan.__file__, self._prefix]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *kill_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )

    async def kill_processes(self, tag: str) -> None:
        """Kill every process whose tag starts with `tag`."""
        self._tags_to_kill.add(tag)
        async with self._kill_lock:
            if tag in self._tags_to_kill:
                tags = set(self._tags_to_kill)
                await run_in_thread(process_scan.kill_processes, *tags)
                self._tags_to_kill -= tags

    async def get_resident_bytes(self, tag: str) -> int:
        """Return the total resident memory of the processes with `tag`."""
        async with self._scan_lock:
            if time.monotonic() - self._scanned_at >= _SCAN_INTERVAL_SECONDS:
                self._scanned_processes = await run_in_thread(process_scan.find_processes, self._prefix)
                self._scanned_at = time.monotonic()
        return sum(process.resident_bytes for process in self._scanned_processes if process.tag == tag)

    def close(self) -> None:
        """Stop the watchdog. If a kill is unfinished, the watchdog first kills all of the run's processes."""
        self._watchdog.communicate(b"" if self._tags_to_kill else b"exit\n")
