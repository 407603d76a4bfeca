"""deepeval's evaluate() scores finished outputs, so the calls are made first."""

import asyncio
import json
import os
from pathlib import Path

from deepeval import evaluate
from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import BaseMetric
from deepeval.test_case import LLMTestCase
from openai import AsyncOpenAI, DefaultAioHttpClient

CONCURRENCY = int(os.environ["BENCH_CONCURRENCY"])


class Contains(BaseMetric):
    __name__ = "Contains"

    def __init__(self, threshold=1.0):
        self.threshold = threshold

    def measure(self, test_case, *args, **kwargs):
        self.score = float(test_case.expected_output in test_case.actual_output)
        self.success = self.score >= self.threshold
        return self.score

    async def a_measure(self, test_case, *args, **kwargs):
        return self.measure(test_case)

    def is_successful(self):
        return self.success


async def generate():
    slots = asyncio.Semaphore(CONCURRENCY)
    async with AsyncOpenAI(http_client=DefaultAioHttpClient()) as client:

        async def one(case):
            async with slots:
                reply = await client.chat.completions.create(
                    model=os.environ["BENCH_MODEL"], messages=[{"role": "user", "content": case["input"]}]
                )
            output = reply.choices[0].message.content
            return LLMTestCase(input=case["input"], actual_output=output, expected_output=case["target"])

        with Path(os.environ["BENCH_CASES"]).open() as lines:
            return await asyncio.gather(*(one(json.loads(line)) for line in lines))


evaluate(
    asyncio.run(generate()),
    [Contains()],
    async_config=AsyncConfig(max_concurrent=CONCURRENCY),
    cache_config=CacheConfig(write_cache=False),
    display_config=DisplayConfig(show_indicator=False, print_results=False, inspect_after_run=False),
)
