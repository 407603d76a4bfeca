"""`evallanes serve`: starts the web workspace."""

import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from evallanes.common.text import escape_control_characters
from evallanes.config.project import Project
from evallanes.workspace.optional_dependencies import require_workspace_extra


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes serve` to `parser`."""
    parser.add_argument(
        "--port", type=_parse_port, default=8650, metavar="N", help="default 8650; 0 selects a free port"
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: this machine only)")
    parser.add_argument("--url", type=_parse_url, help="the URL that browsers use, if behind a reverse proxy")
    parser.add_argument(
        "--database",
        metavar="URL",
        help="PostgreSQL, for other machines (default: EVALLANES_DATABASE_URL, else SQLite)",
    )
    alternatives = parser.add_argument_group("instead of serving").add_mutually_exclusive_group()
    alternatives.add_argument("--link", action="store_true", help="print a new sign-in link")
    alternatives.add_argument(
        "--token", type=_parse_token_name, metavar="NAME", help="print a new token with full access"
    )
    alternatives.add_argument(
        "--read-token", type=_parse_token_name, metavar="NAME", help="print a new read-only token"
    )
    alternatives.add_argument(
        "--upload-token", type=_parse_token_name, metavar="NAME", help="print a new upload-only token, for CI"
    )


def execute(arguments: Namespace) -> int:
    """Serve the workspace, or print the new token or sign-in link that `arguments` request."""
    with require_workspace_extra("serve"):
        from evallanes.workspace.database import SERVER_URL_VARIABLE, create_local_database
        from evallanes.workspace.service import Workspace
        from evallanes.workspace.web import server
        from evallanes.workspace.web.tokens import Scope, TokenStore

    project = Project.discover_from(Path.cwd())
    url = arguments.database or os.environ.get(SERVER_URL_VARIABLE) or create_local_database(project)
    name = arguments.token or arguments.read_token or arguments.upload_token
    if not (name or arguments.link):
        with server.create_listener(arguments.host, arguments.port) as listener, Workspace(url) as workspace:
            server.run_server(workspace, project, listener, arguments.url)
        return 0
    engine = Workspace(url).engine
    if name:
        scope: Scope = "upload"
        if arguments.token:
            scope = "run"
        elif arguments.read_token:
            scope = "read"
        print(TokenStore(engine).create_token("api", name, scope).secret)
    else:
        print(
            server.create_sign_in_link(
                TokenStore(engine), arguments.url or server.format_local_url(arguments.host, arguments.port)
            )
        )
    print(
        escape_control_characters(f"It opens the workspace whose database is {engine.url.database}."), file=sys.stderr
    )
    return 0


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("must be an integer from 0 to 65535")
    return int(text)


def _parse_url(text: str) -> str:
    if not re.fullmatch(r"https?://[^/?#@\s]+/?", text):
        raise ArgumentTypeError("must be like https://evals.example.com, with no path")
    return text.rstrip("/").lower()


def _parse_token_name(text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= 100):
        raise ArgumentTypeError("must be 1 to 100 printable characters")
    return text
