"""Converts between a Converse response and its stream events."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator

from pydantic_core import to_json

from evallanes.gateway.protocols.body_fields import parse_arguments
from evallanes.gateway.protocols.fragments import Fragment, FragmentCollector
from evallanes.gateway.protocols.types import InBandError, Json, MissingReplyError

_STOP_FIELDS = ("stopReason", "additionalModelResponseFields")


def assemble_response(events: Iterable[Json]) -> Json:
    """Return the response that `events` stream. It has no `usage` if the stream ends before its metadata."""
    response: Json = {}
    parts: defaultdict[int, list[Json]] = defaultdict(list)
    for event in events:
        match event.get("type"):
            case "error":
                raise InBandError(event.get("error"))
            case "contentBlockStart" | "contentBlockDelta":
                parts[event.get("contentBlockIndex") or 0].append(event.get("start") or event.get("delta") or {})
            case "messageStop" | "metadata":
                response.update((key, value) for key, value in event.items() if key != "type")
    if "stopReason" not in response:
        raise MissingReplyError("the stream ended early")
    content = [block for index in sorted(parts) if (block := _assemble_block(parts[index]))]
    return {"output": {"message": {"role": "assistant", "content": content}}, **response}


def _assemble_block(parts: list[Json]) -> Json:
    """`parts` are the `start` and the `delta` objects of one block."""
    values = defaultdict(list)
    for part in parts:
        for field, value in part.items():
            values[field].append(value)
    if tool_uses := values.get("toolUse"):
        text = "".join(tool_use.get("input") or "" for tool_use in tool_uses)
        arguments = parse_arguments(text)
        return {"toolUse": {**tool_uses[0], "input": text if arguments is None else arguments}}
    if results := values.get("toolResult"):
        return {"toolResult": {**results[0], "content": [block for blocks in results[1:] for block in blocks]}}
    if reasoning := values.get("reasoningContent"):
        if redacted := b"".join(b64decode(delta.get("redactedContent") or "") for delta in reasoning):
            return {"reasoningContent": {"redactedContent": b64encode(redacted).decode()}}
        text, signature = ("".join(delta.get(key) or "" for delta in reasoning) for key in ("text", "signature"))
        return {"reasoningContent": {"reasoningText": {"text": text} | ({"signature": signature} if signature else {})}}
    if images := values.get("image"):
        return {"image": {key: value for image in images for key, value in image.items()}}
    block = {"text": "".join(values["text"])} if "text" in values else {}
    if citations := values.get("citation"):
        return {"citationsContent": {"content": [block] if block else [], "citations": citations}}
    return block


def iter_events(response: Json) -> Iterator[Json]:
    """Yield the events that stream `response`."""
    yield {"type": "messageStart", "role": "assistant"}
    for index, block in enumerate(response["output"]["message"]["content"]):
        start, deltas = _split_block(block)
        if start:
            yield {"type": "contentBlockStart", "contentBlockIndex": index, "start": start}
        yield from ({"type": "contentBlockDelta", "contentBlockIndex": index, "delta": delta} for delta in deltas)
        yield {"type": "contentBlockStop", "contentBlockIndex": index}
    yield {"type": "messageStop", **{key: response[key] for key in _STOP_FIELDS if key in response}}
    yield {
        "type": "metadata",
        **{key: value for key, value in response.items() if key not in (*_STOP_FIELDS, "output")},
    }


def _split_block(block: Json) -> tuple[Json, list[Json]]:
    match block:
        case {"toolUse": {"input": arguments, **start}}:
            text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
            return {"toolUse": start}, [{"toolUse": {"input": text}}]
        case {"toolResult": {"content": content, **start}}:
            return {"toolResult": start}, [{"toolResult": content}]
        case {"image": {"source": source, **start}}:
            return {"image": start}, [{"image": {"source": source}}]
        case {"reasoningContent": {"reasoningText": reasoning}}:
            return {}, [
                {"reasoningContent": {key: reasoning[key]}} for key in ("text", "signature") if key in reasoning
            ]
        case {"citationsContent": cited}:
            citations = [{"citation": citation} for citation in cited.get("citations") or ()]
            return {}, [*(cited.get("content") or ()), *citations]
    return {}, [block]


def group_fragments(events: Iterable[Json]) -> list[list[Fragment]]:
    """Return the fragments of each field in `events`."""
    collector = FragmentCollector()
    for event_index, event in enumerate(events):
        if event.get("type") == "contentBlockDelta":
            collector.add_delta(event_index, event.get("contentBlockIndex"), event.get("delta"), ("text", "input"))
    return collector.groups
