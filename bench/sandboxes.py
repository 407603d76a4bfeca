"""Sandbox overhead per trial, through the command line. Run `python -m bench.sandboxes`.

HumanEval is read from EVALLANES_TEST_MATERIAL. Docker is measured when DOCKER_HOST is set (see scripts/docker-engine),
and against the `harbor` package when HARBOR names a command that runs it.
"""

import gzip
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.harness import print_table_header, print_table_row

IMAGE = "evallanes-base"
PYTHON = "/usr/bin/python3"
REFERENCE_DATA = Path(os.environ.get("EVALLANES_TEST_MATERIAL") or Path(__file__).parents[2] / "shared")
HUMANEVAL = REFERENCE_DATA / "data/humaneval/HumanEval.jsonl.gz"
BUBBLEWRAP = shlex.split(
    "bwrap --unshare-all --uid 1000 --gid 1000 --proc /proc --dev /dev --ro-bind /usr /usr --ro-bind /etc /etc "
    "--symlink usr/lib /lib --symlink usr/lib64 /lib64 --tmpfs /tmp --tmpfs /home"
)
"""The namespaces of a trial's sandbox, with fewer mounts and no supervisor."""
ORACLE = {"id": "oracle", "agent": "oracle"}
SOLVE, TEST = "echo hi > /tmp/greeting", "grep -q hi /tmp/greeting && echo 1 > /logs/verifier/reward.txt"


def time_jobs(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Return the median seconds of each job. Jobs are interleaved, so that background load affects them equally."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, samples in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            samples.append(time.perf_counter() - start)
    return list(map(statistics.median, times))


def run_bare_commands(commands: Sequence[Sequence[str]], expected_passes: int, concurrency: int = 1) -> None:
    with ThreadPoolExecutor(concurrency) as pool:
        codes = [
            result.returncode for result in pool.map(partial(subprocess.run, input=b"", capture_output=True), commands)
        ]
    assert codes.count(0) == expected_passes, codes


def run_trials(
    directory: Path, scenario: dict[str, object], candidates: list[object], expected_passes: int, *options: str
) -> None:
    (directory / "suite.yaml").write_text(json.dumps({"candidates": candidates, "scenarios": [scenario]}))
    command = [sys.executable, "-m", "evallanes", "run", "suite.yaml", *options]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert f"{expected_passes} PASS" in result.stdout and " 0 INFRA" in result.stdout, result.stdout + result.stderr


def benchmark_bubblewrap(directory: Path, count: int = 200) -> None:
    agent = {"id": "echo", "agent": "command", "command": ["echo", "ok"], "sandbox": "bwrap"}
    scenario = {"id": "a", "prompt": "Hi.", "script": [{"say": "ok"}], "expect": [{"equals": "ok"}], "repeats": count}
    baseline_seconds, evallanes_seconds = time_jobs(
        partial(run_bare_commands, [["echo", "ok"]] * count, count),
        partial(run_trials, directory, scenario, [agent], count, "--concurrency", "1"),
    )
    extra = (evallanes_seconds - baseline_seconds) / count * 1000
    print_table_row(
        f"A bubblewrap trial over its bare command ({count} in turn)", f"{extra:.1f} ms", "under 30 ms", extra < 30
    )


def benchmark_humaneval(directory: Path) -> None:
    commands = []
    for problem in map(json.loads, gzip.decompress(HUMANEVAL.read_bytes()).splitlines()):
        for body in (problem["canonical_solution"], "    pass\n"):
            path = directory / f"{len(commands)}.py"
            path.write_text(f"{problem['prompt']}{body}\n{problem['test']}\ncheck({problem['entry_point']})\n")
            commands.append([PYTHON, str(path)])
    program = "{{ prompt }}{{ trial.answer }}\n{{ test }}\ncheck({{ entry_point }})\n"
    scenario = {
        "id": "humaneval",
        "dataset": str(HUMANEVAL),
        "prompt": "{{ prompt }}",
        "solution": "{{ canonical_solution }}",
        "script": [{"say": "    pass\n"}],
        "expect": [{"command": {"run": [PYTHON, "main.py"], "files": {"main.py": program}}}],
    }
    candidates = [ORACLE, {"id": "empty", "model": "openai/test"}]
    bubblewrap_commands = [[*BUBBLEWRAP, "--bind", str(directory), str(directory), *command] for command in commands]
    baseline_seconds, bubblewrap_seconds, evallanes_seconds = time_jobs(
        partial(run_bare_commands, commands, 164, 2),
        partial(run_bare_commands, bubblewrap_commands, 164, 2),
        partial(run_trials, directory, scenario, candidates, 164),
    )
    measurement = f"{evallanes_seconds / baseline_seconds:.2f}x ({evallanes_seconds:.2f} s, {baseline_seconds:.2f} s)"
    print_table_row(
        "328 HumanEval trials against the bare programs",
        measurement,
        "within 1.5x",
        evallanes_seconds <= 1.5 * baseline_seconds,
    )
    floor = f"{bubblewrap_seconds / baseline_seconds:.2f}x ({bubblewrap_seconds:.2f} s)"
    print(f"| The floor: the same programs in `bwrap`, with no harness | {floor} | | |", flush=True)


def benchmark_docker(directory: Path) -> None:
    files = {
        "instruction.md": "Greet.",
        "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\n',
        "environment/Dockerfile": f"FROM {IMAGE}\n",
        "solution/solve.sh": f"#!/bin/bash\n{SOLVE}\n",
        "tests/test.sh": f"#!/bin/bash\n{TEST}\n",
    }
    for name, text in files.items():
        (directory / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "task" / name).write_text(text)
    run_evallanes = partial(run_trials, directory, {"task": "task"}, [ORACLE], 1)
    if harbor := shlex.split(os.environ.get("HARBOR", "")):
        jobs = directory / "jobs"
        harbor_command = [
            *harbor,
            "run",
            "--path",
            str(directory / "task"),
            "--agent",
            "oracle",
            "--jobs-dir",
            str(jobs),
        ]
        baseline_seconds, evallanes_seconds = time_jobs(partial(run_bare_commands, [harbor_command], 1), run_evallanes)
        assert [path.read_text() for path in jobs.rglob("reward.txt")] == ["1\n"] * 3
        measurement = (
            f"{baseline_seconds / evallanes_seconds:.1f}x as fast ({evallanes_seconds:.2f} s, {baseline_seconds:.2f} s)"
        )
        print_table_row(
            "A Docker trial against the harbor package",
            measurement,
            "at least 2x",
            baseline_seconds >= 2 * evallanes_seconds,
        )
    else:
        run = [
            "docker",
            "run",
            "--rm",
            "--network=none",
            IMAGE,
            "bash",
            "-c",
            f"mkdir -p /logs/verifier; {SOLVE}; {TEST}",
        ]
        baseline_seconds, evallanes_seconds = time_jobs(
            partial(run_bare_commands, [run] * 8, 8),
            partial(run_trials, directory, {"task": "task", "repeats": 8}, [ORACLE], 8, "--concurrency", "1"),
        )
        measurement = (
            f"{evallanes_seconds / baseline_seconds:.2f}x ({evallanes_seconds / 8:.2f} s, {baseline_seconds / 8:.2f} s)"
        )
        print_table_row(
            "A Docker trial against `docker run` (8 in turn)",
            measurement,
            "within 1.5x",
            evallanes_seconds <= 1.5 * baseline_seconds,
        )


def main() -> None:
    print_table_header()
    for measure, missing_variable in (
        (benchmark_bubblewrap, ""),
        (benchmark_humaneval, "" if HUMANEVAL.exists() else "EVALLANES_TEST_MATERIAL"),
        (benchmark_docker, "" if "DOCKER_HOST" in os.environ else "DOCKER_HOST"),
    ):
        if missing_variable:
            print(f"| {measure.__name__} | not run: set {missing_variable} | | |")
            continue
        with tempfile.TemporaryDirectory() as directory:
            measure(Path(directory))


if __name__ == "__main__":
    main()
