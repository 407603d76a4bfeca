"""How long recorded trials take to replay, from the command line to the written report."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import print_table_header, print_table_row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.project import Project
from support.provider import MockProvider, MockReply

TRIALS, TURNS, RUNS, TARGET_SECONDS = 1000, 5, 3, 3
SYSTEM = "You are a support agent. Look up each order before you answer.\n" * 30
TOOL = {"name": "lookup", "parameters": {"order": "integer"}, "returns": {"status": "shipped", "items": ["a", "b"]}}


def benchmark_replay() -> None:
    provider = MockProvider()
    provider.reply = lambda call: MockReply(calls=[("lookup", {"order": call.turn})]) if call.turn < TURNS - 1 else "ok"
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory), provider)
        project.write_suite({**project.write_dataset(TRIALS), "tools": [TOOL]}, candidates=[{"system": SYSTEM}])
        assert project.run("--record").outcomes == ["pass"] * TRIALS
        provider.close()
        seconds = []
        for _ in range(RUNS):
            started = time.perf_counter()
            replayed = project.run()
            seconds.append(time.perf_counter() - started)
            served = [(trial["outcome"], trial["replies"], trial["requests"]) for trial in replayed.trials]
            assert served == [("pass", "recorded", TURNS)] * TRIALS
        size = sum(path.stat().st_size for path in project.root.glob("evals/*.recordings/*/*"))
    median = statistics.median(seconds)
    label = f"replay of {TRIALS:,} chat trials of {TURNS} turns, {size / TRIALS / 1000:.1f} kB each"
    print_table_row(label, f"{median:.2f} s", f"under {TARGET_SECONDS} s", median < TARGET_SECONDS)


def main() -> None:
    print_table_header()
    benchmark_replay()


if __name__ == "__main__":
    main()
