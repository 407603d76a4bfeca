"""Isolated environments for agents and checks, with the backends bubblewrap, Docker and `none`.

async with Sandboxes(cache) as sandboxes, sandboxes.open(Config(files={"a.py": "print(1)"})) as sandbox:
    result = await sandbox.run(["python3", "a.py"], timeout=10)
"""

from evallanes.sandbox.base import Sandbox
from evallanes.sandbox.config import (
    Backend,
    Command,
    Config,
    FileTooLargeError,
    Limit,
    Repository,
    Result,
    SandboxError,
    SandboxUnavailableError,
)
from evallanes.sandbox.manager import Sandboxes
from evallanes.sandbox.process import Process
from evallanes.sandbox.program_mounts import Program, find_program

__all__ = [
    "Backend",
    "Command",
    "Config",
    "FileTooLargeError",
    "Limit",
    "Process",
    "Program",
    "Repository",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxUnavailableError",
    "Sandboxes",
    "find_program",
]
