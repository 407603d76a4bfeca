"""Every target for speed that needs no other harness, in one table."""

import tempfile
from pathlib import Path

from bench import replay, startup
from bench.harness import print_table_header, print_table_row, serve_mock_provider, time_command
from bench.runs import COMMAND_LINE, SLOW_CALLS, Workload, measure_workload, write_project


def benchmark_against_bare_client() -> None:
    with tempfile.TemporaryDirectory() as name, serve_mock_provider(SLOW_CALLS.latency) as env:
        write_project(Path(name), SLOW_CALLS)
        client = ["python", str(Path(__file__).with_name("bare_client.py")), str(SLOW_CALLS.concurrency)]
        bare_seconds, _ = time_command(client, Path(name), env, runs=3)
    evallanes_seconds, _ = measure_workload(SLOW_CALLS, COMMAND_LINE, runs=3)
    measurement = f"{evallanes_seconds / bare_seconds:.2f}x ({evallanes_seconds:.2f} s, {bare_seconds:.2f} s)"
    print_table_row(
        f"{SLOW_CALLS.name}, against a bare client",
        measurement,
        "within 1.15x",
        evallanes_seconds <= 1.15 * bare_seconds,
    )


def benchmark_scaling() -> None:
    small, _ = measure_workload(Workload("", 10_000), COMMAND_LINE, runs=3)
    large, mebibytes = measure_workload(Workload("", 100_000), COMMAND_LINE)
    measurement = f"{large / small:.1f}x ({large:.1f} s, {small:.2f} s)"
    print_table_row("100,000 trials, against 10,000", measurement, "at most 11x", large <= 11 * small)
    print_table_row("their peak memory", f"{mebibytes:.0f} MiB", "under 300 MiB", mebibytes < 300)


def main() -> None:
    print_table_header()
    for run_benchmark in (
        startup.benchmark_startup,
        replay.benchmark_replay,
        benchmark_against_bare_client,
        benchmark_scaling,
    ):
        run_benchmark()


if __name__ == "__main__":
    main()
