"""The floor for a run: `python bare_client.py CONCURRENCY` sends each row, checks the answer and saves it."""

import asyncio
import json
import os
import sys
from pathlib import Path

import aiohttp


async def send_all(concurrency: int) -> None:
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    rows = map(json.loads, Path("evals/rows.jsonl").read_text().splitlines())

    async def work() -> None:
        for row in rows:
            body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": row["word"]}]}
            async with session.post(url, json=body, raise_for_status=True) as reply:
                answer = (await reply.json())["choices"][0]["message"]["content"]
            print(json.dumps({**row, "passed": row["word"] in answer}), file=saved, flush=True)

    with Path("saved.jsonl").open("w") as saved:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(work() for _ in range(concurrency)))


if __name__ == "__main__":
    asyncio.run(send_all(int(sys.argv[1])))
