"""How long `run --watch` takes from a save in the LangGraph example to the rerun's result."""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import print_table_header, print_table_row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.project import REPOSITORY, Project
from support.provider import MockProvider
from support.watching import Watch

SAVES, TARGET_SECONDS = 5, 1
CASES = {
    "a save of one scenario": ((), "evals/support.yaml", "ticket #?1", "ticket (?:{}|)#?1"),
    "a save of the agent's code, with --case": (
        ("--case", "damaged"),
        "src/support_agent/agent.py",
        '"default"',
        '"thread {}"',
    ),
}


def measure_saves(project: Project, options: tuple[str, ...], name: str, old_text: str, new_text: str) -> float:
    """Return the median seconds from an edit of the file `name` to the result, in a watch with `options`."""
    path, seconds = project.root / name, []
    original = path.read_text()
    watch = Watch(project.start("run", "--watch", *options))
    watch.read_cycle()
    for index in range(SAVES):
        time.sleep(0.5)
        started = time.perf_counter()
        path.write_text(original.replace(old_text, new_text.format(index)))
        output = watch.read_cycle()
        seconds.append(time.perf_counter() - started)
        assert "Rerunning 1 of" in output, output
        assert "\nPASS" in output, output
    watch.process.terminate()
    project.wait_for_exit(watch.process)
    return statistics.median(seconds)


def benchmark_watch() -> None:
    provider = MockProvider()
    provider.close()  # The example replays its recordings.
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory), provider)
        ignored = shutil.ignore_patterns(".evallanes", ".env", "*.db")
        shutil.copytree(REPOSITORY / "examples/support", project.root, ignore=ignored, dirs_exist_ok=True)
        try:
            for label, arguments in CASES.items():
                median = measure_saves(project, *arguments)
                target = f"under {TARGET_SECONDS} s"
                print_table_row(f"watch: rerun after {label}", f"{median:.2f} s", target, median < TARGET_SECONDS)
        finally:
            project.close()


def main() -> None:
    print_table_header()
    benchmark_watch()


if __name__ == "__main__":
    main()
