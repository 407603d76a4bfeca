"""Event patterns and value matching, shared by the checks on events, tool calls and state."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from evallanes.checks.text import Exact, Phrase
from evallanes.common.errors import InvalidSettingError, suggest_name
from evallanes.common.text import to_text
from evallanes.config.base import DataMapping, Name, Settings, create_validation_error
from evallanes.config.steps import STEP_KINDS
from evallanes.config.suite import Scenario
from evallanes.parsing.cell_decoding import decode_for_comparison
from evallanes.parsing.normalization import normalize_pair
from evallanes.results.events import Event, EventKind

_EVENT_KINDS: tuple[str, ...] = get_args(EventKind)
_KINDS_NAMED_BY_TOOL = (
    "tool_call",
    "tool_result",
    "question",
    "review",
    "child_task",
    "permission_request",
    "reply",
    "approval",
    "rejection",
    "child_done",
)
_FIXED_NAMES: dict[str, Sequence[str]] = {
    "prompt": STEP_KINDS,
    "run_started": STEP_KINDS,
    "wake": STEP_KINDS,
    "run_ended": ("finished", "cancelled", "overran"),
    "answer": ("partial", "full"),
    "permission": ("once", "session", "deny"),
    "steer": ("active", "queued"),
    "restart": ("running", "idle"),
}
_NAMED_KINDS = frozenset(
    {*_KINDS_NAMED_BY_TOOL, *_FIXED_NAMES, "raised", "generic"}
    - {"prompt", "reply", "approval", "rejection", "child_done"}
)
_PATTERN_OPTIONS = ("name", "text", "with", "failed", "exact")
_MAX_LISTED_EVENTS = 200


def matches_value(expected: Any, actual: Any, *, exact: bool = False) -> bool:
    """Return whether `actual` matches `expected`. `exact` turns off Unicode normalization.

    A mapping may have additional keys. Scalars are also compared as text, because a CSV cell has no type.
    """
    expected = decode_for_comparison(expected, actual)
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            key in actual and matches_value(item, actual[key], exact=exact) for key, item in expected.items()
        )
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(expected) != len(actual):
            return False
        return all(matches_value(*pair, exact=exact) for pair in zip(expected, actual, strict=True))
    if expected is None or actual is None:
        return expected is actual
    expected_text, actual_text = normalize_pair(to_text(expected), to_text(actual), exact=exact)
    return expected_text == actual_text or (
        expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    )


def reject_misspelled_tool(name: str, scenario: Scenario, consequence: str = "") -> None:
    """Raise `InvalidSettingError` if `name` is nearly that of a tool of `scenario`. `consequence` ends the message.

    Any other unknown name is accepted, because an agent may have built-in tools.
    """
    declared_names = {tool.name.lower(): tool.name for tool in scenario.tools}
    close_matches = difflib.get_close_matches(name.lower(), declared_names, n=1, cutoff=0.82)
    if close_matches and name not in declared_names.values():
        message = f"the scenario has no tool '{name}'{consequence}"
        raise InvalidSettingError(
            message, f"Did you mean '{declared_names[close_matches[0]]}'? If not, declare it under 'tools'."
        )


# Stored digests include the `repr()` of checks (see `checks.reasoning`), so this class must keep its name.
class _Pattern(Settings):
    """The conditions that an event must meet."""

    event: Name = Field(description="A kind of event, or a name that one of the scenario's tools raises.")
    name: Name | None = None
    text: Phrase | None = Field(None, description="The event's text contains this.")
    arguments: DataMapping = Field({}, alias="with", description="The event's arguments or data contain these.")
    failed: bool | None = None
    exact: Exact = False

    def __str__(self) -> str:
        details = [self.text and repr(self.text), self.arguments and to_text(self.arguments)]
        details.append({True: "failed", False: "not failed", None: ""}[self.failed])
        return " ".join(str(part) for part in (self.event, self.name, *details) if part)

    @property
    def _identity(self) -> tuple[str, str | None]:
        return (self.event, self.name) if self.event in _EVENT_KINDS else ("raised", self.event)

    @property
    def is_about_output_text(self) -> bool:
        """Whether the pattern matches on text that the agent wrote."""
        return bool(self.text) and self.event in ("message", "reply")

    def find_match_end(self, event: Event, start: int = 0) -> int | None:
        """Return the offset at which `text` ends in `event`, searching from `start`, or None if there is no match."""
        kind, name = self._identity
        if event.certainty == "possible":  # Negative checks resolve these first, in `possible_calls`.
            return None
        if event.kind != kind or name not in (None, event.name) or self.failed not in (None, event.failed):
            return None
        if self.arguments and not matches_value(self.arguments, event.arguments, exact=self.exact):
            return None
        if not self.text:
            return 0
        marker, text = normalize_pair(self.text, event.text, exact=self.exact)
        index = text.find(marker, start)
        return None if index < 0 else index + len(marker)

    def filter_events(self, events: Iterable[Event]) -> list[Event]:
        """Return the `events` that match."""
        return [event for event in events if self.find_match_end(event) is not None]

    def is_superset_of(self, other: _Pattern) -> bool:
        """Return whether every event that matches `other` also matches this pattern."""
        (kind, name), (other_kind, other_name) = self._identity, other._identity
        return (
            kind == other_kind
            and name in (None, other_name)
            and self.failed in (None, other.failed)
            and (self.text or "") in (other.text or "")
            and matches_value(self.arguments, other.arguments, exact=self.exact)
            and (other.exact or not self.exact)
        )

    def reject_unknown_names(self, scenario: Scenario) -> None:
        """Raise `InvalidSettingError` for an event or name that cannot occur in `scenario`.

        A misspelled name matches nothing, which would pass every check that forbids or limits it.
        """
        known_names = [*scenario.raised_names, *_EVENT_KINDS]
        if self.event not in known_names:
            is_tool = any(tool.name == self.event for tool in scenario.tools)
            hint = f"Write {{tool_call: {self.event}}}." if is_tool else suggest_name(self.event, known_names)
            if not scenario.tools:
                hint += " For a tool of your own agent, write {tool_call: NAME}."
            raise InvalidSettingError("an event is not a known kind, and no tool raises it", hint, private=self.event)
        if self.failed is not None and self.event != "tool_result":
            raise InvalidSettingError(f"'{self.event}' has no 'failed'", "Remove it: only tool_result has it.")
        if self.text and self.event == "tool_call":
            raise InvalidSettingError("'tool_call' has no 'text'", "Match its arguments under 'with'.")
        if self.name is None or self.event == "generic":
            return
        if self.event in _KINDS_NAMED_BY_TOOL:
            reject_misspelled_tool(self.name, scenario)
            return
        custom_names = [name for name in scenario.raised_names if name not in _EVENT_KINDS]
        names = custom_names if self.event == "raised" else _FIXED_NAMES.get(self.event, ())
        if self.name not in names:
            raise InvalidSettingError(
                f"no '{self.event}' event has this name", suggest_name(self.name, names), private=self.name
            )


def _expand_short_form(value: Any) -> Any:
    """`question`, `{tool_call: NAME}` and `{message: TEXT}` are short for `{event: ..., ...}`."""
    if not isinstance(value, dict):
        return {"event": value}
    if "event" in value:
        return value
    events = [key for key in value if key not in _PATTERN_OPTIONS]
    if len(events) != 1:
        raise create_validation_error(
            "must name one event in each item", f"The other allowed keys are: {', '.join(_PATTERN_OPTIONS)}."
        )
    (event,) = events
    short_form = {} if value[event] is None else {"name" if event in _NAMED_KINDS else "text": value[event]}
    if duplicate_keys := short_form.keys() & value.keys():
        raise create_validation_error(f"sets an event's '{min(duplicate_keys)}' twice", "Keep one.")
    return {"event": event, **short_form, **{key: value[key] for key in _PATTERN_OPTIONS if key in value}}


Pattern = Annotated[_Pattern, BeforeValidator(_expand_short_form, str | dict[str, Any])]


def format_events(events: Sequence[Event]) -> str:
    """Format the kinds and names of `events` for the private transcript."""
    names = [f"{event.kind} {event.name}".strip() for event in events if event.kind != "generic"]
    return ", ".join(names[:_MAX_LISTED_EVENTS]) or "no such events"
