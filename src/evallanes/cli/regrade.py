"""`evallanes regrade`: applies the current checks to a stored run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from evallanes.cli.archive_arguments import add_archive_arguments, read_archive_arguments
from evallanes.cli.arguments import parse_run_number
from evallanes.cli.run import run_in_terminal
from evallanes.common.errors import Diagnostic, InputError
from evallanes.config.project import Project
from evallanes.flags import get_argparse_settings
from evallanes.history.stored_transcripts import load_stored_transcripts, open_store
from evallanes.regrade.planning import COMMAND_LOCATION, plan_regrade
from evallanes.regrade.policy import RegradePolicy
from evallanes.store.database import Store
lazy from evallanes.regrade.archive_import import import_archived_run, select_archived_run

_FLAGS = ("candidate", "case", "concurrency", "max-cost", "json")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes regrade` to `parser`."""
    parser.add_argument(
        "run", nargs="?", type=parse_run_number, metavar="RUN", help="a run's number (default: the latest)"
    )
    for name in _FLAGS:
        settings: dict[str, Any] = get_argparse_settings(name)
        parser.add_argument(f"--{name}", dest=name, **settings)
    add_archive_arguments(parser)


def execute(arguments: Namespace) -> int:
    """Regrade the run `arguments.run`, and return the exit code."""
    project = Project.discover_from(Path.cwd())
    archived_runs = read_archive_arguments(arguments)
    archived = select_archived_run(archived_runs, arguments.run) if archived_runs else None
    if archived and not any((project.root / info.suite_file).exists() for info in archived.run.scenarios):
        hint = "Run this in the project that wrote the archive. `evallanes show --archive` needs no project."
        raise InputError(Diagnostic(COMMAND_LOCATION, "the archived run's suites are not in this directory", hint))
    with Store(project.state_directory) if archived else open_store(project, COMMAND_LOCATION) as store:
        if archived:
            transcripts = import_archived_run(store, archived)
        else:
            transcripts = load_stored_transcripts(store, arguments.run, COMMAND_LOCATION)
        plan, notices = plan_regrade(project, transcripts, {name: getattr(arguments, name) for name in _FLAGS})
        with plan:
            return run_in_terminal(plan, RegradePolicy(transcripts, notices))
