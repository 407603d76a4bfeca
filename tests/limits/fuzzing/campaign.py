"""Runs the fuzz targets. A case is determined by its target's name and its seed."""

import asyncio
import math
import random
import time
import traceback

from limits.fuzzing import agent_output, files, http_traffic, model_calls, proxy

TARGETS = {
    name.removeprefix("fuzz_"): target
    for module in (model_calls, http_traffic, proxy, agent_output, files)
    for name, target in vars(module).items()
    if name.startswith("fuzz_")
}
CASE_TIMEOUT_SECONDS = 20


def run_target(name, seeds, max_cpu_seconds=math.inf):
    """Return the seeds for which the target `name` fails, by a description of the failure."""

    async def run_cases():
        failures = {}
        for seed in seeds:
            started = time.process_time()
            try:
                async with asyncio.timeout(CASE_TIMEOUT_SECONDS):
                    await TARGETS[name](random.Random(seed))
                assert time.process_time() - started < max_cpu_seconds, "the case exceeded its CPU time"
            except* Exception as group:
                error = group.exceptions[0]
                frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame[0]]
                locations = " < ".join(f"{frame.name}:{frame.lineno}" for frame in frames[:-4:-1])
                failures.setdefault(f"{locations}: {type(error).__name__}", ([], ascii(error)[:200]))[0].append(seed)
        return {f"{location} {message}": seeds for location, (seeds, message) in failures.items()}

    return asyncio.run(run_cases())
