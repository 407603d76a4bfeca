"""The expected values for inputs that the fuzz targets generate only rarely."""

import asyncio
import base64
import gzip
import json
import zlib
from compression import zstd

import pytest
from limits.fuzzing.gateway_driver import PICODOLLARS_PER_TOKEN, MemoryProvider, record_call
from limits.fuzzing.http_traffic import record_and_replay
from limits.fuzzing.messages import MODEL_ROUTES, REPLY, encode_pdf
from limits.fuzzing.model_calls import receive_reply

from evallanes.gateway.bounds import media
from evallanes.gateway.bounds.images import find_image_formula
from evallanes.gateway.bounds.profile import Media
from evallanes.gateway.content_coding import decompress_body
from evallanes.gateway.http_types import HttpRequest
from evallanes.gateway.redaction import SecretIndex, find_secret_spans
from evallanes.results.causes import Cause

URL = "http://tool.invalid/mcp"


def get_route(path_suffix):
    """Return the streamed route, if `path_suffix` has one."""
    return [route for route in MODEL_ROUTES if route.path.endswith(path_suffix)][-1]


def receive(route, *chunks):
    return asyncio.run(receive_reply(route, chunks))[0]


def replay_response(content_type, body, request=None):
    exchange = request or HttpRequest("GET", URL, []), [("content-type", content_type)], [body]
    return asyncio.run(record_and_replay([exchange]))[0].body


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/responses"])
def test_chunk_that_ends_inside_a_trailing_event_does_not_fail_the_reply(path):
    route = get_route(path)
    content = route.encode_reply(route.reply)
    result = receive(route, content[:-7], content[-7:])
    assert (result.cause, result.reply.text) == (None, REPLY.text)


def test_gemini_reply_without_an_output_count_is_charged_its_total_or_its_reservation():
    route = get_route("alt=sse")

    def get_charged_tokens(first_usage, last_usage):
        first, *others, last = route.reply
        events = [first | {"usageMetadata": first_usage}, *others, last | {"usageMetadata": last_usage}]
        return receive(route, route.encode_reply(events)).charged / PICODOLLARS_PER_TOKEN

    reserved_tokens, prompt = get_charged_tokens(None, None), {"promptTokenCount": 40}
    assert reserved_tokens > 1000
    assert get_charged_tokens(prompt, {"totalTokenCount": 70}) == 70
    assert get_charged_tokens(None, prompt) == reserved_tokens
    assert get_charged_tokens(None, prompt | {"totalTokenCount": 45, "thoughtsTokenCount": 5}) == reserved_tokens
    assert get_charged_tokens(prompt | {"candidatesTokenCount": 1}, None) == reserved_tokens


def test_infinite_number_is_an_unknown_cost_or_a_rejected_request():
    route = get_route(":predict")
    result = receive(route, route.encode_reply(route.reply).replace(b": 10", b": 1e999"))
    assert result.reply and result.charged > 1000 * PICODOLLARS_PER_TOKEN
    for route in (get_route("/api/chat"), get_route(":generateContent")):
        content = json.dumps(route.request).replace(": 100}", ": 1e999}").replace(": 50}", ": 1e999}").encode()
        result, _ = asyncio.run(record_call(route, content, MemoryProvider("", [])))
        assert (result.cause, result.charged) == (Cause.REQUEST_REJECTED, 0)


def test_ollama_stream_ends_only_where_done_is_true():
    route = get_route("/api/generate")
    assert receive(route, route.encode_reply([route.reply[1] | {"done": "false"}])).cause is Cause.OUTAGE


def test_image_with_an_impossible_size_is_bounded_by_the_maximum():
    image = Media("image", base64.b64encode(b"P6\n640 " + b"9" * 400 + b"\n255\n").decode())
    assert media.count_media_tokens(image, find_image_formula("gpt-4o")) == 1445


def test_pdf_that_exceeds_a_limit_is_bounded_only_by_the_context_window(monkeypatch):
    def count_tokens(page_content):
        return media.count_media_tokens(Media("pdf", encode_pdf(page_content)), find_image_formula("gpt-4o"))

    assert count_tokens(b"q Q ") == 4105
    assert count_tokens(b" " * (media.MAX_PDF_STREAM_BYTES + 1)) is None
    monkeypatch.setattr(media, "MAX_PDF_SECONDS", -1)
    assert count_tokens(b"q Q q Q ") is None


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", gzip.compress(b"first ") + gzip.compress(b"second")),
        ("gzip", gzip.compress(b"first second") + b"\r\n"),
        ("zstd", zstd.compress(b"first ") + zstd.compress(b"second")),
        ("deflate", zlib.compress(b"first second", wbits=-zlib.MAX_WBITS)),
    ],
    ids=["gzip members", "trailing data", "zstd frames", "raw deflate"],
)
def test_compressed_body_is_decompressed_completely(coding, body):
    assert decompress_body(body, coding, 100) == b"first second"
    assert decompress_body(body, coding, 8) == b"first se"


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", b"[" * 198 + b"]" * 198),
        ("application/json", b"[1]],[[2]"),
        ("text/plain; charset=utf-7", b"+2D0-"),
        ("text/plain; charset=idna", b"text"),
        ("text/plain; charset=unknown", b""),
        ("text/plain; charset=\udcff", b"text"),
        ("text/plain", b'"token": ...'),
        ("text/event-stream", b"event: endpoint\ndata: http://[\n\n"),
        ("text/event-stream", b'data: {"jsonrpc": "2.0", "id": 1}\r\rdata: {"jsonrpc": "2.0", "id": 2}\n\n'),
        ("text/event-stream", b'data: {"jsonrpc": "2.0", "method": "notifications/progress"}\n\n'),
    ],
    ids=[
        "deep",
        "unbalanced",
        "surrogate",
        "idna",
        "empty",
        "invalid charset",
        "ellipsis",
        "invalid endpoint",
        "carriage returns",
        "no params",
    ],
)
def test_unusual_response_is_replayed_unchanged(content_type, body):
    request = HttpRequest("POST", URL, [], b'{"jsonrpc": "2.0", "id": 9, "method": "tools/call"}')
    assert replay_response(content_type, body, request) == body


def test_request_with_invalid_bytes_matches_its_recording():
    body = b'--0\r\nContent-Disposition: form-data; name="\xff"; filename="\xff"\r\n\r\na\r\n--0--\r\n'
    headers = [("content-type", "multipart/form-data; boundary=0; x=\udcff")]
    assert replay_response("text/plain", b"ok", HttpRequest("POST", f"{URL}?q=\udcff", headers, body)) == b"ok"


@pytest.mark.slow
def test_request_with_deeply_nested_parts_matches_its_recording():
    body = b"".join(b"--%d\r\nContent-Type: multipart/mixed; boundary=%d\r\n\r\n" % (n, n + 1) for n in range(999))
    headers = [("content-type", "multipart/form-data; boundary=0")]
    assert replay_response("text/plain", b"ok", HttpRequest("POST", URL, headers, body)) == b"ok"


def test_secret_index_selects_each_secret_in_every_form():
    secrets = {f"key{n:03}/value-{n * 7919}" for n in range(100)} | {"p@ss w0rd", "hunter"}
    index = SecretIndex(secrets)
    assert {"p@ss w0rd", "hunter"} <= index.select_secrets("")
    assert len(index.select_secrets("")) < 10
    for secret in secrets - {"hunter"}:
        encoded = secret.encode()
        for text in (secret, secret.replace("/", "%2F"), encoded.hex(), base64.b64encode(b"a" + encoded).decode()):
            assert secret in index.select_secrets(text) and any(find_secret_spans(secret, text))
