"""`evallanes worker`: runs the workspace's evaluations on this machine."""

import os
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.workspace.optional_dependencies import require_workspace_extra
from evallanes.workspace.worker.approval import DEFAULT_MAX_REPEATS
lazy from evallanes.workspace.worker.approve_command import (
    describe_edit_policy,
    format_capabilities,
    read_effective_approval,
    write_approval,
)
lazy from evallanes.workspace.worker.capability_scan import CapabilityScan

_APPROVE_FLAGS = ("candidate", "log", "criteria", "judge", "max-repeats", "max-cost", "follow-edits")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes worker` to `parser`."""
    parser.usage = "evallanes worker [--url URL] | approve [PATH...] [options] | approved"
    parser.add_argument(
        "action",
        nargs="?",
        choices=["approve", "approved"],
        help="set, or list, what the workspace may run on this machine (default: start the worker)",
    )
    parser.add_argument("--url", help="the URL from pairing; prefer EVALLANES_WORKER_URL, which `ps` does not show")
    parser.add_argument("--local-worker-id", help=SUPPRESS)
    add = parser.add_argument_group("approve").add_argument
    add("paths", nargs="*", metavar="PATH", help="suite files or directories (default: evals/)")
    add("--candidate", action="append", default=[], metavar="A,B", help="only these candidates (default: all)")
    add("--log", action="append", default=[], metavar="NAME=PATH", help="a log that may be sampled; PATH may contain *")
    add("--criteria", metavar="FILE", help="how logs are read and scored (default: evals/criteria.yaml)")
    add("--judge", metavar="MODEL", help="provider/name of the model that scores judged criteria")
    add("--max-repeats", metavar="N", help=f"the maximum repeats of each evaluation (default: {DEFAULT_MAX_REPEATS})")
    add("--max-cost", metavar="USD", help="the maximum cost of each evaluation (default: the live lane's cap)")
    add("--follow-edits", action="store_true", help="keep files approved after they change")


def execute(arguments: Namespace) -> int:
    """Start the worker, or set or list its approval, according to `arguments.action`."""
    project = Project.discover_from(Path.cwd())
    flags = {name: getattr(arguments, name.replace("-", "_")) for name in _APPROVE_FLAGS}
    if arguments.action != "approve" and (
        approve_arguments := [f"--{name}" for name in flags if flags[name]] + arguments.paths
    ):
        raise InputError(
            Diagnostic(
                SourceLocation(approve_arguments[0]),
                "this argument applies only to `approve`",
                "Use `evallanes worker approve`.",
            )
        )
    if arguments.action is None:
        return _run_worker(project, arguments)
    if arguments.action == "approve":
        capabilities = write_approval(project, arguments.paths, flags, follows_edits=arguments.follow_edits)
    else:
        scan = CapabilityScan(project.root, read_effective_approval(project))
        capabilities = scan.capabilities
        for diagnostic in dict.fromkeys(scan.diagnostics.items):
            print(diagnostic, file=sys.stderr)
    print(*format_capabilities(capabilities), describe_edit_policy(read_effective_approval(project)), sep="\n")
    return 0


def _run_worker(project: Project, arguments: Namespace) -> int:
    with require_workspace_extra("worker"):
        from evallanes.workspace.database import SERVER_URL_VARIABLE, WORKER_URL_VARIABLE
        from evallanes.workspace.worker.daemon import run_worker
    # Runs and agents must not inherit database credentials.
    os.environ.pop(SERVER_URL_VARIABLE, None)
    environment_url = os.environ.pop(WORKER_URL_VARIABLE, None)
    if not (url := arguments.url or environment_url):
        hint = "Pair this machine in the workspace, and export the URL that it shows."
        raise InputError(Diagnostic(SourceLocation(WORKER_URL_VARIABLE), "this environment variable is not set", hint))
    run_worker(project, url, arguments.local_worker_id)
