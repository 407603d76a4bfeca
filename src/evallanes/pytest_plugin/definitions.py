"""The names and predicates that the plugin's modules share. Every pytest run loads this. PYTEST_DONT_REWRITE"""

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from evallanes.pytest_plugin.eval_agent import EvalAgent

MARKER = "eval_scenario"
UNNAMED_ID_PREFIX = "evallanes-unnamed-"
"""Replaces an id that pytest would derive from a parameter's value."""
AGENT_KEY: pytest.StashKey[EvalAgent] = pytest.StashKey()
ORIGINAL_SOCKET_ATTRIBUTES: dict[tuple[object, str], object] = {
    (owner, name): getattr(owner, name)
    for owner, names in (
        (socket, ("socket", "socketpair", "create_connection", "getaddrinfo", "gethostbyname", "gethostbyname_ex")),
        (socket.socket, ("__init__", "bind", "connect", "connect_ex", "send", "sendall", "sendto", "sendmsg")),
    )
    for name in names
}
"""What network-blocking plugins patch, read before any conftest.py is imported."""


def is_harbor_task_path(path: Path) -> bool:
    """Return whether `path` is a Harbor task directory, or a direct child of one other than task.toml."""
    if path.name == "task.toml":
        return False
    directories = (directory for directory in (path, path.parent) if directory.name != "evals")
    return any(os.path.isfile(directory / "task.toml") for directory in directories)  # noqa: PTH113
