"""Fuzzes the parsers of protocols, the proxy and recordings: `python -m bench.fuzz [--seed N] [--count N] [TARGET...]`.

To reproduce a failure, pass its seed with `--count 1`. tests/limits/test_fuzzing.py runs the first few seeds.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from limits.fuzzing.campaign import TARGETS, run_target

MAX_MEMORY_BYTES = 2**30
MAX_CASE_CPU_SECONDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", choices=list(TARGETS))
    parser.add_argument("--seed", type=int, default=0, help="the seed of each target's first case")
    parser.add_argument("--count", type=int, default=5000, help="the number of cases for each target")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    print("| target | cases | failures | CPU time |\n|---|---|---|---|")
    failure_lines = []
    for name in arguments.targets or TARGETS:
        started = time.process_time()
        failures = run_target(name, range(arguments.seed, arguments.seed + arguments.count), MAX_CASE_CPU_SECONDS)
        failure_count, seconds = sum(map(len, failures.values())), time.process_time() - started
        print(f"| {name} | {arguments.count:,} | {failure_count} | {seconds:.1f} s |", flush=True)
        failure_lines += (f"{name} --seed {seeds[0]} ({len(seeds)} cases): {text}" for text, seeds in failures.items())
    sys.exit("\n".join(failure_lines) or None)


if __name__ == "__main__":
    main()
