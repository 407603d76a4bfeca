"""Fuzz targets for what an agent sends: an HTTP agent's stream, a worker's responses and a traceback."""

import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace

from limits.fuzzing.messages import MODEL_ROUTES, REPLY
from limits.fuzzing.mutation import mutate_bytes, mutate_json, split_into_chunks
from limits.json_mutation import serialize_mutation

from evallanes.agents.base import AgentError
from evallanes.agents.crashes.tracebacks import parse_tracebacks
from evallanes.agents.http.reply import HttpReply, ReplyPaths
from evallanes.agents.http.stream import assemble_stream
from evallanes.common.json_codec import encode_json
from evallanes.pyworker.connection import WorkerConnection
from evallanes.pyworker.process import WorkerError

PYTHON_TRACEBACK = """Traceback (most recent call last):
  File "/project/agent.py", line 3, in run
    return data["key"]
KeyError: 'key'

The above exception was the direct cause of the following exception:

  + Exception Group Traceback (most recent call last):
  |   File "/project/main.py", line 9, in <module>
  | ExceptionGroup: failed (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "/project/tool.py", line 5, in call
    | \x1b[1;35mValueError\x1b[0m: invalid
"""
NODE_TRACEBACK = """TypeError [ERR_INVALID]: fetch failed
    at async run (file:///project/caf%C3%A9.mjs:3:9)
    at /project/main.js:9:1 {
  [cause]: Error: refused
      at connect (node:net:1:2)
}
"""


def _read_stream(content, *, is_json_lines):
    """Return the answer and the tool calls in `content`, or None if it is rejected."""
    with suppress(AgentError):
        paths = ReplyPaths()
        body = assemble_stream(content.decode(errors="replace"), paths, is_json_lines=is_json_lines, is_framed=False)
        reply = HttpReply(body, paths)
        events = [reply.read_answer_event(), *reply.read_tool_calls()]
        assert (reply.read_cost() or 0) >= 0 and encode_json(events)
        return [(event.text, event.name, event.arguments) for event in events]
    return None


async def fuzz_http_agent_stream(generator):
    """Any stream is read or rejected, and a prefix of a valid one is rejected unless it has the complete reply."""
    streamed_routes = [route for route in MODEL_ROUTES if route.request.get("stream")]
    route = generator.choice(streamed_routes)
    content, is_json_lines = route.encode_reply(route.reply), route.content_type.endswith("ndjson")
    _read_stream(route.encode_reply(mutate_json(generator, route.reply)), is_json_lines=is_json_lines)
    _read_stream(mutate_bytes(generator, content), is_json_lines=is_json_lines)
    complete = _read_stream(content, is_json_lines=is_json_lines)
    assert complete[0][0] == REPLY.text
    assert _read_stream(content[: generator.randrange(len(content))], is_json_lines=is_json_lines) in (None, complete)


async def _run_worker_jobs(chunks):
    connection = WorkerConnection()
    transport = SimpleNamespace(write=len, is_aborted=False)
    transport.abort, transport.is_closing = lambda: setattr(transport, "is_aborted", True), lambda: transport.is_aborted
    connection.connection_made(transport)
    jobs = asyncio.gather(connection.run_job("a"), connection.run_job("b"), return_exceptions=True)
    await asyncio.sleep(0)
    for chunk in chunks:
        if not transport.is_aborted:
            connection.data_received(chunk)
    connection.connection_lost(None)
    results = await jobs
    assert all(isinstance(result, WorkerError) for result in results if isinstance(result, BaseException)), results
    return repr(results)


async def fuzz_worker_response(generator):
    """Any responses end each job with a value or a `WorkerError`, which does not depend on their chunks."""
    responses = [{"id": 2, "error": "failed", "exceptions": []}, {"id": None, "value": 1}, {"id": 1, "value": ["ok"]}]
    content = "".join(f"{serialize_mutation(response)}\n" for response in mutate_json(generator, responses)).encode()
    content = mutate_bytes(generator, content) if generator.random() < 0.3 else content
    assert await _run_worker_jobs([content]) == await _run_worker_jobs(split_into_chunks(generator, content))


async def fuzz_traceback(generator):
    """Any output gives exceptions that can be serialized."""
    lines = generator.choice((PYTHON_TRACEBACK, NODE_TRACEBACK)).splitlines(keepends=True)
    text = "".join(generator.choices(lines, k=len(lines)) if generator.random() < 0.3 else lines)
    for exceptions in parse_tracebacks(mutate_bytes(generator, text.encode()).decode(errors="replace")):
        assert exceptions and json.loads(encode_json(exceptions))
