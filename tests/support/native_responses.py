"""The mock provider's responses in Gemini's and Ollama's formats, and on the routes that are not model calls.

Each function returns a JSON body, or the content type and text of a stream.
"""

import json


def split_words(text):
    first, *others = text.split(" ")
    return [part for part in (first, *(f" {word}" for word in others)) if part]


def build_gemini_response(reply, call):
    usage = reply.usage
    if isinstance(usage, tuple):
        usage = {"promptTokenCount": usage[0], "candidatesTokenCount": usage[1], "totalTokenCount": sum(usage)}
    is_streamed = call.path.endswith(":streamGenerateContent")
    parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
    parts += [{"text": text} for text in (split_words(reply.text) if is_streamed else [reply.text]) if text]
    parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls]
    if reply.reasoning:
        parts[-1] |= {"thoughtSignature": "c2lnbmVk"}
    envelope = {"modelVersion": call.model, "responseId": f"mock-{call.turn}"}
    groups = [[part] for part in parts] if is_streamed and parts else [parts]
    events = [{"candidates": [{"content": {"role": "model", "parts": group}}], **envelope} for group in groups]
    events[-1]["candidates"][0]["finishReason"] = reply.finish or "STOP"
    events[-1]["usageMetadata"] = usage
    if not is_streamed:
        return events[0]
    assert call.query["alt"] == "sse"
    return "text/event-stream", "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events)


def build_gemini_embeddings(reply, call):
    items = call.body.get("requests") or call.body.get("instances") or [call.body]
    embeddings = [{"values": [0.5, 0.25]} for _ in items]
    if "instances" in call.body:
        return {"predictions": [{"embeddings": {**item, "statistics": {"token_count": 10}}} for item in embeddings]}
    vectors = {"embeddings": embeddings} if "requests" in call.body else {"embedding": embeddings[0]}
    return vectors | {"usageMetadata": {"promptTokenCount": reply.usage[0]}}


def build_ollama_response(reply, call):
    def build_chunk(text="", **fields):
        is_chat = call.path.endswith("/chat")
        content = {"message": {"role": "assistant", "content": text, **fields}} if is_chat else {"response": text}
        return {"model": call.model, "created_at": "2027-01-01T00:00:00Z", **content, "done": False}

    calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in reply.calls]
    fields = {key: value for key, value in (("thinking", reply.reasoning), ("tool_calls", calls)) if value}
    ending = {"done": True, "done_reason": reply.finish or "stop"}
    ending |= dict(zip(("prompt_eval_count", "eval_count"), reply.usage or (), strict=False))
    if call.body.get("stream") is False:
        return build_chunk(reply.text, **fields) | ending
    chunks = [build_chunk(**fields), *map(build_chunk, split_words(reply.text)), build_chunk() | ending]
    return "application/x-ndjson", "".join(f"{json.dumps(chunk)}\n" for chunk in chunks)


def build_ollama_embeddings(reply, call):
    inputs = call.body["input"] if isinstance(call.body["input"], list) else [call.body["input"]]
    return {"model": call.model, "embeddings": [[0.5, 0.25] for _ in inputs], "prompt_eval_count": reply.usage[0]}


def build_compaction(reply, call):
    usage = {"input_tokens": reply.usage[0], "output_tokens": reply.usage[1]}
    output = [{"type": "compaction", "id": "cmp_mock", "encrypted_content": "sealed"}]
    return {"id": "resp_compact", "object": "response.compaction", "created_at": 1, "output": output, "usage": usage}


NATIVE_WRITERS = {
    ":generateContent": build_gemini_response,
    ":streamGenerateContent": build_gemini_response,
    ":embedContent": build_gemini_embeddings,
    ":batchEmbedContents": build_gemini_embeddings,
    ":predict": build_gemini_embeddings,
    ":countTokens": lambda reply, call: {"totalTokens": 77},
    "/api/chat": build_ollama_response,
    "/api/generate": build_ollama_response,
    "/api/embed": build_ollama_embeddings,
    "/responses/compact": build_compaction,
    "/responses/input_tokens": lambda reply, call: {"object": "response.input_tokens", "input_tokens": 77},
    "/models": lambda reply, call: {"data": [{"id": "listed"}], "models": [{"name": "listed"}]},
}
