"""Time a user's own LangGraph agent under evallanes and under the tools that users would pick instead.

See ../README.md for the environment and the command.
The output is JSON: workload -> tool -> median wall and CPU seconds, and peak proportional set size in MiB.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

SOURCE_DIRECTORY, BIN_DIRECTORY = Path(__file__).parent, Path(sys.executable).parent
CONCURRENCY, LATENCY_SECONDS, PORT = 64, 1.0, 8099
WORKLOADS = ("replay", "replay_one", "live", "shared")
SUITE = """\
candidates:
  - {id: mine, agent: python, function: "agent:run_agent", model: openai/gpt-4o-mini}
scenarios:
  - id: orders
    dataset: orders.csv
    prompt: Where is order {{ id }}
    expect:
      - contains: status-{{ id }}-shipped
"""


def get_request_count():
    return json.load(urllib.request.urlopen(f"http://127.0.0.1:{PORT}/count"))


@contextmanager
def start_provider(latency_seconds):
    provider = subprocess.Popen(
        [sys.executable, SOURCE_DIRECTORY / "mock_provider.py", str(PORT), str(latency_seconds)]
    )
    try:
        for _ in range(300):
            with suppress(OSError):
                get_request_count()
                break
            time.sleep(0.1)
        yield
    finally:
        provider.terminate()
        provider.wait()


def get_tree_pss_bytes(pid):
    total_bytes = 0
    with suppress(psutil.Error):
        root_process = psutil.Process(pid)
        for process in [root_process, *root_process.children(recursive=True)]:
            with suppress(psutil.Error):
                total_bytes += process.memory_full_info().pss
    return total_bytes


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_command(project_directory, command, expected_request_count, *, sample_memory=False):
    """Sampling memory takes CPU time from the command, so a timed run does not sample."""
    environment = {
        "PATH": f"{BIN_DIRECTORY}:/usr/bin:/bin", "HOME": str(project_directory), "LANG": "C.UTF-8",
        "OPENAI_API_KEY": "dummy-key-0123456789", "OPENAI_BASE_URL": f"http://127.0.0.1:{PORT}/v1",
        "TRIAL_COUNT": str((project_directory / "evals/orders.csv").read_text().count("\n") - 1),
    }  # fmt: skip
    initial_request_count, start_time, peak_bytes = get_request_count(), time.monotonic(), 0
    initial_cpu_seconds = get_child_cpu_seconds()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command.split(), cwd=project_directory, env=environment, stdout=log, stderr=log)
        while True:
            with suppress(subprocess.TimeoutExpired):
                exit_code = process.wait(0.5 if sample_memory else None)
                break
            peak_bytes = max(peak_bytes, get_tree_pss_bytes(process.pid))
        seconds, request_count = time.monotonic() - start_time, get_request_count() - initial_request_count
        if exit_code or request_count != expected_request_count:
            log.seek(0)
            sys.exit(f"{log.read()[-2000:]}\n{command}: exit code {exit_code}, {request_count} provider requests")
    return seconds, get_child_cpu_seconds() - initial_cpu_seconds, peak_bytes / 2**20


def measure_workload(project_directory, commands, expected_request_count, run_count):
    durations = {tool: [] for tool in commands}
    for _ in range(run_count):
        for tool, command in commands.items():
            durations[tool].append(measure_command(project_directory, command, expected_request_count)[:2])
    results = {}
    for tool, command in commands.items():
        *_, peak_mib = measure_command(project_directory, command, expected_request_count, sample_memory=True)
        seconds, cpu_seconds = (round(median(values), 2) for values in zip(*durations[tool], strict=True))
        results[tool] = {"seconds": seconds, "cpu_seconds": cpu_seconds, "mib": round(peak_mib)}
    return results


def write_project(project_directory, trial_count):
    for name in ("agent.py", "run_pydantic_evals.py", "vcr_tests.py"):
        shutil.copy(SOURCE_DIRECTORY / name, project_directory)
    (project_directory / "evals").mkdir()
    (project_directory / "evals/orders.yaml").write_text(SUITE)
    (project_directory / "evals/orders.csv").write_text("id\n" + "".join(f"{i}\n" for i in range(trial_count)))
    (project_directory / "lanes").mkdir()
    (project_directory / "lanes/live.yaml").write_text("min_pass_rate: 1\nmin_scored: 1\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--trials", type=int, default=300)
    arguments = parser.parse_args()
    workloads, request_count, results = arguments.workloads or WORKLOADS, 2 * arguments.trials, {}
    vcr = "pytest -q -p no:cacheprovider vcr_tests.py"
    replay_commands = {
        "replay": {"evallanes": "evallanes run", "peer": vcr},
        "replay_one": {"evallanes": "evallanes run --case orders/7", "peer": f"{vcr}::test_order_status[7]"},
    }
    live_commands = {
        "evallanes": f"evallanes run --lane live --concurrency {CONCURRENCY}",
        "peer": f"python run_pydantic_evals.py {arguments.trials} {CONCURRENCY}",
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_project(project_directory := Path(temporary_directory), arguments.trials)
        if replay_workloads := [name for name in replay_commands if name in workloads]:
            with start_provider(0):
                for command in ("evallanes run --record", f"{vcr} --record-mode=all"):
                    measure_command(project_directory, command, request_count)
                for name in replay_workloads:
                    results[name] = measure_workload(project_directory, replay_commands[name], 0, arguments.runs)
        with start_provider(LATENCY_SECONDS):
            for name, isolation in (("live", "trial"), ("shared", "shared")):
                if name in workloads:
                    suite = SUITE.replace("agent: python", f"agent: python, isolation: {isolation}")
                    (project_directory / "evals/orders.yaml").write_text(suite)
                    results[name] = measure_workload(project_directory, live_commands, request_count, arguments.runs)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
