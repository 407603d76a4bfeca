"""A mock of Bedrock, on loopback. It shares no code with the product, and verifies signatures with botocore."""

import base64
import json
import re
import struct
import time
import zlib
from dataclasses import replace

from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from support.provider import (
    MockProvider,
    MockReply,
    RawResponse,
    RecordedCall,
    build_anthropic_response,
    split_in_half,
)

EVENT_STREAM = "application/vnd.amazon.eventstream"
AWS_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "dummy-access-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy/secret+access-key",
    "AWS_SESSION_TOKEN": "dummy/session+token==",
}


def encode_frame(name, payload, kind="event"):
    headers = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    header_data = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in headers.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(header_data) + len(body), len(header_data))
    frame += struct.pack(">I", zlib.crc32(frame)) + header_data + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def compute_signature(method, url, headers, content):
    """Return botocore's signature for the headers, the time and the region that `headers` declare."""
    region, names = re.search(r"/\d{8}/([\w-]+)/bedrock/.*SignedHeaders=([^,]+)", headers["authorization"]).groups()
    request = AWSRequest(method, url, {name: headers[name] for name in names.split(";")}, content)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*AWS_CREDENTIALS.values()), "bedrock", region)
    return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


def build_converse_response(reply, call):
    usage = reply.usage
    if isinstance(usage, tuple):
        usage = {"inputTokens": usage[0], "outputTokens": usage[1], "totalTokens": sum(usage)}
    blocks = [{"text": reply.text}] if reply.text else []
    blocks += [
        {"toolUse": {"toolUseId": f"tooluse_{call.turn}_{index}", "name": name, "input": arguments}}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    stop = {"stopReason": reply.finish or ("tool_use" if reply.calls else "end_turn")}
    metadata = {"usage": usage, "metrics": {"latencyMs": 7}}
    if call.path.endswith("/converse"):
        return RawResponse(200, {"output": {"message": {"role": "assistant", "content": blocks}}, **stop, **metadata})
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(blocks):
        position = {"contentBlockIndex": index, "p": "abc"}
        if tool_use := block.get("toolUse"):
            deltas = [{"toolUse": {"input": part}} for part in split_in_half(json.dumps(tool_use.pop("input")))]
            events.append(("contentBlockStart", position | {"start": block}))
        else:
            deltas = [{"text": part} for part in split_in_half(block["text"])]
        events += [
            *(("contentBlockDelta", position | {"delta": delta}) for delta in deltas),
            ("contentBlockStop", position),
        ]
    events += [("messageStop", stop), ("metadata", metadata)]
    return RawResponse(200, b"".join(encode_frame(*event) for event in events), content_type=EVENT_STREAM)


def build_invoke_response(reply, call):
    headers = {"x-amzn-bedrock-input-token-count": str(reply.usage[0])}
    if "inputText" in call.body:
        return RawResponse(200, {"embedding": [0.5, 0.25], "inputTextTokenCount": reply.usage[0]}, headers)
    if "texts" in call.body:
        return RawResponse(200, {"embeddings": [[0.5, 0.25] for _ in call.body["texts"]]}, headers)
    is_streamed = call.path.endswith("-stream")
    response = build_anthropic_response(
        reply, replace(call, body=call.body | {"model": "claude", "stream": is_streamed})
    )
    if not is_streamed:
        return response
    payloads = (base64.b64encode(text.encode()).decode() for text in re.findall("data: (.*)", response.body))
    content = b"".join(encode_frame("chunk", {"bytes": payload, "p": "abc"}) for payload in payloads)
    return RawResponse(200, content, content_type=EVENT_STREAM)


class MockBedrock(MockProvider):
    """A call's `path` keeps its percent-encoding. A request with a wrong signature gets status 403."""

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        content = await request.read()
        call = RecordedCall(
            request.rel_url.raw_path, dict(request.query), headers, json.loads(content), time.monotonic()
        )
        self.calls.append(call)
        authorization = headers.get("authorization", "")
        if not authorization.startswith("Bearer ") and not (
            authorization and authorization.endswith(compute_signature("POST", self.url + call.path, headers, content))
        ):
            return web.json_response({"message": "The request signature does not match."}, status=403)
        reply = self.reply(call) if callable(self.reply) else self.reply
        reply = MockReply(reply) if isinstance(reply, str) else reply
        if isinstance(reply, MockReply):
            reply = (build_converse_response if "/converse" in call.path else build_invoke_response)(reply, call)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        return web.Response(status=reply.status, body=body, content_type=reply.content_type, headers=reply.headers)
