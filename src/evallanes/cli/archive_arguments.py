"""The options with which `show` and `regrade` read encrypted archives instead of the store."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
lazy from evallanes.history.archived_runs import read_archived_runs
lazy from evallanes.history.run_transcripts import RunTranscripts


def add_archive_arguments(parser: ArgumentParser) -> None:
    """Add `--archive` and `--identity` to `parser`."""
    parser.add_argument(
        "--archive",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FILE",
        help="read encrypted transcripts instead of the store: archives, or directories that contain them",
    )
    parser.add_argument(
        "--identity", action="append", type=Path, metavar="FILE", help="the age or SSH private key for --archive"
    )


def read_archive_arguments(arguments: Namespace) -> list[RunTranscripts]:
    """Return the runs in `arguments.archive`, newest first, or an empty list if the option was not given."""
    if arguments.archive:
        return read_archived_runs(arguments.archive, arguments.identity or [])
    if arguments.identity:
        raise InputError(Diagnostic(SourceLocation("--identity"), "there is no archive to open", "Add --archive FILE."))
    return []
