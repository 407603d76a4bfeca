"""How long the twelve workflows take on the reference agent, from the command line to the written report."""

import json
import shutil
import tempfile
from pathlib import Path

from bench.harness import BIN, time_command

RUNS, TARGET_SECONDS = 3, 15


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        shutil.copy(Path(__file__).parents[1] / "evals/workflows.yaml", directory)
        env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        seconds, _ = time_command([str(BIN / "evallanes"), "run", "workflows.yaml"], directory, env, RUNS)
        trials = json.loads((directory / ".evallanes/report/results.json").read_text())["trials"]
    assert [trial["outcome"] for trial in trials] == ["pass"] * 12
    target = f"under {TARGET_SECONDS} s: {'met' if seconds < TARGET_SECONDS else 'MISSED'}"
    print("| measure | figure | target |\n|---|---|---|")
    print(f"| the twelve workflows on the reference agent | {seconds:.1f} s | {target} |")


if __name__ == "__main__":
    main()
