"""Keeps the daemon's capabilities current by rescanning when a file changes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from evallanes.config.project import Project
from evallanes.workspace.capabilities import WorkerCapabilities
from evallanes.workspace.worker.approval import get_approval_path

_SCAN_OUTPUT_ADAPTER = TypeAdapter(tuple[WorkerCapabilities, list[Path]])
_IGNORED_DIRECTORIES = ("__pycache__", ".git", ".evallanes", ".pytest_cache", ".venv", "node_modules")
_RESCAN_INTERVAL_SECONDS = 600
"""Catches changes outside the watched files, such as a new log."""


class FileWatcher:
    """Scans `project` into `capabilities`, using `directory` for the subprocess's output."""

    def __init__(self, project: Project, directory: Path, *, needs_no_approval: bool) -> None:
        self._project, self._output_path, self._needs_no_approval = (
            project,
            directory / "survey.json",
            needs_no_approval,
        )
        self._always_watched = [get_approval_path(project), project.evals_directory, project.root / "lanes"]
        self._fingerprints: dict[Path, object] = {}
        self._scanned_at = 0.0
        self.capabilities = WorkerCapabilities()

    def scan_capabilities(self) -> None:
        """Run the capability scan, and update `capabilities` and the set of watched files."""
        # Computed first, so that an edit during the scan triggers another scan.
        previous_fingerprints = {
            path: _compute_fingerprint(path) for path in (*self._always_watched, *self._fingerprints)
        }
        command = [
            sys.executable,
            "-P",
            "-m",
            f"{__package__}.capability_scan",
            str(self._output_path),
            str(self._needs_no_approval),
        ]
        exit_code = subprocess.call(command, cwd=self._project.root, stdin=subprocess.DEVNULL, start_new_session=True)
        self.capabilities, files = (
            (WorkerCapabilities(), list(previous_fingerprints))
            if exit_code
            else _SCAN_OUTPUT_ADAPTER.validate_json(self._output_path.read_bytes())
        )
        self._fingerprints = {
            path: previous_fingerprints.get(path) or _compute_fingerprint(path)
            for path in (*self._always_watched, *files)
        }
        self._scanned_at = time.monotonic()

    def watch_files(self) -> NoReturn:
        """Poll the watched files and rescan when one changes. Polling uses at most 2% of the time."""
        while True:
            started = time.monotonic()
            has_changed = any(
                _compute_fingerprint(path) != fingerprint for path, fingerprint in self._fingerprints.items()
            )
            sleep_seconds = max(1, 50 * (time.monotonic() - started))
            if has_changed or started - self._scanned_at > _RESCAN_INTERVAL_SECONDS:
                self.scan_capabilities()
            time.sleep(sleep_seconds)


def _compute_fingerprint(root: Path) -> object:
    paths = [] if root.is_dir() else [root]
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name not in _IGNORED_DIRECTORIES]
        paths += [Path(directory, name) for name in names]
    return root, {path: _get_ctime_and_size(path) for path in paths}


def _get_ctime_and_size(path: Path) -> tuple[int, int] | None:
    try:
        stat_result = path.stat()
    except OSError:
        return None
    return stat_result.st_ctime_ns, stat_result.st_size
