"""Runs the HTTP server: binds the socket, prints a sign-in link and serves until a signal arrives."""

import ipaddress
import signal
import socket
import sys
from typing import NoReturn

import uvicorn

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.workspace.service import Workspace
from evallanes.workspace.web.app import create_app
from evallanes.workspace.web.auth import SIGN_IN_PATH
from evallanes.workspace.web.dependencies import AppContext
from evallanes.workspace.web.tokens import TokenStore


def create_listener(host: str, port: int) -> socket.socket:
    """Return a socket listening on `host` and `port`. Raises `InputError`."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        message = f"the server cannot listen here: {str(error.strerror).partition(' (')[0]}"
        hint = "Choose another address with --port or --host; --port 0 selects a free port."
        raise InputError(Diagnostic(SourceLocation(f"{host}:{port}"), message, hint)) from None
    # Connections inherit TCP_NODELAY. Without it, a response body is sent 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_local_url(host: str, port: int) -> str:
    """Return the URL at which this machine reaches a server bound to `host` and `port`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_sign_in_link(tokens: TokenStore, base_url: str) -> str:
    """Create a single-use sign-in token in `tokens`, and return its link under `base_url`."""
    return f"{base_url}{SIGN_IN_PATH}?token={tokens.create_token('link', 'Operator', 'run').secret}"


def run_server(workspace: Workspace, project: Project, listener: socket.socket, public_url: str | None) -> None:
    """Serve `workspace` on `listener`, with a local worker for `project` on SQLite. Links use `public_url`."""
    host, port = listener.getsockname()[:2]
    context = AppContext(workspace, port, public_url)
    # No access log: a sign-in link and a published link each contain a secret.
    config = uvicorn.Config(
        create_app(context),
        access_log=False,
        log_level="warning",
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=3,
    )
    signal.signal(signal.SIGTERM, _exit_on_signal)
    with workspace.start_local_worker(project):
        if not ipaddress.ip_address(host).is_loopback and not (public_url or "").startswith("https:"):
            warning = "Other machines can connect, and tokens cross the network unencrypted."
            print(warning, "Put an HTTPS proxy in front, and pass its URL as --url.", file=sys.stderr)
        mode = "on PostgreSQL, for paired machines" if workspace.can_pair else "with a worker for this machine"
        print(f"Listening on {format_local_url(host, port)}, {mode}. This link signs you in once:\n")
        print(f"    {create_sign_in_link(context.tokens, public_url or format_local_url(host, port))}\n")
        print("Ctrl-C stops the server. Evaluations continue without it.", flush=True)
        uvicorn.Server(config).run([listener])


def _exit_on_signal(signal_number: int, _: object) -> NoReturn:
    """Raise `SystemExit`: uvicorn re-raises the signal after it stops, and the worker must still be stopped."""
    sys.exit(128 + signal_number)
