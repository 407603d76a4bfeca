"""End-to-end runs of the chat agent, with the store and reports enabled, through the CLI and pytest."""

import json
import signal
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.harness import serve_mock_provider, time_command


@dataclass(frozen=True)
class Workload:
    name: str
    trials: int
    concurrency: int = 64
    latency: float = 0
    padding: int = 0
    stream: bool = False
    tools: bool = False
    suites: int = 1
    judged: bool = False


COMMAND_LINE, PYTEST = "evallanes run --lane live", "pytest -p evallanes -q evals --eval-lane live"
SLOW_CALLS = Workload("2,000 calls of 500 ms, 200 at a time", 2000, concurrency=200, latency=0.5)
WORKLOADS = [
    Workload("1 trial", 1),
    Workload("2,000 trials", 2000),
    Workload("10,000 trials", 10_000),
    SLOW_CALLS,
    Workload("2,000 prompts of 50 KB", 2000, padding=50_000),
    Workload("2,000 replies streamed in 100 chunks", 2000, stream=True),
    Workload("500 ten-turn tool loops", 500, tools=True),
    Workload("500 suites of 4 trials", 2000, suites=500),
    Workload("2,000 trials, each with a judge", 2000, judged=True),
]


def write_project(directory: Path, workload: Workload) -> None:
    evals = directory / "evals"
    evals.mkdir()
    (directory / "lanes").mkdir()
    (directory / "lanes" / "live.yaml").write_text(
        f"min_pass_rate: 1\nmin_scored: 1\nconcurrency: {workload.concurrency}\n"
    )
    with (evals / "rows.jsonl").open("w") as rows:
        for n in range(workload.trials // workload.suites):
            print(json.dumps({"word": f"word-{n}", "padding": "x" * workload.padding}), file=rows)
    candidate = {"id": "model", "model": "openai/gpt-4o-mini", "stream": workload.stream}
    (evals / "candidates.yaml").write_text(json.dumps({"candidates": [candidate]}))
    scenario = {
        "id": "echo",
        "dataset": "rows.jsonl",
        "prompt": "{{ word }} {{ padding }}",
        "tools": [{"name": "look"}] if workload.tools else [],
        "expect": [{"contains": "{{ word }}"}] + ([{"judge": "Repeats {{ word }}."}] if workload.judged else []),
    }
    for n in range(workload.suites):
        (evals / f"suite{n}.yaml").write_text(json.dumps({"scenarios": [scenario]}))


def measure_workload(workload: Workload, command: str, runs: int = 1) -> tuple[float, float]:
    """The median seconds and MiB. Each run has a new project, so that earlier runs do not affect it."""
    measurements = []
    with serve_mock_provider(workload.latency) as env:
        for _ in range(runs):
            with tempfile.TemporaryDirectory() as name:
                write_project(Path(name), workload)
                measurements.append(time_command(command.split(), Path(name), env))
    return statistics.median_low(measurements)


def measure_shutdown_seconds(workload: Workload) -> float:
    with tempfile.TemporaryDirectory() as name, serve_mock_provider() as env:
        write_project(Path(name), workload)
        with subprocess.Popen(["evallanes", "run", "--lane", "live"], cwd=name, env=env, stdout=subprocess.PIPE) as run:
            assert run.stdout
            run.stdout.readline()
            time.sleep(3)
            run.send_signal(signal.SIGINT)
            started = time.perf_counter()
            run.communicate()
        return time.perf_counter() - started


def main() -> None:
    print("| workload | command line | pytest |\n|---|---|---|")
    for workload in WORKLOADS:
        measurements = [
            measure_workload(workload, command, runs=5 if workload.trials == 1 else 1)
            for command in (COMMAND_LINE, PYTEST)
        ]
        cells = [f"{seconds:.2f} s, {mebibytes:.0f} MiB" for seconds, mebibytes in measurements]
        print(f"| {workload.name} | {' | '.join(cells)} |", flush=True)
    shutdown_seconds = measure_shutdown_seconds(Workload("", 100_000))
    print(f"\nFrom SIGINT to a report, 100,000 trials planned: {shutdown_seconds:.2f} s (target 2 s)")


if __name__ == "__main__":
    main()
