"""Sends a Python process's TCP connections to the gateway, and attributes each request to its trial.

It is imported at the start of every Python process of an agent, so it imports no module that it patches.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from evallanes.pyworker.runtime.interception.child_processes import patch_subprocess
from evallanes.pyworker.runtime.interception.clients import (
    patch_aiohttp,
    patch_botocore,
    patch_h11,
    patch_http_client,
    patch_ssl,
    patch_urllib,
    patch_uvloop,
)
from evallanes.pyworker.runtime.interception.import_hooks import patch_on_import
from evallanes.pyworker.runtime.interception.postgres import patch_psycopg, patch_psycopg2
from evallanes.pyworker.runtime.interception.sockets import patch_socket
from evallanes.pyworker.runtime.interception.state import get_token, state, trial_token

__all__ = ["get_token", "install", "set_process_token", "trial_token"]


def install(settings: Mapping[str, str]) -> None:
    """Start intercepting. `settings` are the variables of `AgentEnvironment`. A repeated call only updates them."""
    is_installed = bool(state.variables)
    state.load(settings)
    # Removed, so that the programs that the agent runs can set these variables.
    if pinned_names := os.environ.pop("EVALLANES_PINNED_VARIABLES", "").split():
        _pin_variables(pinned_names)
    if not is_installed:
        patch_on_import(
            {
                "socket": patch_socket,
                "ssl": patch_ssl,
                "subprocess": patch_subprocess,
                "http.client": patch_http_client,
                "urllib.request": patch_urllib,
                "h11": patch_h11,
                "aiohttp": patch_aiohttp,
                "botocore.auth": patch_botocore,
                "uvloop": patch_uvloop,
                "psycopg": patch_psycopg,
                "psycopg2": patch_psycopg2,
            }
        )


def _pin_variables(names: list[str]) -> None:
    """Ignore writes to the environment variables in `names`, such as those of `load_dotenv(override=True)`."""

    class PinnedEnvironment(type(os.environ)):  # type: ignore[misc]
        def __setitem__(self, name: str, value: str) -> None:
            if name not in names:
                super().__setitem__(name, value)

    os.environ.__class__ = PinnedEnvironment


def set_process_token(token: str) -> None:
    """Attribute the requests made without a `trial_token` to `token`, and substitute it in `os.environ`."""
    previous_token, state.process_token = state.process_token, token
    for name, value in list(os.environ.items()):
        if previous_token and previous_token in value:
            # The base class's method also writes the variables that are pinned.
            os._Environ.__setitem__(os.environ, name, value.replace(previous_token, token))
