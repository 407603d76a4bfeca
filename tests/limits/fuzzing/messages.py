"""A valid request and reply for each route of each provider protocol."""

import base64
import json
import re
import struct
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

from limits.json_mutation import serialize_mutation
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject
from support.bedrock import EVENT_STREAM, build_converse_response, encode_frame
from support.native_responses import NATIVE_WRITERS
from support.provider import MockProvider, MockReply, RawResponse, RecordedCall, build_anthropic_response

REPLY = MockReply("It is done now.", [("refund", {"order": 17})], usage=(40, 30), reasoning="Let me see.")
PNG_HEADER = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 640, 480) + bytes(9)
_IMAGE = base64.b64encode(PNG_HEADER).decode()
_SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
_FUNCTION = {"name": "refund", "parameters": _SCHEMA}
_CHAT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{_IMAGE}"}}]},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "refund", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "a", "content": "ok"},
    ],
    "tools": [{"type": "function", "function": _FUNCTION}],
}
_ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": _IMAGE}}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "refund", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]},
    ],
    "tools": [{"name": "refund", "input_schema": _SCHEMA}, {"type": "advisor_1", "model": "claude", "max_uses": 1}],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "max_tokens": 2000,
}
_RESPONSES = {
    "input": [
        {"role": "user", "content": [{"type": "input_file", "file_data": "data:application/pdf;base64,JVBERi0="}]},
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
    ],
    "tools": [{"type": "function", **_FUNCTION}, {"type": "code_interpreter", "container": {"type": "auto"}}],
    "previous_response_id": "resp_1",
    "max_output_tokens": 100,
}
_GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "contents": [
        {"role": "user", "parts": [{"text": "Hello."}, {"inlineData": {"mimeType": "image/png", "data": _IMAGE}}]},
        {"role": "model", "parts": [{"text": "One moment."}, {"functionCall": {"name": "refund", "args": {}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": {"result": "ok"}}}]},
    ],
    "tools": [{"functionDeclarations": [_FUNCTION]}],
    "generationConfig": {"maxOutputTokens": 100, "candidateCount": 1, "thinkingConfig": {"thinkingBudget": 50}},
    "serviceTier": "standard",
}
_GEMINI_DEFAULT_LIMIT = _GEMINI | {"generationConfig": {"thinkingConfig": {"thinkingBudget": 50}}}
_CONVERSE = {
    "system": [{"text": "Be brief."}],
    "messages": [
        {"role": "user", "content": [{"text": "Hello."}, {"image": {"format": "png", "source": {"bytes": _IMAGE}}}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "refund", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"json": {"ok": True}}]}}]},
    ],
    "toolConfig": {"tools": [{"toolSpec": {"name": "refund", "inputSchema": {"json": _SCHEMA}}}]},
    "inferenceConfig": {"maxTokens": 100},
    "additionalModelRequestFields": {"top_k": 5},
    "serviceTier": {"type": "default"},
}
_OLLAMA = {"model": "test", "options": {"num_predict": 100}}
_CONTENT = {"content": {"parts": [{"text": "Hello."}]}, "outputDimensionality": 4}
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}


@dataclass
class ModelRoute:
    """A `request` to `path`, by an agent whose candidate has `model`."""

    model: str
    path: str
    request: dict

    @property
    def content_type(self):
        return self._response[0]

    @property
    def reply(self):
        """The body, or the list of a stream's events."""
        return self._response[1]

    def encode_reply(self, reply):
        """Return `reply`, which has the form of `self.reply`, as the provider sends it."""
        if self.content_type == "application/json":
            return serialize_mutation(reply).encode()
        if self.path.endswith("converse-stream"):
            return b"".join(map(_encode_converse_event, reply))
        payloads = [serialize_mutation(event).encode() for event in reply]
        if self.content_type == EVENT_STREAM:
            return b"".join(encode_frame("chunk", {"bytes": base64.b64encode(data).decode()}) for data in payloads)
        if self.content_type == "application/x-ndjson":
            return b"".join(data + b"\n" for data in payloads)
        # OpenRouter ends the streams of every protocol with [DONE].
        return b"".join(b"data: %s\r\n\r\n" % data for data in [*payloads, *[b"[DONE]"] * ("gemini" not in self.model)])

    @cached_property
    def _response(self):
        path = self.path.partition("?")[0]
        call = RecordedCall(path, {"alt": "sse"}, {}, {"model": "test", **self.request}, 0)
        if "/converse" in path:
            body = build_converse_response(REPLY, call).body
            return ("application/json", body) if isinstance(body, dict) else (EVENT_STREAM, _decode_frames(body))
        if "titan" in path:
            return "application/json", {"embedding": [0.5, 0.25], "inputTextTokenCount": REPLY.usage[0]}
        call.body["stream"] = call.body.get("stream", path.endswith("-stream"))
        writers = NATIVE_WRITERS | MockProvider.writers
        response = next((writers[end] for end in writers if path.endswith(end)), build_anthropic_response)(REPLY, call)
        if isinstance(response, RawResponse):
            response = response.body if isinstance(response.body, dict) else (response.content_type, response.body)
        if isinstance(response, dict):
            return "application/json", response
        events = list(map(json.loads, re.findall(r"^(?:data: )?(\{.*\})\r?$", response[1], re.MULTILINE)))
        return EVENT_STREAM if path.endswith("-stream") else response[0], events


def encode_pdf(page_content, page_count=1):
    """Return a base64 PDF whose pages have the compressed `page_content`."""
    writer, stream, output = PdfWriter(), DecodedStreamObject(), BytesIO()
    stream.set_data(page_content)
    reference = writer._add_object(stream.flate_encode())
    for _ in range(page_count):
        resources = DictionaryObject({NameObject("/Font"): DictionaryObject()})
        writer.add_blank_page(100, 100).update(
            {NameObject("/Contents"): reference, NameObject("/Resources"): resources}
        )
    writer.write(output)
    return base64.b64encode(output.getvalue()).decode()


def _decode_frames(data):
    events = []
    while data:
        frame_bytes, header_bytes = struct.unpack_from(">II", data)
        name = re.search(rb":event-type\x07..(\w+)", data, re.DOTALL)[1].decode()
        events.append({"frame": name, "payload": json.loads(data[12 + header_bytes : frame_bytes - 4])})
        data = data[frame_bytes:]
    return events


def _encode_converse_event(event):
    event = event if isinstance(event, dict) else {}
    name, payload = ascii(event.get("frame")).strip("'")[:100], event.get("payload")
    return encode_frame(name, json.loads(serialize_mutation(payload)), "exception" if name == "error" else "event")


_OPENAI, _CLAUDE = {"model": "test"}, "anthropic.claude-test"
MODEL_ROUTES = [
    ModelRoute("openai/test", "/v1/chat/completions", _OPENAI | _CHAT | {"max_tokens": 100, "n": 1}),
    ModelRoute("openai/test", "/v1/chat/completions", _OPENAI | _CHAT | _STREAM),
    ModelRoute("openai/test", "/v1/responses", _OPENAI | _RESPONSES),
    ModelRoute("openai/test", "/v1/responses", _OPENAI | _RESPONSES | {"stream": True}),
    ModelRoute("openai/test", "/v1/responses/compact", _OPENAI | {"input": _RESPONSES["input"]}),
    ModelRoute("openai/test", "/v1/responses/input_tokens", _OPENAI | _RESPONSES),
    ModelRoute("openai/test", "/v1/embeddings", _OPENAI | {"input": ["Hello."], "dimensions": 4}),
    ModelRoute("anthropic/test", "/v1/messages", _OPENAI | _ANTHROPIC),
    ModelRoute("anthropic/test", "/v1/messages", _OPENAI | _ANTHROPIC | {"stream": True}),
    ModelRoute("gemini/test", "/v1beta/models/test:generateContent", _GEMINI_DEFAULT_LIMIT),
    ModelRoute("gemini/test", "/v1beta/models/test:streamGenerateContent?alt=sse", _GEMINI),
    ModelRoute("gemini/test", "/v1beta/models/test:streamGenerateContent", _GEMINI),
    ModelRoute("gemini/test", "/v1beta/models/test:countTokens", _GEMINI),
    ModelRoute("gemini/test", "/v1beta/models/test:batchEmbedContents", {"requests": [_CONTENT]}),
    ModelRoute("gemini/embedding", "/v1beta/models/embedding:predict", {"instances": [_CONTENT | {"content": "a"}]}),
    ModelRoute("ollama/test", "/api/chat", _OLLAMA | _CHAT | {"stream": False}),
    ModelRoute("ollama/test", "/api/chat", _OLLAMA | _CHAT | {"stream": True}),
    ModelRoute("ollama/test", "/api/generate", _OLLAMA | {"prompt": "Hello.", "system": "Be brief.", "stream": True}),
    ModelRoute("ollama/test", "/api/embed", _OPENAI | {"input": ["Hello."], "dimensions": 4}),
    ModelRoute(f"bedrock/{_CLAUDE}", f"/model/{_CLAUDE}/converse", _CONVERSE),
    ModelRoute(f"bedrock/{_CLAUDE}", f"/model/{_CLAUDE}/converse-stream", _CONVERSE),
    ModelRoute(f"bedrock/{_CLAUDE}", f"/model/{_CLAUDE}/invoke", _ANTHROPIC),
    ModelRoute(f"bedrock/{_CLAUDE}", f"/model/{_CLAUDE}/invoke-with-response-stream", _ANTHROPIC),
    ModelRoute("bedrock/amazon.titan-embed", "/model/amazon.titan-embed/invoke", {"inputText": "a", "dimensions": 4}),
]
