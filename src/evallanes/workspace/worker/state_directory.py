"""The worker's state directory, `.evallanes/worker/`."""

import os
from pathlib import Path

from evallanes.common.filesystem import write_atomically
from evallanes.config.project import Project


def get_state_directory(project: Project) -> Path:
    """Return the path of the state directory of `project`."""
    return project.state_directory / "worker"


def create_state_directory(project: Project) -> Path:
    """Create the state directory of `project`, readable only by its owner, and return its path."""
    project.state_directory.mkdir(exist_ok=True)
    (project.state_directory / ".gitignore").write_text("*\n")
    get_state_directory(project).mkdir(mode=0o700, exist_ok=True)
    return get_state_directory(project)


def write_state_file(path: Path, content: bytes, *, durably: bool = True) -> None:
    """Write `content` to `path` atomically. With `durably`, the write also survives a power loss."""
    write_atomically(path, content, path.with_name(f"{path.name}.{os.getpid()}.tmp"), fsync=durably)
