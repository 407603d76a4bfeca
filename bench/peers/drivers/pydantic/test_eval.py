"""pydantic-evals' pytest plugin, which runs a whole dataset as one test."""

import json
import os
from pathlib import Path

import pytest
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains
from pydantic_evals.reporting import EvaluationReportAdapter

MODEL = os.environ["BENCH_MODEL"]
with Path(os.environ["BENCH_CASES"]).open() as lines:
    CASES = [
        Case(name=str(c["id"]), inputs=c["input"], evaluators=[Contains(value=c["target"])])
        for c in map(json.loads, lines)
    ]


def save_report(report):
    Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))


@pytest.mark.eval(
    Dataset(name="bench", cases=CASES),
    task_factory=True,
    max_concurrency=int(os.environ["BENCH_CONCURRENCY"]),
    report_check=save_report,
    # The plugin renders its table even if it is not shown, so the table gets the fewest columns.
    include_output=False,
    include_expected_output=False,
    include_reasons=False,
)
async def test_chat():
    client = AsyncOpenAI(http_client=DefaultAioHttpClient())

    async def task(prompt):
        reply = await client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": prompt}])
        return reply.choices[0].message.content

    return task
