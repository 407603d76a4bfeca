"""The overhead of a tool call and a scorecard in a run of the chat agent."""

import json
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from types import SimpleNamespace

from evallanes.checks.scoring import build_scorecard, compute_failure_cause
from evallanes.results.trial import CheckResult

TRIALS, CALLS = 12, 10
TOOLS = {"canned": {}, "Python": {"function": "tally.py:add"}}
FUNCTION = "def add(call, n):\n    call.state['sum'] += n\n"


def time_run(tool: dict[str, str]) -> float:
    scenario = {
        "id": "tally",
        "prompt": "Go.",
        "repeats": TRIALS,
        "state": {"sum": 0},
        "tools": [{"name": "add", "parameters": {"n": "integer"}, **tool}],
        "script": [*[{"call": {"add": {"n": 1}}}] * CALLS, {"say": "Done."}],
        "expect": [{"count": {"of": {"tool_result": "add", "failed": False}, "exactly": CALLS}}],
    }
    suite = {"candidates": [{"id": "model", "model": "openai/gpt-4o-mini"}], "scenarios": [scenario]}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "tally.py").write_text(FUNCTION)
        Path(directory, "suite.yaml").write_text(json.dumps(suite))
        started = time.perf_counter()
        subprocess.run(["evallanes", "run", "suite.yaml"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def main() -> None:
    print("| | measured | target |\n|---|---|---|")
    for name, tool in TOOLS.items():
        best = min(time_run(tool) for _ in range(3))
        print(f"| {TRIALS} trials of {CALLS} {name} tool calls, whole run, best of 3 | {best:.2f} s | under 3 s |")
    graded = [SimpleNamespace(dimension="outcome")], [CheckResult("contains", True)]
    seconds_per_call = (
        min(timeit.repeat(lambda: build_scorecard(compute_failure_cause(*graded, {}), *graded, 1.0), number=10_000))
        / 10_000
    )
    print(f"| a plain trial's verdict and scorecard | {seconds_per_call * 1e6:.1f} µs | under 10 µs |")


if __name__ == "__main__":
    main()
