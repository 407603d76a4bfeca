"""Builds and analyzes the events of an OpenAI Responses stream."""

from collections.abc import Iterable, Iterator

from evallanes.gateway.protocols.fragments import Fragment, FragmentCollector
from evallanes.gateway.protocols.types import Json

PART_FIELDS = {"output_text": "text", "text": "text", "refusal": "refusal"}
# For each item type whose text is streamed: the field, and the prefix of its events.
_STREAMED_CALLS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
_TEXT_EVENT_TYPES = tuple(
    f"response.{name}.delta"
    for name in (
        *("output_text", "refusal", "reasoning", "reasoning_text", "reasoning_summary_text", "audio.transcript"),
        *("function_call_arguments", "custom_tool_call_input", "mcp_call_arguments", "code_interpreter_call_code"),
    )
)
_INDEX_KEYS = ("output_index", "content_index", "summary_index")


def get_message_parts(message: Json) -> list[Json]:
    """Return the content parts of `message`, whose content may be a string."""
    content = message.get("content") or []
    return [{"type": "output_text", "text": content}] if isinstance(content, str) else content


def group_event_fragments(events: Iterable[Json]) -> list[list[Fragment]]:
    """Return the fragments of each field in `events`."""
    collector = FragmentCollector()
    for event_index, event in enumerate(events):
        collector.add_event(event_index, event, _INDEX_KEYS, is_text=event.get("type") in _TEXT_EVENT_TYPES)
    return collector.groups


def iter_item_events(index: int, item: Json) -> Iterator[Json]:
    """Yield the events that stream the output `item` at `index`."""
    indexes = {"output_index": index, "item_id": item.get("id")}
    added = {"type": "response.output_item.added", "output_index": index}
    if item["type"] == "message":
        yield {**added, "item": {**item, "status": "in_progress", "content": []}}
        for part_index, part in enumerate(get_message_parts(item)):
            yield from _iter_part_events({**indexes, "content_index": part_index}, part)
    elif item["type"] in _STREAMED_CALLS:
        field, prefix = _STREAMED_CALLS[item["type"]]
        yield {**added, "item": {**item, "status": "in_progress", field: ""}}
        yield {"type": f"{prefix}.delta", **indexes, "delta": item.get(field, "")}
        yield {"type": f"{prefix}.done", **indexes, "name": item["name"], field: item.get(field, "")}
    else:
        yield {**added, "item": item}
        for part_index, part in enumerate(item.get("summary") or ()):
            yield from _iter_summary_events({**indexes, "summary_index": part_index}, part)
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _iter_part_events(indexes: Json, part: Json) -> Iterator[Json]:
    field = PART_FIELDS.get(part["type"])
    yield {"type": "response.content_part.added", **indexes, "part": {**part, field: ""} if field else part}
    if field:
        yield {"type": f"response.{part['type']}.delta", **indexes, "delta": part.get(field, ""), "logprobs": []}
        yield {"type": f"response.{part['type']}.done", **indexes, field: part.get(field, ""), "logprobs": []}
    yield {"type": "response.content_part.done", **indexes, "part": part}


def _iter_summary_events(indexes: Json, part: Json) -> Iterator[Json]:
    yield {"type": "response.reasoning_summary_part.added", **indexes, "part": {**part, "text": ""}}
    yield {"type": "response.reasoning_summary_text.delta", **indexes, "delta": part.get("text", "")}
    yield {"type": "response.reasoning_summary_text.done", **indexes, "text": part.get("text", "")}
    yield {"type": "response.reasoning_summary_part.done", **indexes, "part": part}
