import json
import os
from pathlib import Path

import pytest
import requests

with Path(os.environ["BENCH_CASES"]).open() as lines:
    CASES = [json.loads(line) for line in lines]


@pytest.fixture(scope="session")
def session():
    with requests.Session() as session:
        session.trust_env = False  # skips the per-request proxy lookup
        session.headers["Authorization"] = "Bearer " + os.environ["OPENAI_API_KEY"]
        yield session


@pytest.mark.parametrize("case", CASES)
def test_chat(session, case):
    body = {"model": os.environ["BENCH_MODEL"], "messages": [{"role": "user", "content": case["input"]}]}
    reply = session.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    reply.raise_for_status()
    assert case["target"] in reply.json()["choices"][0]["message"]["content"]
