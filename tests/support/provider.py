"""A mock of a paid provider, on loopback. It shares no code with the product."""

import asyncio
import base64
import inspect
import json
import struct
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web
from support.native_responses import NATIVE_WRITERS


@dataclass
class MockReply:
    """A model reply, serialized in the protocol of the request, streamed if requested."""

    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments) pairs. `str` arguments are sent unchanged."""
    usage: dict | tuple | None = (10, 5)
    """(input, output) tokens, the protocol's own usage object, or None to report none."""
    finish: str | None = None
    reasoning: str = ""
    delay: float = 0


@dataclass
class RawResponse:
    """An HTTP response that is sent verbatim."""

    status: int = 500
    body: str | dict = '{"error": {"message": "mock failure"}}'
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"
    disconnect: bool = False
    """Drop the connection after the body, without ending the response."""


HANG = MockReply(delay=3600)


@dataclass
class RecordedCall:
    path: str
    query: dict
    headers: dict
    body: dict
    received_at: float

    @property
    def model(self):
        """The model in the body, or else in the path."""
        return self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0]

    @property
    def history(self):
        """The messages, or the input items, as a list."""
        if "contents" in self.body:
            return [
                {"role": "assistant" if item.get("role") == "model" else "user", "content": item["parts"]}
                for item in self.body["contents"]
            ]
        value = self.body.get("messages", self.body.get("input", self.body.get("prompt")))
        items = value if isinstance(value, list) else [value]
        return [item if isinstance(item, dict) else {"role": "user", "content": str(item)} for item in items]

    @property
    def prompt(self):
        """The first user message's text, or the first text to embed."""
        content = next((message["content"] for message in self.history if message.get("role") == "user"), "")
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    @property
    def turn(self):
        """The number of earlier replies. In the Responses API, consecutive model items count as one reply."""
        if "messages" in self.body:
            return sum(message["role"] == "assistant" for message in self.history)
        if previous := self.body.get("previous_response_id"):
            return int(previous.rpartition("_")[2]) + 1
        is_model_item = [
            item.get("role") == "assistant" or item.get("type", "").endswith(("_call", "reasoning"))
            for item in self.history
        ]
        return sum(
            current and not previous_item
            for previous_item, current in zip([False, *is_model_item], is_model_item, strict=False)
        )


def format_sse_events(*objects, named=False):
    return "".join(
        (f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event)}\n\n" for event in objects
    )


def build_sse_response(body, *, disconnect=False):
    return RawResponse(200, body, content_type="text/event-stream", disconnect=disconnect)


def split_in_half(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def to_json_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def build_openai_response(reply, call):
    usage = reply.usage
    if isinstance(usage, tuple):
        usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    calls = [
        {
            "id": f"call_{call.turn}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": to_json_text(arguments)},
        }
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    finish = reply.finish or ("tool_calls" if calls else "stop")
    envelope = {"id": "chatcmpl-mock", "object": "chat.completion", "created": 1, "model": call.body["model"]}
    reasoning = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    if not call.body.get("stream"):
        message = {
            "role": "assistant",
            "content": reply.text or None,
            **reasoning,
            **({"tool_calls": calls} if calls else {}),
        }
        return RawResponse(
            200, {**envelope, "choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
        )
    deltas = [{"role": "assistant", **reasoning}, *({"content": part} for part in split_in_half(reply.text))]
    for index, tool_call in enumerate(calls):
        deltas.append(
            {
                "tool_calls": [
                    {**tool_call, "index": index, "function": {"name": tool_call["function"]["name"], "arguments": ""}}
                ]
            }
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": part}}]}
            for part in split_in_half(tool_call["function"]["arguments"])
        ]
    envelope["object"] = "chat.completion.chunk"
    chunks = [{**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({**envelope, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if usage and call.body.get("stream_options", {}).get("include_usage"):
        chunks.append({**envelope, "choices": [], "usage": usage})
    return build_sse_response(format_sse_events(*chunks) + "data: [DONE]\n\n")


def build_anthropic_response(reply, call):
    usage = (
        {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]}
        if isinstance(reply.usage, tuple)
        else reply.usage
    )
    blocks = [{"type": "thinking", "thinking": reply.reasoning, "signature": "signed"}] if reply.reasoning else []
    blocks += [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {"type": "tool_use", "id": f"toolu_{call.turn}_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    stop_fields = {"stop_reason": reply.finish or ("tool_use" if reply.calls else "end_turn"), "stop_sequence": None}
    envelope = {"id": f"msg_mock_{call.turn}", "type": "message", "role": "assistant", "model": call.body["model"]}
    if not call.body.get("stream"):
        return RawResponse(200, {**envelope, "content": blocks, **stop_fields, "usage": usage})
    stream_events = [
        {
            "type": "message_start",
            "message": {**envelope, "content": [], "usage": usage and {**usage, "output_tokens": 1}},
        }
    ]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, deltas = (
                {"text": ""},
                [{"type": "text_delta", "text": part} for part in split_in_half(block["text"])],
            )
        elif block["type"] == "thinking":
            start = {"thinking": "", "signature": ""}
            deltas = [
                {"type": "thinking_delta", "thinking": reply.reasoning},
                {"type": "signature_delta", "signature": "signed"},
            ]
        else:
            start = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": part}
                for part in split_in_half(to_json_text(block["input"]))
            ]
        stream_events.append({"type": "content_block_start", "index": index, "content_block": {**block, **start}})
        stream_events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream_events.append({"type": "content_block_stop", "index": index})
    final = usage and {"output_tokens": usage["output_tokens"], "input_tokens": None}
    return build_sse_response(
        format_sse_events(
            *stream_events,
            {"type": "message_delta", "delta": stop_fields, "usage": final},
            {"type": "message_stop"},
            named=True,
        )
    )


def build_responses_items(reply, turn):
    summary = [{"type": "summary_text", "text": reply.reasoning}]
    reasoning = {"type": "reasoning", "id": f"rs_{turn}", "summary": summary, "encrypted_content": "sealed"}
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "completed", "content": content}
    calls = [
        {
            "type": "function_call",
            "id": f"fc_{turn}_{index}",
            "call_id": f"call_{turn}_{index}",
            "name": name,
            "arguments": to_json_text(arguments),
            "status": "completed",
        }
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    return ([reasoning] if reply.reasoning else []) + ([message] if reply.text else []) + calls


def build_responses_item_events(index, item):
    position = {"output_index": index, "item_id": item["id"]}
    if item["type"] == "message":
        (part,), empty = item["content"], {"content": []}
        position["content_index"] = 0
        content_events = [
            ("content_part.added", {"part": {**part, "text": ""}}),
            *(("output_text.delta", {"delta": fragment, "logprobs": []}) for fragment in split_in_half(part["text"])),
            ("output_text.done", {"text": part["text"], "logprobs": []}),
            ("content_part.done", {"part": part}),
        ]
    elif item["type"] == "function_call":
        empty = {"arguments": ""}
        content_events = [
            ("function_call_arguments.delta", {"delta": fragment}) for fragment in split_in_half(item["arguments"])
        ]
        content_events.append(("function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]}))
    else:
        empty, content_events = {}, []
    steps = [("output_item.added", {"item": {**item, **empty}}), *content_events, ("output_item.done", {"item": item})]
    return [{"type": f"response.{kind}", **position, **fields} for kind, fields in steps]


def build_responses_response(reply, call):
    """`finish` is the reason why the response is incomplete, such as max_output_tokens."""
    usage = reply.usage
    if isinstance(usage, tuple):
        usage = {
            "input_tokens": usage[0],
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": usage[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(usage),
        }
    items = build_responses_items(reply, call.turn)
    envelope = {"id": f"resp_mock_{call.turn}", "object": "response", "created_at": 1, "model": call.body["model"]}
    stop_fields = {"status": "incomplete", "incomplete_details": {"reason": reply.finish}} if reply.finish else {}
    response = {**envelope, "status": "completed", **stop_fields, "output": items, "usage": usage}
    if not call.body.get("stream"):
        return RawResponse(200, response)
    stream_events = [
        {"type": "response.created", "response": {**envelope, "status": "in_progress", "output": []}},
        *(event for index, item in enumerate(items) for event in build_responses_item_events(index, item)),
        {"type": f"response.{response['status']}", "response": response},
    ]
    return build_sse_response(
        format_sse_events(*({**event, "sequence_number": n} for n, event in enumerate(stream_events)), named=True)
    )


def build_embeddings_response(reply, call):
    """Every component of a vector equals the length of its input text."""
    data = []
    for index, item in enumerate(call.history):
        vector = [float(len(item["content"]))] * call.body.get("dimensions", 4)
        if call.body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    usage = (
        {"prompt_tokens": reply.usage[0], "total_tokens": reply.usage[0]}
        if isinstance(reply.usage, tuple)
        else reply.usage
    )
    return RawResponse(200, {"object": "list", "model": call.body["model"], "data": data, "usage": usage})


class MockProvider:
    """Set `reply` to a `MockReply`, `RawResponse` or `str`, or to a sync or async function of a `RecordedCall`."""

    writers = {
        "/chat/completions": build_openai_response,
        "/messages": build_anthropic_response,
        "/responses": build_responses_response,
        "/embeddings": build_embeddings_response,
    }

    def __init__(self, ssl=None):
        self.reply = "ok"
        self.calls = []
        self.completed_calls = []
        self.in_flight = self.peak_in_flight = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.port = asyncio.run_coroutine_threadsafe(self._start(ssl), self._loop).result()
        self.url = f"{'https' if ssl else 'http'}://127.0.0.1:{self.port}"

    def set_reply_sequence(self, *replies):
        """Respond to successive calls with `replies`; the last reply repeats."""
        start = len(self.calls)
        self.reply = lambda _: replies[min(len(self.calls) - start, len(replies)) - 1]

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self, ssl):
        application = web.Application(client_max_size=2**27)
        application.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=ssl, backlog=2048).start()
        return self._runner.addresses[0][1]

    def _write_response(self, reply, call):
        writers = self.writers | NATIVE_WRITERS
        if (write := next((write for path, write in writers.items() if call.path.endswith(path)), None)) is None:
            return RawResponse(404, {"error": {"message": "the mock has no such route"}})
        response = write(reply, call)
        if isinstance(response, tuple):
            return RawResponse(200, response[1], content_type=response[0])
        return RawResponse(200, response) if isinstance(response, dict) else response

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = await request.json() if request.can_read_body else {}
        call = RecordedCall(request.path, dict(request.query), headers, body, time.monotonic())
        self.calls.append(call)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            reply = self.reply(call) if callable(self.reply) else self.reply
            reply = await reply if inspect.isawaitable(reply) else reply
            reply = MockReply(reply) if isinstance(reply, str) else reply
            if isinstance(reply, MockReply):
                await asyncio.sleep(reply.delay)
                reply = self._write_response(reply, call)
        finally:
            self.in_flight -= 1
        response = web.StreamResponse(
            status=reply.status, headers={"content-type": reply.content_type, **reply.headers}
        )
        await response.prepare(request)
        await response.write(to_json_text(reply.body).encode())
        if reply.disconnect:
            request.transport.close()
        elif reply.status == 200:
            self.completed_calls.append(call)
        return response
