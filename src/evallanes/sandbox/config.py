"""Sandbox settings, command results and errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Backend = Literal["bwrap", "docker", "none"]
Limit = Literal["time", "memory", "output"]
Command = str | Sequence[str]
"""A program with its arguments, or one string for `sh -c`."""

MIB = 1024 * 1024


class SandboxError(Exception):
    """The sandbox is unavailable or broken, or an operation is unsupported. Never raised for a failed command."""


class SandboxUnavailableError(SandboxError):
    """This machine cannot provide the backend."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(f"{reason}. {hint}")
        self.reason, self.hint = " ".join(reason.split()), hint


class FileTooLargeError(Exception):
    """A file in the sandbox exceeds the `max_bytes` of `Sandbox.read`."""


@dataclass(frozen=True)
class Repository:
    """One commit of a git repository (a URL or a local path), without its history."""

    url: str
    ref: str = "HEAD"


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of one attempt's sandbox."""

    backend: Backend | Literal["auto"] = "auto"

    source: Path | Repository | None = None
    """Copied into the workspace first."""
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    """Written over `source`, by relative path."""
    setup: Command | None = None
    """Run once in the populated workspace, without a gateway; the result is cached."""

    image: str | None = None
    dockerfile: Path | None = None
    """A directory that contains a Dockerfile and is its build context."""
    prepare_timeout_seconds: float = 600
    """The timeout for each of fetching, building and `setup`."""

    workdir: str | None = None
    """The workspace path. Defaults to the image's working directory, else /workspace."""
    uses_image_defaults: bool = False
    """Docker only: run the image's ENTRYPOINT first, and use / as the workspace if the image has no WORKDIR."""
    shared_directories: Sequence[str] = ()
    """Absolute paths of empty world-writable directories to create, parents first."""
    preserved_directories: Sequence[str] = ()
    """Docker only: absolute paths whose initial contents `Sandbox.install` restores."""
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    mounts: Sequence[Path] = ()
    """Host paths to mount read-only, at the same path."""
    path: Sequence[Path] = ()
    """Directories to prepend to PATH."""
    hidden: Sequence[Path] = ()
    """Host paths to exclude, even under a mount or the `source` directory."""

    gateway: Path | str | None = None
    """The path of a Unix socket or, for `none` only, a URL."""
    network: Literal["all"] | Sequence[str] = ()
    """The hosts that may be reached: `name`, `*.name` or `name:port`."""

    memory_mb: int | None = 4096
    max_output: int | None = None
    """The output limit of each command in bytes; overrides the `max_output` argument of `Sandbox.run`."""
    cpus: float | None = None
    """Docker only."""


@dataclass(frozen=True)
class Result:
    """The exit status and output of a command."""

    exit_code: int
    """As in a shell: 127 for a missing program, 128 + N for signal N."""
    stdout: bytes
    """The output that the caller has not already read from `Process.stdout`."""
    stderr: bytes
    exceeded_limit: Limit | None = None
    """The limit that caused the command to be killed, if any."""

    @property
    def ok(self) -> bool:
        """Whether the command exited with 0 within its limits."""
        return self.exit_code == 0 and self.exceeded_limit is None

    @property
    def summary(self) -> str:
        """The exit status and `output_tail`. Private, because the output may quote a model."""
        status = f"exceeded its {self.exceeded_limit} limit" if self.exceeded_limit else f"exited with {self.exit_code}"
        return f"{status}\n{self.output_tail}".strip()

    @property
    def output_tail(self) -> str:
        """The last 1,500 bytes of stdout and of stderr, decoded."""
        return (self.stdout[-1500:] + self.stderr[-1500:]).decode(errors="replace").strip()
