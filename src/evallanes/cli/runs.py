"""`evallanes runs`: lists stored runs."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pydantic_core import to_json, to_jsonable_python

from evallanes.cli.arguments import parse_positive_int
from evallanes.config.project import Project
from evallanes.history.stored_runs import build_stored_history, list_latest_runs
from evallanes.reporting.history import HistoryTable
from evallanes.reporting.terminal import format_table
from evallanes.results.run import RunSummary
from evallanes.results.statistics import MAX_HISTORY_ENTRIES
from evallanes.store.database import Store


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes runs` to `parser`."""
    parser.add_argument(
        "--limit",
        type=parse_positive_int,
        default=MAX_HISTORY_ENTRIES,
        metavar="N",
        help="how many runs to list (default 20)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, newest first")


def execute(arguments: Namespace) -> int:
    """Print the latest `arguments.limit` runs."""
    runs: list[RunSummary] = []
    listing = HistoryTable(None)
    if (state := Project.discover_from(Path.cwd()).state_directory).is_dir():
        with Store(state, allow_read_only=True) as store:
            runs = list_latest_runs(store, arguments.limit)
            listing = HistoryTable(build_stored_history(runs, store.count_runs(), store))
    lines = listing.lines[::-1]
    if arguments.json:
        run_entries = [
            {**to_jsonable_python(run), "movement": line.movement} for run, line in zip(runs, lines, strict=True)
        ]
        sys.stdout.buffer.write(to_json({"total": listing.total, "runs": run_entries}) + b"\n")
    elif not runs:
        print("No runs yet. Start one with `evallanes run`.")
    else:
        print(*format_table([listing.headings, *map(listing.format_cells, lines)]), sep="\n")
        print(f"\n{listing.count_text} `evallanes show RUN` explains a run's failures.")
    return 0
