"""Start-up time: `evallanes --help`, and the plugin in a pytest run that does not use it."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.harness import ENV, print_table_header, print_table_row, time_command

RUNS = 15
# Two whole runs differ by more than the plugin costs, so the time spent in its files is added up instead.
PLUGIN_PROFILER = """
import sys, time, pytest
spent, entry = 0.0, None

def note(frame, event, _):
    global spent, entry
    if event == "call" and entry is None and frame.f_globals.get("__name__", "").startswith("evallanes"):
        entry = frame, time.perf_counter()
    elif event == "return" and entry and entry[0] is frame:
        spent, entry = spent + time.perf_counter() - entry[1], None

started = time.perf_counter()
import evallanes.pytest_plugin.hooks
spent = time.perf_counter() - started
sys.setprofile(note)
code = pytest.main(["-p", "evallanes", "-q", "tests"])
print(spent)
sys.exit(code)
"""


def benchmark_startup() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        seconds, _ = time_command(["evallanes", "--help"], directory, ENV, RUNS)
        print_table_row("`evallanes --help`", f"{seconds:.3f} s", "under 0.2 s", seconds < 0.2)
        (directory / "tests").mkdir()
        for number in range(10):
            (directory / f"tests/test_{number}.py").write_text("def test_it():\n    assert True\n")
        command = ["python", "-c", PLUGIN_PROFILER]
        outputs = [subprocess.check_output(command, cwd=directory, env=ENV) for _ in range(5)]
        overhead_ms = 1000 * statistics.median(float(output.split()[-1]) for output in outputs)
        print_table_row(
            "the unused plugin, in a pytest run of ten files", f"{overhead_ms:.1f} ms", "under 10 ms", overhead_ms < 10
        )


def main() -> None:
    print_table_header()
    benchmark_startup()


if __name__ == "__main__":
    main()
