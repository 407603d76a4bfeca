"""Recognizes the loopback servers that the agent started. Their ports vary, so their traffic cannot be replayed."""

from __future__ import annotations

import os
from collections.abc import Iterator

from evallanes.pyworker.runtime.interception.state import state

_LISTEN_STATE = "0A"


def is_agent_server(port: int) -> bool:
    """Return whether this process or, on Linux, a descendant or its sandbox listens on `port`."""
    if port in state.listening_ports:
        return True
    if state.has_private_network:
        return bool(_find_listeners(port))
    # Reading the socket table takes milliseconds, so only a process with children does it.
    if not (pids := list(_iter_descendants("self"))):
        return False
    listeners = _find_listeners(port)
    return bool(listeners) and any(target in listeners for pid in pids for target in _iter_descriptor_targets(pid))


def _find_listeners(port: int) -> set[str]:
    rows = (line.split() for name in ("tcp", "tcp6") for line in _read_file(f"/proc/net/{name}").splitlines())
    return {f"socket:[{row[9]}]" for row in rows if row[3] == _LISTEN_STATE and row[1].endswith(f":{port:04X}")}


def _iter_descendants(pid: str) -> Iterator[str]:
    for thread_id in _list_directory(f"/proc/{pid}/task"):
        for child_pid in _read_file(f"/proc/{pid}/task/{thread_id}/children").split():
            yield child_pid
            yield from _iter_descendants(child_pid)


def _iter_descriptor_targets(pid: str) -> Iterator[str]:
    for descriptor in _list_directory(f"/proc/{pid}/fd"):
        try:
            yield os.readlink(f"/proc/{pid}/fd/{descriptor}")
        except OSError:
            continue


def _list_directory(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def _read_file(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
