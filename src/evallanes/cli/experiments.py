"""`evallanes experiments`: lists stored experiments."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from pydantic_core import to_json

from evallanes.cli.arguments import parse_positive_int
from evallanes.config.project import Project
from evallanes.experiments.history import encode_experiment, find_experiment, read_experiments
from evallanes.reporting import formatting
from evallanes.reporting.experiment import formatting as experiment_formatting
from evallanes.reporting.experiment.terminal import format_experiment_header, format_experiment_summary
from evallanes.reporting.terminal import format_table
from evallanes.results.experiment import Experiment


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes experiments` to `parser`."""
    parser.add_argument("id", nargs="?", metavar="ID", help="print this experiment; an id prefix is enough")
    parser.add_argument(
        "--limit", type=parse_positive_int, default=20, metavar="N", help="how many to list (default 20)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: Namespace) -> int:
    """Print the experiment `arguments.id`, or list the latest experiments."""
    project = Project.discover_from(Path.cwd())
    if arguments.id is not None:
        record = find_experiment(project, arguments.id)
        if arguments.json:
            sys.stdout.buffer.write(encode_experiment(project, record))
        else:
            print(*format_experiment_header(record), "", *format_experiment_summary(record), sep="\n")
        return 0
    records = read_experiments(project)
    listed_records = records[: arguments.limit]
    if arguments.json:
        sys.stdout.buffer.write(to_json({"total": len(records), "experiments": listed_records}) + b"\n")
    elif not records:
        print("No experiments yet. Start one with `evallanes experiment --baseline A --challenger B`.")
    else:
        headings = [
            "id",
            "started (UTC)",
            "baseline",
            "challenger",
            "status",
            "verdict",
            "points",
            "tasks",
            "agent spend",
        ]
        print(*format_table([headings, *map(_format_row, listed_records)]), sep="\n")
        total = formatting.format_count(len(records), "experiment")
        print(f"\n{len(listed_records):,} of {total}. `evallanes experiments ID` prints one.")
    return 0


def _format_row(record: Experiment) -> list[str]:
    decision = record.decision
    return [
        record.id,
        formatting.format_timestamp(record.started_at),
        record.baseline.name,
        record.challenger.name,
        record.status,
        record.verdict,
        experiment_formatting.format_points(decision.difference.value, signed=True) if decision.difference else "-",
        f"{decision.tasks:,} of {decision.planned:,}",
        formatting.format_usd(record.cost_usd),
    ]
