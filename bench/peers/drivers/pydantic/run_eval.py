"""Usage: run_eval.py openai|agent (the task: the plain client on aiohttp, or a pydantic-ai Agent)."""

import asyncio
import json
import os
import sys
from pathlib import Path

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains
from pydantic_evals.reporting import EvaluationReportAdapter

MODEL = os.environ["BENCH_MODEL"]


async def evaluate(task):
    with Path(os.environ["BENCH_CASES"]).open() as lines:
        cases = [
            Case(name=str(c["id"]), inputs=c["input"], evaluators=[Contains(value=c["target"])])
            for c in map(json.loads, lines)
        ]
    dataset = Dataset(name="bench", cases=cases)
    report = await dataset.evaluate(task, max_concurrency=int(os.environ["BENCH_CONCURRENCY"]), progress=False)
    Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    averages = report.averages()
    print("pass rate", averages and averages.assertions, "task failures", len(report.failures))


async def with_openai():
    from openai import AsyncOpenAI, DefaultAioHttpClient

    async with AsyncOpenAI(http_client=DefaultAioHttpClient()) as client:

        async def task(prompt):
            reply = await client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": prompt}])
            return reply.choices[0].message.content

        await evaluate(task)


async def with_agent():
    from pydantic_ai import Agent

    agent = Agent(f"openai-chat:{MODEL}")

    async def task(prompt):
        return (await agent.run(prompt)).output

    await evaluate(task)


asyncio.run({"openai": with_openai, "agent": with_agent}[sys.argv[1]]())
