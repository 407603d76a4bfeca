"""Decides whether the state that an import left can be inherited by a fork. Linux only."""

from __future__ import annotations

import asyncio
import fcntl
import gc
import os
import signal
import socket
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evallanes.pyworker.runtime import processes
from evallanes.pyworker.runtime.functions import get_event_loop

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
# jemalloc, which PyArrow and Polars use, handles a fork itself.
_FORK_SAFE_THREAD_NAMES = ("jemalloc_bg_thd\n",)


class ForkSafety:
    """Tracks the threads, processes and file descriptors that the process acquires after this object is created."""

    def __init__(self) -> None:
        get_event_loop()
        self._known_descriptors = _list_descriptors()
        self._read_offsets: dict[int, int] = {}
        self._gateway_inodes: set[int] = set()
        connect, gateway_port = socket.socket.connect, urlsplit(os.environ["EVALLANES_GATEWAY_URL"]).port

        # The peer address would also match a database's connection, which the interception tunnels to the gateway.
        def track_connection(connection: socket.socket, address: Any) -> None:
            if address == ("127.0.0.1", gateway_port):
                self._gateway_inodes.add(os.fstat(connection.fileno()).st_ino)
            connect(connection, address)

        socket.socket.connect = track_connection  # type: ignore[method-assign,assignment]

    def reset_baseline(self) -> None:
        """In a fork that is to become a fork server itself, accept the descriptors that are open now."""
        self._known_descriptors = _list_descriptors() - self._read_offsets.keys()

    def prepare_fork(self) -> bool:
        """Return whether forks would share no thread, process or connection. If so, disconnect from the gateway."""
        if _has_other_threads() or processes.list_children():
            return False
        if self._has_shared_descriptor():
            gc.unfreeze()
            gc.collect()  # An unreferenced connection stays open until it is collected.
            if self._has_shared_descriptor():
                return False
        gateway_descriptors = list(filter(self._is_gateway_connection, _list_descriptors()))
        if gateway_descriptors and asyncio.all_tasks(get_event_loop()):
            return False  # A task may be reading a stream.
        for descriptor in gateway_descriptors:
            # An HTTP client's pool replaces a connection that is at EOF.
            with socket.socket(fileno=os.dup(descriptor)) as connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return True

    def reopen_descriptors(self) -> None:
        """In a fork, replace the descriptors whose kernel state is shared with the parent."""
        for descriptor, offset in self._read_offsets.items():
            reopened = os.open(_DESCRIPTOR_DIRECTORY / str(descriptor), os.O_RDONLY)
            os.lseek(reopened, offset, os.SEEK_SET)
            os.dup2(reopened, descriptor, os.get_inheritable(descriptor))
            os.close(reopened)
        loop = get_event_loop()
        if not loop.is_closed():
            # asyncio has no public way to replace the socket pair that wakes a loop.
            loop._close_self_pipe()  # type: ignore[attr-defined]
            loop._make_self_pipe()  # type: ignore[attr-defined]

    def _is_gateway_connection(self, descriptor: int) -> bool:
        status = os.fstat(descriptor)
        return stat.S_ISSOCK(status.st_mode) and status.st_ino in self._gateway_inodes

    def _has_shared_descriptor(self) -> bool:
        self._read_offsets = {}
        for descriptor in _list_descriptors() - self._known_descriptors:
            mode, access = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if stat.S_ISREG(mode) and access == os.O_RDONLY:
                self._read_offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
                continue
            # A database is not write-only, and its locks belong to one process.
            is_log_file = stat.S_ISREG(mode) and access == os.O_WRONLY
            if not (is_log_file or stat.S_ISCHR(mode) or stat.S_ISDIR(mode) or self._is_gateway_connection(descriptor)):
                return True
        return False


def _list_descriptors() -> set[int]:
    # The listing includes its own descriptor, which is closed by now.
    return {int(path.name) for path in list(_DESCRIPTOR_DIRECTORY.iterdir()) if path.is_symlink()}


def _has_other_threads() -> bool:
    if threading.active_count() > 1:
        return True
    if _count_native_threads() > 1:
        # OpenBLAS stops its threads before a fork, and restarts them on demand.
        if not (pid := os.fork()):
            os._exit(0)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return _count_native_threads() > 1


def _count_native_threads() -> int:
    count = 0
    for thread_directory in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            count += (thread_directory / "comm").read_text() not in _FORK_SAFE_THREAD_NAMES
    return count
