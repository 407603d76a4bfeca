"""The other commands, on a small store, on one with 1,000 runs, and after a run of 10,000 trials."""

import json
import tempfile
from pathlib import Path

from bench.harness import copy_latest_run, serve_mock_provider, time_command
from bench.runs import Workload, write_project

ONE_TRIAL = "run --lane live --candidate model --limit 1"
# In this order, since the last three add runs.
COMMANDS = [
    "runs",
    "runs --json",
    "show",
    "show --case echo/1",
    "show --web",
    "report",
    "run --lane live --plan",
    "check",
    "regrade",
    "experiment evals --baseline model --challenger other --lane live",
    "experiments",
    ONE_TRIAL,
]
STORES = {"one run of 20 trials": (20, 0), "1,000 such runs": (20, 999), "one run of 10,000": (10_000, 0)}


def measure_commands(trials: int, copies: int) -> list[str]:
    with tempfile.TemporaryDirectory() as name, serve_mock_provider() as env:
        directory = Path(name)
        write_project(directory, Workload("", trials))
        candidates = [{"id": "model", "model": "openai/gpt-4o-mini"}, {"id": "other", "model": "openai/gpt-4.1-nano"}]
        (directory / "evals/candidates.yaml").write_text(json.dumps({"candidates": candidates}))
        time_command(["evallanes", "run", "--lane", "live", "--candidate", "model"], directory, env)
        copy_latest_run(directory, copies)
        # Twenty tasks are too few for an experiment's verdict.
        measurements = [
            time_command(["evallanes", *command.split()], directory, env, allowed_codes=(0, 3)) for command in COMMANDS
        ]
    return [f"{seconds:.2f} s, {mebibytes:.0f} MiB" for seconds, mebibytes in measurements]


def main() -> None:
    print(f"| command | {' | '.join(STORES)} |\n|---|---|---|---|")
    for command, *cells in zip(COMMANDS, *(measure_commands(*store) for store in STORES.values()), strict=True):
        print(f"| `{command}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
