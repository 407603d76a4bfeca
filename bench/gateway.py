"""Gateway overhead per live call, with the ledger enabled. The agent is this file, run by the real command."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web

CALLS, STREAMS = 500, 200
BODY = {"model": "bench", "messages": [{"role": "user", "content": "word " * 400}]}
COMPLETION = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
COMPLETION |= {"usage": {"prompt_tokens": 400, "completion_tokens": 1}}
SUITE = """
candidates:
  - {id: bench, agent: command, command: [%s, %s, %s], sandbox: none, model: openai/bench, price: {input: 1, output: 1}}
scenarios:
  - {id: bench, prompt: Go., max_requests: 10000, expect: [contains: added]}
publish: [answers]
"""


async def start_provider() -> web.AppRunner:
    """Start a mock provider whose streams stay open until all have started, so that buffering stalls the run."""
    all_started = asyncio.Event()

    async def complete(request: web.Request) -> web.StreamResponse:
        if not (await request.json()).get("stream"):
            return web.json_response(COMPLETION)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b'data: {"choices": [{"delta": {"content": "%f"}}]}\n\n' % time.time())
        await all_started.wait()
        await response.write(b"data: %s\n\ndata: [DONE]\n\n" % json.dumps(COMPLETION).encode())
        return response

    async def release(_: web.Request) -> web.Response:
        all_started.set()
        return web.Response()

    application = web.Application()
    application.add_routes([web.post("/v1/chat/completions", complete), web.post("/release", release)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    return runner


async def run_agent(direct: str, gateway: str, token: str) -> dict[str, float]:
    connector, headers = aiohttp.TCPConnector(limit=0), {"authorization": f"Bearer {token}"}
    async with aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True) as session:
        times: dict[str, list[float]] = {direct: [], gateway: []}
        for url in [direct, gateway] * CALLS:
            started = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", json=BODY) as reply:
                await reply.read()
            times[url].append(time.perf_counter() - started)
        lags: list[float] = []

        async def read_stream() -> bool:
            async with session.post(f"{gateway}/v1/chat/completions", json={**BODY, "stream": True}) as reply:
                first = json.loads((await reply.content.readline())[5:])
                lags.append(time.time() - float(first["choices"][0]["delta"]["content"]))
                if len(lags) == STREAMS:
                    await session.post(f"{direct}/release")
                return (await reply.read()).endswith(b"[DONE]\n\n")

        completed_count = sum(await asyncio.gather(*(read_stream() for _ in range(STREAMS))))
    added = statistics.median(times[gateway]) - statistics.median(times[direct])
    return {"added": added * 1000, "completed": completed_count, "lag": max(lags) * 1000}


async def measure_gateway(directory: Path) -> dict[str, float]:
    runner = await start_provider()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    (directory / "bench.yaml").write_text(SUITE % tuple(map(json.dumps, (sys.executable, __file__, url))))
    environment = {
        "PATH": os.defpath,
        "HOME": str(directory),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": "dummy",
    }
    command = [sys.executable, "-m", "evallanes", "run", "bench.yaml", "--lane", "live", "--json"]
    process = await asyncio.create_subprocess_exec(
        *command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    output, _ = await process.communicate()
    await runner.cleanup()
    (trial,) = json.loads(output)["trials"]
    if trial["outcome"] != "pass":
        sys.exit(f"the trial ended with {trial['cause']}")
    return dict(json.loads(trial["published_answer"]))


def main() -> None:
    if len(sys.argv) > 1:
        print(
            json.dumps(
                asyncio.run(run_agent(sys.argv[1], os.environ["EVALLANES_GATEWAY_URL"], os.environ["EVALLANES_TOKEN"]))
            )
        )
        return
    with tempfile.TemporaryDirectory() as directory:
        measurements = asyncio.run(measure_gateway(Path(directory)))
    print("| | measured | target |\n|---|---|---|")
    print(f"| added to a call, median of {CALLS} | {measurements['added']:.2f} ms | under 2 ms |")
    print(f"| streams open at once, each begun before any ended | {measurements['completed']} | {STREAMS} |")
    print(f"| slowest first event in that burst, provider to agent | {measurements['lag']:.0f} ms | |")
    sys.exit(measurements["added"] >= 2 or measurements["completed"] < STREAMS)


if __name__ == "__main__":
    main()
