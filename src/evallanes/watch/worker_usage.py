"""Applies the access logs of a run's workers: the files that they used, and the libraries to keep imported."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallanes.agents.library_servers import LibraryServer, ServerSpec
from evallanes.gateway.persistent_endpoint import PersistentEndpoint
from evallanes.pyworker.process import WorkerError

MAX_LIBRARY_SERVERS = 4


@dataclass(slots=True)
class _Libraries:
    variables: dict[str, str] | None = None
    """None unless a worker has imported the agent."""
    module_names: list[str] = field(default_factory=list)
    """Those that the agent's import needs."""
    lazy_names: dict[str, None] = field(default_factory=dict)
    model_names: set[str] = field(default_factory=set)


class WorkerUsage:
    """Owns the library servers, which run in the directory `root` with `endpoint`."""

    def __init__(self, root: Path, endpoint: PersistentEndpoint) -> None:
        self.servers: dict[ServerSpec, LibraryServer] = {}
        self.written_files: set[Path] = set()
        self._root = root
        self._endpoint = endpoint
        self._loaded_names: dict[ServerSpec, set[str]] = {}
        self._unforkable_specs: set[ServerSpec] = set()
        self._pending_libraries: dict[ServerSpec, _Libraries] = {}

    def read_log(self, path: Path, spec: ServerSpec | None) -> set[Path]:
        """Consume the log at `path` of workers with `spec`, and return the files that they read."""
        read_files: set[Path] = set()
        libraries = self._pending_libraries.setdefault(spec, _Libraries()) if spec else _Libraries()
        for kind, value in _iter_records(path):
            if kind == "libraries":
                libraries.variables, libraries.module_names = value["variables"], value["module_names"]
            elif kind == "warm_up":
                libraries.lazy_names |= dict.fromkeys(value["module_names"])
                libraries.model_names.update(value["model_names"])
            else:
                (read_files if kind == "read" else self.written_files).add(Path(value))
        path.unlink(missing_ok=True)
        return read_files

    def update_servers(self) -> None:
        """Kill what the last run left in each server, and import the libraries that its logs added."""
        for spec, server in list(self.servers.items()):
            try:
                server.run_job("kill_processes")
            except WorkerError:
                self.servers.pop(spec).close()
        pending, self._pending_libraries = self._pending_libraries, {}
        for spec, libraries in list(pending.items())[:MAX_LIBRARY_SERVERS]:
            # macOS's system frameworks crash in a forked process.
            if sys.platform == "linux" and libraries.variables is not None and spec not in self._unforkable_specs:
                is_usable = False
                with suppress(WorkerError, OSError):
                    is_usable = self._load_libraries(spec, libraries)
                if not is_usable:
                    self._unforkable_specs.add(spec)
                    self._close_server(spec)

    def close_servers(self) -> None:
        """Kill every server, so that the next run imports all libraries again."""
        self._pending_libraries.clear()
        self._unforkable_specs.clear()
        for spec in list(self.servers):
            self._close_server(spec)

    def _close_server(self, spec: ServerSpec) -> None:
        if server := self.servers.pop(spec, None):
            server.close()

    def _load_libraries(self, spec: ServerSpec, libraries: _Libraries) -> bool:
        if not (server := self.servers.pop(spec, None)):
            if len(self.servers) >= MAX_LIBRARY_SERVERS:
                self._close_server(next(iter(self.servers)))
            server = self.servers[spec] = LibraryServer(spec, self._root, self._endpoint)
            self._loaded_names[spec] = set(libraries.module_names)
            arguments = {"module_names": libraries.module_names, "variables": libraries.variables}
            if not server.run_job("load_libraries", target=spec.target, **arguments):
                return False
        self.servers[spec], loaded_names = server, self._loaded_names[spec]  # The most recently used is last.
        module_names = [name for name in (*libraries.module_names, *libraries.lazy_names) if name not in loaded_names]
        model_names = sorted(libraries.model_names - loaded_names)
        loaded_names.update(module_names, model_names)
        return not (module_names or model_names) or bool(
            server.run_job("extend_libraries", module_names=module_names, model_names=model_names)
        )


def _iter_records(path: Path) -> Iterator[tuple[str, Any]]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # A killed worker may have written part of a line.
            yield json.loads(line)
