"""Whether the parsers of protocols and recordings are linear: `python -m bench.parsers [CASE...]`.

Each case runs in process, at a usual size and at ten times that size.
"""

import asyncio
import gzip
import hashlib
import json
import sys
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from limits.fuzzing.agent_output import NODE_TRACEBACK, PYTHON_TRACEBACK
from limits.fuzzing.gateway_driver import MemoryProvider, call_model, create_replay_source, record_call
from limits.fuzzing.http_traffic import record_and_replay
from limits.fuzzing.messages import MODEL_ROUTES, ModelRoute
from yarl import URL

from evallanes.agents.crashes.tracebacks import parse_tracebacks
from evallanes.agents.http.reply import ReplyPaths
from evallanes.agents.http.stream import assemble_stream
from evallanes.gateway.call_matching import may_be_model_call
from evallanes.gateway.http_types import HttpRequest
from evallanes.gateway.protocols.registry import list_protocols

MAX_GROWTH_FACTOR = 20
"""For ten times the input; a quadratic cost would be a hundred."""
MIN_SECONDS, CHUNK_BYTES = 0.01, 1000
Case = Callable[[], Awaitable[object]]


def _find_streamed_route(path_suffix: str) -> ModelRoute:
    return [route for route in MODEL_ROUTES if route.path.endswith(path_suffix)][-1]


def _build_model_call(route: ModelRoute, request: Any, reply: Any) -> Case:
    content, body = route.encode_reply(reply), json.dumps(request).encode()
    chunks = [content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES)]

    async def record_and_replay_call() -> None:
        result, source = await record_call(route, body, MemoryProvider(route.content_type, chunks))
        assert result.reply and (await call_model(create_replay_source(source), route.path, body)).reply

    return record_and_replay_call


def _build_stream(path_suffix: str, count: int) -> Case:
    """Repeat the event that has the end of the text."""
    route = _find_streamed_route(path_suffix)
    index = next(index for index, event in enumerate(route.reply) if 'now."' in json.dumps(event))
    event = json.loads(json.dumps(route.reply[index]).replace("now.", "word " * 10))
    return _build_model_call(route, route.request, [*route.reply[:index], *[event] * count, *route.reply[index:]])


def _build_tool_calls(count: int) -> Case:
    route = _find_streamed_route("/chat/completions")
    calls = [{"index": n, "id": f"c{n}", "function": {"name": "refund", "arguments": ""}} for n in range(1, count)]
    deltas = [
        delta for call in calls for delta in (call, *[{"index": call["index"], "function": {"arguments": " "}}] * 5)
    ]
    events = [{"choices": [{"delta": {"tool_calls": [delta]}}]} for delta in deltas]
    return _build_model_call(route, route.request, [*route.reply[:-2], *events, *route.reply[-2:]])


def _build_history(path_suffix: str, field: str, count: int) -> Case:
    route = _find_streamed_route(path_suffix)
    return _build_model_call(route, deepcopy(route.request) | {field: route.request[field] * count}, route.reply)


def _build_response(content_type: str, body: bytes, coding: str = "") -> Case:
    headers = [("content-type", content_type), ("content-encoding", coding)]
    return partial(record_and_replay, [(HttpRequest("GET", "http://tool.invalid/", []), headers, [body])])


def _build_records(field: str, template: str, count: int) -> Case:
    values = (hashlib.sha256(f"{field} {count} {n} {time.time()}".encode()).hexdigest() for n in range(count))
    return _build_response("application/json", json.dumps([{field: template % value} for value in values]).encode())


def _build_upload(part_count: int, part_bytes: int) -> Case:
    part = b'--edge\r\nContent-Disposition: form-data; name="file"\r\n\r\n%s\r\n' % hashlib.shake_128().digest(
        part_bytes
    )
    headers = [("content-type", "multipart/form-data; boundary=edge")]
    request = HttpRequest("POST", "http://tool.invalid/", headers, part * part_count + b"--edge--\r\n")
    return partial(record_and_replay, [(request, [], [b"ok"])])


def _build_requests(count: int) -> Case:
    requests = (HttpRequest("GET", f"http://tool.invalid/items/{n}", []) for n in range(count))
    return partial(record_and_replay, [(request, [], [b"ok"]) for request in requests])


def _build_call(function: Callable[..., object], *arguments: object, **keywords: object) -> Case:
    async def call_function() -> None:
        function(*arguments, **keywords)

    return call_function


def _build_agent_stream(count: int) -> Case:
    deltas = [{"function": {"name": "refund"}}, *[{"function": {"arguments": "word " * 10}}] * count]
    events = [{"choices": [{"delta": {"content": "word", "tool_calls": [delta]}}]} for delta in deltas]
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    return _build_call(assemble_stream, text, ReplyPaths(), is_json_lines=False, is_framed=True)


_STREAMS = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
    "gemini": "alt=sse",
    "ollama": "/api/chat",
    "converse": "converse-stream",
    "invoke": "response-stream",
}
_EVENT = b'event: message\ndata: {"jsonrpc": "2.0", "method": "notifications/message"}\n\n'
CASES: dict[str, tuple[int, Callable[[int], Case]]] = {
    **{f"{name}-events": (1000, partial(_build_stream, suffix)) for name, suffix in _STREAMS.items()},
    "tool-calls": (100, _build_tool_calls),
    "gemini-turns": (100, partial(_build_history, "alt=sse", "contents")),
    "converse-turns": (100, partial(_build_history, "converse-stream", "messages")),
    "json-records": (1000, partial(_build_records, "name", "Item %s")),
    "json-tokens": (100, partial(_build_records, "access_token", "%s")),
    "signed-urls": (100, partial(_build_records, "url", "https://files.invalid/a?X-Amz-Signature=%s")),
    "cookie-characters": (400, lambda count: _build_records("access_token", "%s" + "a-b/" * (count // 4), 1)),
    "mcp-events": (500, lambda count: _build_response("text/event-stream", _EVENT * count)),
    "gzip-members": (2000, lambda count: _build_response("text/plain", gzip.compress(b"word ") * count, "gzip")),
    "upload-bytes": (10**6, partial(_build_upload, 1)),
    "upload-parts": (50, lambda count: _build_upload(count, 10)),
    "http-requests": (100, _build_requests),
    "agent-events": (1000, _build_agent_stream),
    "python-tracebacks": (7, lambda count: _build_call(parse_tracebacks, PYTHON_TRACEBACK * count)),
    "node-tracebacks": (20, lambda count: _build_call(parse_tracebacks, NODE_TRACEBACK * count)),
    "path-segments": (
        300,
        lambda count: _build_call(
            may_be_model_call, "POST", URL(f"http://tool.invalid{'/models/model/arn:a' * count}/")
        ),
    ),
}


def _measure_case(build_case: Callable[[int], Case], size: int) -> tuple[float, float]:
    """Return the CPU seconds and the peak mebibytes, from separate runs, since tracing memory is slow."""
    case, started = build_case(size), time.process_time()
    asyncio.run(case())
    seconds, case = time.process_time() - started, build_case(size)
    if "--time-only" in sys.argv:
        return seconds, 0
    tracemalloc.start()
    asyncio.run(case())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak_bytes / 2**20


def main() -> None:
    list_protocols()
    print("| case | usual size | at that size | at ten times that size |\n|---|---|---|---|")
    is_linear = True
    for name in [name for name in sys.argv[1:] if name != "--time-only"] or CASES:
        size, build_case = CASES[name]
        asyncio.run(build_case(1)())  # Lazy imports.
        small, large = _measure_case(build_case, size), _measure_case(build_case, size * 10)
        cells = " | ".join(f"{seconds:.3f} s, {mebibytes:.1f} MiB" for seconds, mebibytes in (small, large))
        print(f"| {name} | {size:,} | {cells} |", flush=True)
        is_linear &= large[0] <= MAX_GROWTH_FACTOR * max(small[0], MIN_SECONDS)
        is_linear &= large[1] <= MAX_GROWTH_FACTOR * max(small[1], 1)
    sys.exit(not is_linear)


if __name__ == "__main__":
    main()
