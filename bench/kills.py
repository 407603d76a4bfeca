"""Signals the harness at 400 seeded points, as tests/crash_recovery does: `python -m bench.kills [KILLS [NAME...]]`.

The sandboxed workloads need bubblewrap, and `eval "$(scripts/docker-engine start)"`.
KILLS_FIRST_SEED selects other points.
"""

import os
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from crash_recovery.environment import KillTestEnvironment, kill_and_finish
from crash_recovery.workloads import WORKLOADS
from support.project import Project
from support.provider import MockProvider

KILLS, SIGNALS_PER_PROJECT, THREAD_COUNT = 400, 4, 3


def run_kill_test(name: str, seed: int) -> list[tuple[str, str]]:
    with (
        tempfile.TemporaryDirectory(prefix="kills-") as directory,
        closing(MockProvider()) as provider,
        closing(Project(Path(directory), provider)) as project,
        closing(KillTestEnvironment(name, project, provider)) as environment,
    ):
        return kill_and_finish(environment, seed, SIGNALS_PER_PROJECT)


def main() -> None:
    target_count, names = int(sys.argv[1]) if sys.argv[1:] else KILLS, sys.argv[2:] or list(WORKLOADS)
    if "evallanes-engine" not in os.environ.get("DOCKER_HOST", ""):
        print("Skipping Docker workloads: the private engine is not running.\n")
        names = [name for name in names if "docker" not in WORKLOADS[name].needs]
    injections: list[tuple[str, str, str]] = []
    failed, project_seeds, seeds = [], [], count(int(os.environ.get("KILLS_FIRST_SEED", "0")))

    def run_worker() -> None:
        while len(injections) + len(failed) * SIGNALS_PER_PROJECT < target_count:
            seed = next(seeds)
            project_seeds.append(seed)
            name = names[seed % len(names)]
            try:
                injections.extend((name, *injection) for injection in run_kill_test(name, seed))
                print(f"{name}, seed {seed}: {len(injections)} so far", file=sys.stderr)
            except Exception:
                failed.append(seed)
                print(f"{name}, seed {seed}:\n{traceback.format_exc()[-3000:]}", flush=True)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        for worker in [pool.submit(run_worker) for _ in range(THREAD_COUNT)]:
            worker.result()
    print("| by | kills |\n|---|---|")
    for heading, column in zip(("workload", "phase", "signal"), zip(*injections, strict=True), strict=False):
        print(f"| {heading} | {', '.join(f'{name} {kill_count}' for name, kill_count in Counter(column).items())} |")
    print(f"\n{len(injections)} kills in {len(project_seeds)} projects, of which {len(failed)} failed a check.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
