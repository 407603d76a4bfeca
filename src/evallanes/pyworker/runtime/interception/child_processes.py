"""Passes the proxy variables to every child process, even if its parent lists its variables, as the MCP SDK does."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import wraps
from typing import Any

from evallanes.pyworker.runtime.interception.state import get_token, state

STARTUP_DIRECTORY = os.path.join(os.path.dirname(__file__), "startup")
"""On PYTHONPATH, it installs the interception in any Python process."""
_ENV_ARGUMENT_INDEX = 10


def prepend_startup_directory(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment `variables` with `STARTUP_DIRECTORY` first on PYTHONPATH."""
    python_path = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
    return {**variables, "PYTHONPATH": os.pathsep.join(dict.fromkeys([STARTUP_DIRECTORY, *python_path]))}


def build_child_environment(env: Mapping[Any, Any] | None) -> dict[str, str]:
    """Return `env`, or `os.environ` if it is None, with the proxy variables and the current trial's token."""
    variables = {os.fsdecode(name): os.fsdecode(value) for name, value in (os.environ if env is None else env).items()}
    variables.update(state.variables)
    variables = prepend_startup_directory(variables)
    initial_token, token = state.variables["EVALLANES_TOKEN"], get_token()
    return {
        name: value.replace(initial_token, token).replace(state.process_token, token)
        for name, value in variables.items()
    }


def patch_subprocess(subprocess: Any) -> None:
    """Patch `subprocess.Popen`, which asyncio and anyio also use."""
    original_init = subprocess.Popen.__init__

    @wraps(original_init)
    def initialize_process(process: Any, *arguments: Any, **keywords: Any) -> None:
        if len(arguments) <= _ENV_ARGUMENT_INDEX:
            keywords["env"] = build_child_environment(keywords.get("env"))
        original_init(process, *arguments, **keywords)

    subprocess.Popen.__init__ = initialize_process
