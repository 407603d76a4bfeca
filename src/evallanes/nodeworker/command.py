"""The command and the environment variables that start a Node.js worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

RUNTIME_DIRECTORY = Path(__file__).with_name("runtime")
NODE_HINT = "Install Node.js 26 or later, and put it on PATH."
FILE_PATTERN = r"[^:]+\.[cm]?[jt]sx?"
FUNCTION_PATTERN = FILE_PATTERN + r"(:[\w$]+(\.[\w$]+)*)?"
"""A file, with the name of its export unless that is the default one."""
# Node.js cannot duplicate a descriptor, so the shell moves the protocol away from the user's stdin and stdout.
_LAUNCHER = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'


def build_worker_command(node_command: Sequence[str], role: Literal["agent", "check"]) -> list[str]:
    """Return the command that runs the jobs of `role` with `node_command`, which is Node.js and its options."""
    return ["/bin/sh", "-c", _LAUNCHER, "sh", *node_command, str(RUNTIME_DIRECTORY / "main.mjs"), role]


def add_node_interception(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the agent's environment `variables`, changed so that each Node.js process intercepts its own sockets."""
    option = f"--import={(RUNTIME_DIRECTORY / 'interception.mjs').as_uri()}"
    # Node's own proxy support would also send the requests for the agent's own servers to the gateway.
    inherited_variables = {name: value for name, value in variables.items() if name != "NODE_USE_ENV_PROXY"}
    return inherited_variables | {"NODE_OPTIONS": f"{option} {variables.get('NODE_OPTIONS', '')}".strip()}
