"""Reads `codex exec --json`."""

import re
from typing import Any

from evallanes.agents.streams.base import StreamReader
from evallanes.agents.streams.errors import StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields
from evallanes.agents.streams.turn import ReportedUsage

_TOOL_ITEMS = ("command_execution", "file_change", "mcp_tool_call", "web_search")
_ITEM_ID = re.compile(r"item_(\d{1,9})")


class CodexReader(StreamReader):
    """Reads Codex's items, not the model's calls: an item's type is the tool name, and its id the call id."""

    def __init__(self) -> None:
        super().__init__()
        self._has_turn_started = False
        self._last_item_number = -1
        self._started_items: set[str] = set()

    def _read_event(self, event: JsonFields) -> None:
        match kind := event.get_text("type"):
            case "thread.started":
                self._start_session(event.get_text("thread_id"))
            case "turn.started":
                self._require_running()
                require(not self._has_turn_started, StreamErrorKind.OUT_OF_SEQUENCE)
                self._has_turn_started = True
            case "item.started" | "item.updated" | "item.completed":
                self._read_item(event.get_object("item"), stage=kind.removeprefix("item."))
            case "error":
                self._require_running()
                self._turn.add_retry(event.get_text("message"))
            case "turn.completed":
                self._require_in_turn()
                self._turn.usage = _parse_usage(event.get_object("usage"))
                # A command may still be running: Codex does not wait for it, and its item never completes.
                self._turn.mark_completed()
            case "turn.failed":
                self._require_in_turn()
                self._turn.mark_failed(event.get_object("error").get_text("message"))
            case _:
                self._turn.add_generic_event(kind)

    def _require_in_turn(self) -> None:
        self._require_running()
        require(self._has_turn_started, StreamErrorKind.BEFORE_START)

    def _read_item(self, item: JsonFields, stage: str) -> None:
        kind, item_id = item.get_text("type"), item.get_text("id")
        if kind == "error":  # Warnings about the set-up come before the turn.
            self._require_running()
        else:
            self._require_in_turn()
        is_new = item_id not in self._started_items
        if kind in _TOOL_ITEMS:
            require(is_new or stage != "started", StreamErrorKind.OUT_OF_SEQUENCE)
            require(not is_new or stage == "started", StreamErrorKind.RESULT_BEFORE_CALL)
        if is_new:
            self._require_next_number(item_id)
            self._started_items.add(item_id)

        if stage == "started" and kind in _TOOL_ITEMS:
            self._turn.add_tool_call(item_id, *_parse_tool_call(item))
        elif stage == "completed":
            self._started_items.remove(item_id)
            self._read_completed_item(item, kind, item_id)

    def _require_next_number(self, item_id: str) -> None:
        """Require `item_id` to increase. The numbering is the only way to detect two swapped messages."""
        if match := _ITEM_ID.fullmatch(item_id):
            require(int(match[1]) > self._last_item_number, StreamErrorKind.OUT_OF_SEQUENCE)
            self._last_item_number = int(match[1])

    def _read_completed_item(self, item: JsonFields, kind: str, item_id: str) -> None:
        if kind in _TOOL_ITEMS:
            failed = item.get_optional("status", str) in ("failed", "declined") or bool(
                item.get_optional("exit_code", int)
            )
            self._turn.add_tool_result(item_id, _get_tool_output(item), failed=failed)
        elif kind == "agent_message":
            self._turn.add_message(item.get_text("text"))
        elif kind == "error":
            self._turn.add_warning(item.get_text("message"))
        elif kind != "reasoning":
            self._turn.add_generic_event(kind)


def _parse_tool_call(item: JsonFields) -> tuple[str, dict[str, Any] | None]:
    match kind := item.get_text("type"):
        case "command_execution":
            return kind, {"command": item.get_text("command")}
        case "file_change":
            return kind, {"changes": item.get_required("changes", list)}
        case "mcp_tool_call":
            return item.get_text("tool"), item.find_value("arguments", dict)
        case _:
            return kind, {"query": item.get_optional("query", str) or ""}


def _get_tool_output(item: JsonFields) -> str:
    if item.get_optional("result", dict):
        return item.get_object("result").get_content_text()
    return item.get_optional("aggregated_output", str) or item.find_value("error.message", str) or ""


def _parse_usage(usage: JsonFields) -> ReportedUsage:
    cached_tokens = usage.get_count("cached_input_tokens", optional=True)
    return ReportedUsage(
        usage.get_count("input_tokens"), cached_tokens, usage.get_count("output_tokens"), scope="session"
    )
