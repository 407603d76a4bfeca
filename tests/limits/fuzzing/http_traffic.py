"""Fuzz targets for the recording and the replay of HTTP traffic other than model calls."""

import asyncio
import gzip
import json
import re
import zlib
from compression import zstd

from limits.fuzzing.gateway_driver import create_recording_context, create_replay_source
from limits.fuzzing.mutation import mutate_bytes, mutate_json, split_into_chunks
from limits.json_mutation import serialize_mutation

from evallanes.gateway.http_types import HttpRequest
from evallanes.gateway.script import ScriptedSource
from evallanes.gateway.types import TrialError
from evallanes.recording.recording_source import RecordingSource
from evallanes.results.causes import Cause

_MCP_REQUEST = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "search", "arguments": {"query": "rain"}, "_meta": {"progressToken": 7}},
}
_MCP_PROGRESS = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": 7, "progress": 1}}
_MCP_RESULT = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "Rain."}]}}
_DOCUMENT = {"items": [{"id": 1, "name": "café", "price": 1.5}], "@type": "List", "next": None}
_MULTIPART = (
    b'--edge\r\nContent-Disposition: form-data; name="title"\r\n\r\nReport\r\n'
    b"--edge\r\nContent-Disposition: form-data; name*=utf-8''file; filename=\"caf\xc3\xa9.bin\"\r\n"
    b"Content-Type: application/octet-stream\r\nContent-Transfer-Encoding: base64\r\n\r\n/wAB\r\n--edge--\r\n"
)
_DATA_FIELD = re.compile(rb"(?<![^\r\n])data:")
_CHARSETS = ["utf-8", "latin-1", "utf-16", "utf-8-sig", "utf-7", "shift_jis", "idna", "hex", "none"]
_TEXTS = [b"Rain in caf\xc3\xa9.\n", b"\xfe\xff\0R\0a", b"<a><b>Rain</b></a>", b"+2D0-\\ud83d", b"\x89PNG\0\xff"]
_REQUEST_HEADERS = [
    ("Accept-Encoding", "gzip, br;q=0.5"),
    ("Cookie", "theme=x; language=x"),
    ("Authorization", "Basic eDp4"),
    ("Mcp-Session-Id", "x"),
]
_RESPONSE_HEADERS = [
    ("Set-Cookie", "theme=x; Expires=Wed, 09 Jun 2100 10:18:14 +0000; Path=/"),
    ("Location", "/next?page=2#state=x"),
]


def _compress_in_halves(compress):
    return lambda body: compress(body[: len(body) // 2]) + compress(body[len(body) // 2 :])


_ENCODERS = [
    *[("", bytes)] * 5,
    ("gzip", gzip.compress),
    ("gzip", _compress_in_halves(gzip.compress)),
    ("deflate", zlib.compress),
    ("deflate", lambda body: zlib.compress(body, wbits=-zlib.MAX_WBITS)),
    ("zstd", zstd.compress),
    ("zstd", _compress_in_halves(zstd.compress)),
]
_DECODERS = {"": bytes, "gzip": gzip.decompress, "deflate": zlib.decompress, "zstd": zstd.decompress}


class ResponseCollector:
    """An `HttpResponseWriter` that keeps what it receives."""

    def __init__(self):
        self.status, self.headers, self.body = 0, {}, bytearray()

    async def start(self, status, headers):
        self.status, self.headers = status, {name.lower(): value for name, value in headers}

    async def write(self, chunk):
        self.body += chunk


async def record_and_replay(exchanges):
    """Record `exchanges`, each a request with its response's headers and chunks. Return the replayed responses."""
    source = RecordingSource(create_recording_context(), ScriptedSource([]))
    for request, headers, chunks in exchanges:

        async def forward(_, writer, headers=headers, chunks=chunks):
            await writer.start(200, headers)
            for chunk in chunks:
                await writer.write(chunk)

        await source.serve_http(request, ResponseCollector(), forward)
    replay_source, responses = create_replay_source(source), [ResponseCollector() for _ in exchanges]
    async with asyncio.TaskGroup() as tasks:
        for (request, _, _), response in zip(exchanges, responses, strict=True):
            tasks.create_task(replay_source.serve_http(request, response, None))
    return responses


def _mutate_header(generator, value):
    """The HTTP parser rejects control characters, and decodes the other bytes with surrogate escapes."""
    if generator.random() < 0.8:
        return value
    return mutate_bytes(generator, value.encode()).translate(None, bytes(range(32))).decode(errors="surrogateescape")


def _generate_json(generator, document):
    if generator.random() < 0.1:
        depth = generator.randrange(170, 205)
        return b"[" * depth + b"]" * depth
    return serialize_mutation(mutate_json(generator, document) if generator.random() < 0.7 else document).encode()


def _generate_body(generator, json_rpc_message):
    """Return a content type and a body."""
    content_type, body = generator.choice(
        [
            ("application/json", _generate_json(generator, _DOCUMENT)),
            ("application/json", _generate_json(generator, json_rpc_message)),
            ("application/x-www-form-urlencoded", b"query=caf%C3%A9&query=%ff&empty="),
            ("multipart/form-data; boundary=edge", _MULTIPART),
            (f"text/plain; charset={generator.choice(_CHARSETS)}", generator.choice(_TEXTS)),
        ]
    )
    return _mutate_header(generator, content_type), mutate_bytes(generator, body) if generator.random() < 0.4 else body


def _generate_request(generator):
    (content_type, body), (coding, encode) = _generate_body(generator, _MCP_REQUEST), generator.choice(_ENCODERS)
    headers = [(name, _mutate_header(generator, value)) for name, value in _REQUEST_HEADERS]
    headers += [("Content-Type", content_type), ("Content-Encoding", coding)]
    path = _mutate_header(generator, "mcp/caf%C3%A9;v=1?q=a+b&q=%ff").replace(" ", "+")
    return HttpRequest("POST", f"http://tool.invalid/{path}", headers, encode(body))


async def fuzz_http_recording(generator):
    """Any request matches its own recording, and the response is replayed unchanged."""
    (content_type, body), (coding, encode) = _generate_body(generator, _MCP_RESULT), generator.choice(_ENCODERS)
    headers = [(name, _mutate_header(generator, value)) for name, value in _RESPONSE_HEADERS]
    headers += [("Content-Type", content_type), ("Content-Encoding", coding)]
    chunks = split_into_chunks(generator, encode(body))
    (response,) = await record_and_replay([(_generate_request(generator), headers, chunks)])
    replayed_body = _DECODERS[coding](response.body) if response.body else b""
    if replayed_body != body:  # A byte order mark, and the formatting of a JSON-RPC message, are not recorded.
        charset = content_type.partition("charset=")[2].partition(";")[0].strip('" ')
        decode = json.loads if b"jsonrpc" in body else lambda data: data.decode(charset)
        assert decode(replayed_body) == decode(body)


async def fuzz_compressed_response(generator):
    """A corrupted or truncated compressed body is `bad_recording`, or is recorded as far as it is valid."""
    coding, encode = generator.choice([entry for entry in _ENCODERS if entry[0]])
    content = encode(body := json.dumps(_DOCUMENT).encode() * 20)
    is_truncated = generator.random() < 0.5
    content = content[: generator.randrange(1, len(content))] if is_truncated else mutate_bytes(generator, content)
    exchange = HttpRequest("GET", "http://tool.invalid/", []), [("Content-Encoding", coding)], [content]
    try:
        (response,) = await record_and_replay([exchange])
    except TrialError as error:
        assert error.cause is Cause.BAD_RECORDING and "café" not in error.detail
        return
    if is_truncated and response.body:
        assert body.startswith(_DECODERS[coding](response.body))


async def fuzz_event_stream_recording(generator):
    """Any event stream, with or without MCP messages, replays to its end with as many events."""
    newline = generator.choice((b"\n", b"\r\n"))
    events = [b"event: endpoint\ndata: http://[::1]/mcp"] * generator.randrange(2)
    events += (b"id: 1\ndata: " + _generate_json(generator, message) for message in (_MCP_PROGRESS, _MCP_RESULT))
    body = b"".join(event + b"\n\n" for event in events).replace(b"\n", newline)
    body = mutate_bytes(generator, body) if generator.random() < 0.5 else body
    request = HttpRequest("POST", "http://tool.invalid/mcp", [], _generate_json(generator, _MCP_REQUEST))
    headers = [("Content-Type", "text/event-stream")]
    (response,) = await record_and_replay([(request, headers, split_into_chunks(generator, body))])
    assert len(_DATA_FIELD.findall(response.body)) == len(_DATA_FIELD.findall(body))
