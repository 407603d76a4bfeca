"""Finds processes by a tag in their environment, which children inherit even in a new session.

Also runs as a script after the harness has died, so it imports only the standard library.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TAG_VARIABLE = "EVALLANES_SANDBOX"
_TAG_PATTERN = re.compile(TAG_VARIABLE.encode() + rb"=([\w/-]+)")


class TaggedProcess(NamedTuple):
    """A process that has the tag environment variable."""

    pid: int
    tag: str
    resident_bytes: int


def read_resident_bytes(proc_directory: Path) -> int:
    """Return the resident memory of the process at `proc_directory`, excluding mapped files."""
    try:
        lines = (proc_directory / "status").read_bytes().splitlines()
    except OSError:
        return 0
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith((b"RssAnon:", b"RssShmem:")))


def find_processes(*prefixes: str) -> list[TaggedProcess]:
    """Return the processes whose tag starts with one of `prefixes`."""
    if sys.platform == "linux":
        processes = list(_scan_proc())
    else:
        ps_output = subprocess.run(["/bin/ps", "-axEww", "-o", "pid=,rss=,command="], capture_output=True).stdout
        rows = re.findall(rb"^ *(\d+) +(\d+) .*" + _TAG_PATTERN.pattern, ps_output, re.MULTILINE)
        processes = [
            TaggedProcess(int(pid), os.fsdecode(tag), int(resident_kib) * 1024) for pid, resident_kib, tag in rows
        ]
    return [process for process in processes if process.tag.startswith(prefixes)]


def _scan_proc() -> Iterator[TaggedProcess]:
    for process in Path("/proc").iterdir():
        with suppress(OSError):
            if process.name.isdigit() and (match := _TAG_PATTERN.search((process / "environ").read_bytes())):
                yield TaggedProcess(int(process.name), os.fsdecode(match[1]), read_resident_bytes(process))


def _iter_process_tree(pid: int) -> Iterator[int]:
    """Yield `pid` and, on Linux, its descendants."""
    pending_pids = [pid]
    while pending_pids:
        yield (pid := pending_pids.pop())
        with suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                pending_pids += map(int, (thread / "children").read_bytes().split())


def kill_processes(*prefixes: str) -> None:
    """Kill `find_processes(*prefixes)` with their process groups and descendants, which may have lost the tag."""
    for _ in range(50):
        if not (processes := find_processes(*prefixes)):
            return
        for pid in {pid for process in processes for pid in _iter_process_tree(process.pid)}:
            with suppress(OSError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)
        time.sleep(0.002)


if __name__ == "__main__":
    kill_processes(sys.argv[1])
