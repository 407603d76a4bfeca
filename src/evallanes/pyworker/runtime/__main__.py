"""A worker's entry point. The optional argument is the agent's isolation: `trial` or `shared`."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path


def register_evallanes_package() -> None:
    """Make `evallanes` importable, without the other packages in the harness's environment."""
    spec = importlib.util.spec_from_file_location("evallanes", Path(__file__).parents[2] / "__init__.py")
    assert spec and spec.loader
    sys.modules["evallanes"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["evallanes"])


def main() -> None:
    """Serve jobs until the harness kills the worker or exits."""
    isolation = sys.argv.pop() if sys.argv[1:] else None
    del sys.path[0]
    register_evallanes_package()
    from evallanes.pyworker.runtime import jobs

    if "EVALLANES_ACCESS_LOG" in os.environ:
        from evallanes.pyworker.runtime import access_log

        access_log.start_logging()
    connection = jobs.Connection.from_standard_streams()
    if isolation == "shared":
        from evallanes.pyworker.runtime import shared

        shared.serve_concurrently(connection)
    # The harness has a watchdog process for agents, because a process with threads cannot fork.
    if isolation is None:
        connection.start_watchdog()
    connection.serve_jobs()


if __name__ == "__main__":
    main()
