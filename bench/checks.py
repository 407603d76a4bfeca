"""The CPU time that each check adds to a live run of 10,000 trials that already has a `contains` check."""

import json
import os
import resource
import shutil
import tempfile
from pathlib import Path

from bench.harness import print_table_header, print_table_row, serve_mock_provider, time_command
from bench.runs import COMMAND_LINE, Workload, write_project

TRIAL_COUNT = 10_000
ROUND_COUNT = 5
MAX_OVERHEAD = 0.2
# The mock provider replies "You said: PROMPT".
MODEL_FREE_CHECKS = {
    "`contains_any`": {"contains_any": ["absent", "{{ word }}"]},
    "`not`": {"not": {"contains": "absent"}},
    "`expression`": {"expression": "row.word in output and answer | length < 100"},
    "`edit_distance`": {"edit_distance": {"text": "You said {{ word }}", "at_most": 2}},
    "`classification`": {"classification": "You said: {{ word }}"},
    "`javascript`": {"javascript": "answer.includes(row.word) && answer.length < 100"},
    "`metric`": {"contains": "said", "metric": "quality"},
}
MODEL_CHECKS = {"`similar`": {"similar": "{{ word }}"}}


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_cpu_seconds(check: object, env: dict[str, str]) -> float:
    """Return the CPU time of one run in `env` with `check`, or with no added check if it is None."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_project(directory, Workload("", TRIAL_COUNT))
        rows = (json.dumps({"word": f"word-{index % 10}", "padding": ""}) for index in range(TRIAL_COUNT))
        (directory / "evals/rows.jsonl").write_text("\n".join(rows))
        suite_path = directory / "evals/suite0.yaml"
        suite = json.loads(suite_path.read_text())
        suite["scenarios"][0]["expect"] += [check] if check else []
        suite_path.write_text(json.dumps(suite))
        start_seconds = _get_child_cpu_seconds()
        time_command(COMMAND_LINE.split(), directory, env)
        return _get_child_cpu_seconds() - start_seconds


def main(round_count: int = ROUND_COUNT) -> None:
    checks = {"baseline": None, **MODEL_FREE_CHECKS, **MODEL_CHECKS}
    if not (node_path := shutil.which("node")):
        raise SystemExit("The `javascript` check needs Node.js on PATH.")
    cpu_seconds: dict[str, float] = {}
    with serve_mock_provider() as env:
        env["PATH"] = f"{Path(node_path).parent}{os.pathsep}{env['PATH']}"
        for round_index in range(round_count):
            # Noise only adds time, so keep the minimum. The order alternates, so that a drift affects all alike.
            for name in reversed(checks) if round_index % 2 else checks:
                seconds = measure_cpu_seconds(checks[name], env)
                cpu_seconds[name] = min(seconds, cpu_seconds.get(name, seconds))
    baseline_seconds = cpu_seconds.pop("baseline")
    print_table_header()
    for name, seconds in cpu_seconds.items():
        overhead = seconds / baseline_seconds - 1
        measurement = f"{overhead:+.0%} ({seconds:.1f} s of CPU, against {baseline_seconds:.1f} s)"
        has_target = name in MODEL_FREE_CHECKS
        target = f"under {MAX_OVERHEAD:.0%}" if has_target else "none"
        print_table_row(
            f"{name}, {TRIAL_COUNT:,} trials", measurement, target, overhead < MAX_OVERHEAD or not has_target
        )


if __name__ == "__main__":
    main()
