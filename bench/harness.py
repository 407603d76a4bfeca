"""Shared benchmark code: a mock provider in a subprocess, and command timing."""

import asyncio
import base64
import json
import multiprocessing
import os
import socket
import sqlite3
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent
ENV = {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
"""Disables the pytest plugins of the development dependencies."""


def _serve(listener: socket.socket, latency: float) -> None:
    from aiohttp import web

    async def handle_chat(request: web.Request) -> web.Response:
        body = await request.json()
        await asyncio.sleep(latency)
        message: dict[str, object] = {
            "role": "assistant",
            "content": f"You said: {body['messages'][0]['content'][:40]}",
        }
        if body.get("tools") and len(body["messages"]) < 19:
            call = {"id": "c", "index": 0, "type": "function", "function": {"name": "look", "arguments": "{}"}}
            message = {"role": "assistant", "tool_calls": [call]}
        if "response_format" in body:
            message["content"] = '{"reason": "It holds the word.", "score": 1, "pass": true}'
        usage = {"prompt_tokens": 20, "completion_tokens": 10}
        if not body.get("stream"):
            return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})
        chunks = [{"choices": [{"delta": delta}]} for delta in [message, *[{"content": " word"}] * 100]]
        chunks.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return web.Response(text=text, content_type="text/event-stream")

    async def handle_embeddings(request: web.Request) -> web.Response:
        data = [{"embedding": embedding} for _ in (await request.json())["input"]]
        return web.json_response({"data": data, "usage": {"prompt_tokens": 20}})

    embedding = base64.b64encode(struct.pack("<1536f", *range(1536))).decode()
    application = web.Application()
    application.router.add_post("/v1/embeddings", handle_embeddings)
    application.router.add_post("/v1/chat/completions", handle_chat)
    web.run_app(application, sock=listener, backlog=4096, access_log=None, print=None)


@contextmanager
def serve_mock_provider(latency: float = 0) -> Iterator[dict[str, str]]:
    """Yield a minimal environment that points at a mock provider with `latency` seconds per call."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        server = multiprocessing.Process(target=_serve, args=(listener, latency), daemon=True)
        server.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            yield ENV | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "dummy-key"}
        finally:
            server.kill()


def time_command(
    command: Sequence[str], directory: Path, env: dict[str, str], runs: int = 1, allowed_codes: Container[int] = (0,)
) -> tuple[float, float]:
    """The median wall seconds and the peak MiB of a command that must succeed."""
    durations, peak = [], 0
    for _ in range(runs):
        started = time.perf_counter()
        child = subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        durations.append(time.perf_counter() - started)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode not in allowed_codes:
            sys.exit(f"{' '.join(command)} exited with {child.returncode}")
        peak = max(peak, usage.ru_maxrss)
    return statistics.median(durations), peak / (2**20 if sys.platform == "darwin" else 2**10)


def print_table_header() -> None:
    print("| measure | figure | target | |\n|---|---|---|---|")


def print_table_row(label: str, measurement: str, target: str, is_met: bool) -> None:
    print(f"| {label} | {measurement} | {target} | {'met' if is_met else 'MISSED'} |", flush=True)


def copy_latest_run(project: Path, times: int) -> None:
    with closing(sqlite3.connect(project / ".evallanes/store.sqlite")) as connection, connection:
        (latest,) = connection.execute("SELECT max(number) FROM runs").fetchone()
        for number in range(latest + 1, latest + times + 1):
            summary = "json_set(summary, '$.number', ?1, '$.id', 'copy-' || ?1)"
            for statement in (
                f"INSERT INTO runs SELECT ?1, selection, setup, {summary} FROM runs WHERE number = ?2",
                "INSERT INTO attempts SELECT NULL, ?1, position, result, transcript FROM attempts WHERE run = ?2",
                "INSERT INTO records SELECT ?1, body FROM records WHERE run = ?2",
            ):
                connection.execute(statement, (number, latest))
