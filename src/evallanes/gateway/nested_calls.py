"""Extracts the calls inside a wrapper tool: one that runs JavaScript, or one that takes a list of calls."""

from typing import Any

from evallanes.gateway.protocols.body_fields import parse_arguments
from evallanes.results.events import ANY_TOOL, Event
lazy from evallanes.gateway.code_mode import find_tool_calls

# The argument that contains the program, in Codex, Pi and OpenCode.
_CODE_TOOLS = {"exec": "input", "codemode": "code", "execute": "code"}
# The argument that contains the list, then each item's keys for the tool's name and for its arguments.
_BATCH_TOOLS = {
    "multi_tool_use.parallel": ("tool_uses", "recipient_name", "parameters"),
    "parallel": ("tool_uses", "recipient_name", "parameters"),
    "batch": ("tool_calls", "tool", "parameters"),
    "batch_tool": ("invocations", "name", "arguments"),
}
_NAMESPACE = "functions."


def find_nested_calls(call: Event) -> list[Event]:
    """Return the calls that `call` wraps, each with its `parent_id`. Most calls wrap none."""
    name, arguments = call.name.removeprefix(_NAMESPACE), call.arguments or {}
    nested_calls = []
    source = arguments.get(_CODE_TOOLS.get(name, ""))
    # A user's own tool may share one of these names, and run another language.
    if name in _CODE_TOOLS and isinstance(source, str) and ("tools" in source or name == "exec"):
        nested_calls = find_tool_calls(source)
    elif name in _BATCH_TOOLS:
        list_key, name_key, arguments_key = _BATCH_TOOLS[name]
        if items := arguments.get(list_key):
            items = items if isinstance(items, list) else [items]
            nested_calls = [_read_batch_item(item, name_key, arguments_key) for item in items]
    for index, nested_call in enumerate(nested_calls, 1):
        nested_call.call_id, nested_call.parent_id = f"{call.call_id}/{index}", call.call_id or call.name
    return nested_calls


def _read_batch_item(item: Any, name_key: str, arguments_key: str) -> Event:
    if not (isinstance(item, dict) and isinstance(name := item.get(name_key), str)):
        return Event("tool_call", name=ANY_TOOL, arguments={}, certainty="possible")
    return Event(
        "tool_call", name=name.removeprefix(_NAMESPACE), arguments=parse_arguments(item.get(arguments_key) or {})
    )
