"""Converts between an Anthropic message and its stream events."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from pydantic_core import to_json

from evallanes.gateway.protocols.body_fields import parse_arguments
from evallanes.gateway.protocols.fragments import Fragment, FragmentCollector
from evallanes.gateway.protocols.types import InBandError, Json, MissingReplyError

_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def assemble_message(events: Iterable[Json]) -> Json:
    """Return the message that `events` stream."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    deltas: defaultdict[int, list[Json]] = defaultdict(list)
    is_usage_final = False
    for event in events:
        match event.get("type"):
            case "error":
                raise InBandError(event.get("error"))
            case "message_start":
                message = {"stop_reason": None, **event["message"]}
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                deltas[event["index"]].append(event["delta"])
            case "content_block_stop" if event.get("incomplete"):
                # The block is not part of `content`, and a fallback block may reuse its index.
                blocks.pop(event["index"], None)
                deltas.pop(event["index"], None)
            case "message_delta":
                # The usage is cumulative, so it replaces the earlier counts.
                new_usage = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                usage = {**(message.get("usage") or {}), **new_usage}
                fields = {**event, **(event.get("delta") or {}), "type": None, "delta": None, "usage": usage}
                message.update((key, value) for key, value in fields.items() if value is not None)
                is_usage_final |= "output_tokens" in new_usage
            case "message_stop" if message:
                content = [_apply_deltas(blocks[index], deltas[index]) for index in {**blocks, **deltas}]
                return {**message, "content": content, "usage": message["usage"] if is_usage_final else None}
    raise MissingReplyError("the stream ended early")


def group_fragments(events: Iterable[Json]) -> list[list[Fragment]]:
    """Return the fragments of each field in `events`."""
    collector = FragmentCollector()
    # After a fallback, a new block reuses the index of the abandoned one.
    block_counts: Counter[str] = Counter()
    for event_index, event in enumerate(events):
        index = str(event.get("index"))
        match event.get("type"):
            case "content_block_start":
                block_counts[index] += 1
                collector.add_delta(event_index, (index, block_counts[index]), event["content_block"], ())
            case "content_block_delta":
                delta = event["delta"]
                text_field = _DELTA_FIELDS.get(delta.get("type"))  # The collector skips `signature`.
                collector.add_delta(event_index, (index, block_counts[index]), delta, [text_field])
            case _:
                collector.add_event(event_index, event)
    return collector.groups


def _apply_deltas(initial_block: Json, deltas: list[Json]) -> Json:
    block, citations = dict(initial_block), []
    fragments: defaultdict[str, list[str]] = defaultdict(list)
    for delta in deltas:
        match delta.get("type"):
            case "citations_delta":
                citations.append(delta["citation"])
            case "signature_delta" | "compaction_delta":
                block.update((key, value) for key, value in delta.items() if key != "type")
            case delta_type if delta_type in _DELTA_FIELDS:
                fragments[_DELTA_FIELDS[delta_type]].append(delta[_DELTA_FIELDS[delta_type]])
    if citations:
        block["citations"] = [*(block.get("citations") or ()), *citations]
    for field, texts in fragments.items():
        text = "".join(texts)
        if field != "partial_json":
            block[field] = (block.get(field) or "") + text
        elif text:
            arguments = parse_arguments(text)
            block["input"] = text if arguments is None else arguments
    return block


def iter_block_events(index: int, block: Json) -> Iterator[Json]:
    """Yield the events that stream the content `block` at `index`."""
    initial_block = dict(block)
    streamed_fields = {field: block[field] for field in _DELTA_FIELDS.values() if isinstance(block.get(field), str)}
    initial_block.update(dict.fromkeys(streamed_fields, ""))
    if "input" in block:
        initial_block["input"] = {}
        streamed_fields["partial_json"] = (
            block["input"] if isinstance(block["input"], str) else to_json(block["input"]).decode()
        )
    citations = block.get("citations") if block["type"] == "text" else None
    if citations:
        initial_block["citations"] = []
    yield {"type": "content_block_start", "index": index, "content_block": initial_block}
    for citation in citations or ():
        yield {
            "type": "content_block_delta",
            "index": index,
            "delta": {"type": "citations_delta", "citation": citation},
        }
    for type_name, field in _DELTA_FIELDS.items():
        if field in streamed_fields:
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": type_name, field: streamed_fields[field]},
            }
    yield {"type": "content_block_stop", "index": index}
