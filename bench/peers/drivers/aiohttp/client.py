import asyncio
import json
import os
from pathlib import Path

import aiohttp

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
HEADERS = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
MODEL = os.environ["BENCH_MODEL"]


async def worker(session, cases, out):
    for case in cases:
        body = {"model": MODEL, "messages": [{"role": "user", "content": case["input"]}]}
        async with session.post(URL, json=body, raise_for_status=True) as reply:
            text = (await reply.json())["choices"][0]["message"]["content"]
        print(json.dumps({**case, "output": text, "passed": case["target"] in text}), file=out, flush=True)


async def main():
    workers = int(os.environ["BENCH_CONCURRENCY"])
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=HEADERS) as session:
        with Path(os.environ["BENCH_CASES"]).open() as lines, Path("results.jsonl").open("w") as out:
            cases = map(json.loads, lines)
            await asyncio.gather(*(worker(session, cases, out) for _ in range(workers)))


asyncio.run(main())
