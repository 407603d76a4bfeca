"""Matches a request with a recorded one, allowing volatile values to differ.

The two are compared pairwise rather than masked separately, since only the pair shows whether a date follows the
clock, or is a constant that has been edited.
"""

import json
import math
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from evallanes.gateway.credentials import SECRET_PLACEHOLDER
from evallanes.recording.masks import REDACTED_PLACEHOLDER, Masks
from evallanes.recording.types import Clock, Recording, list_strings, map_strings
from evallanes.recording.volatile import VOLATILE, get_date_format, is_current, is_handwritten

# A shorter value would be found in a reply by chance.
_MIN_REPEATED_LENGTH = 4
# A secret, an authorization header, or a connection URL with a password.
_CREDENTIAL_FIELD = re.compile(rf"(?:\w+ )?{SECRET_PLACEHOLDER}|[\w+]+://[^\s/:@]*:{SECRET_PLACEHOLDER}@\S+")
_UNSET_VALUES = ("", "null", "None", "undefined")
Segment = tuple[str, str]
"""A span's kind and text. The kind is empty for text that must not differ."""


@dataclass(slots=True)
class Difference:
    """The first value that differs between a recorded request and a sent one."""

    recorded: Any
    sent: Any


@dataclass(slots=True)
class ValuePairs:
    """The recorded and current volatile values of one request."""

    changed: dict[str, str] = field(default_factory=dict)
    new_uuids: dict[str, set[str]] = field(default_factory=dict)
    """For each recorded UUID, those that were sent in its place."""
    old_uuids: dict[str, set[str]] = field(default_factory=dict)
    """The inverse of `new_uuids`."""

    def add_uuid_pair(self, old: str, new: str) -> bool:
        """Pair the UUIDs `old` and `new`, and return whether the pairing is still one-to-one."""
        self.new_uuids.setdefault(old, set()).add(new)
        self.old_uuids.setdefault(new, set()).add(old)
        return len(self.new_uuids[old]) == len(self.old_uuids[new]) == 1


def find_volatile_values(texts: Iterable[str]) -> set[str]:
    """Return the UUIDs, timestamps and dates in `texts`."""
    return {match[0] for text in texts for match in VOLATILE.finditer(text)}


class ServedValues:
    """The volatile values in replayed replies. They are searched for on demand, since few requests need them."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._unread_replies: list[tuple[Any, set[str]]] = []

    def add_reply(self, reply: Any, excluded_values: set[str]) -> None:
        """Add the values in `reply` other than `excluded_values`."""
        self._unread_replies.append((reply, excluded_values))

    def has_value(self, value: str) -> bool:
        """Return whether a reply contained `value`."""
        while self._unread_replies:
            reply, excluded_values = self._unread_replies.pop()
            self._values |= find_volatile_values(list_strings(reply)) - excluded_values
        return value in self._values


class RequestMatcher:
    """Matches one trial's requests with its recording, and tracks the values that changed."""

    def __init__(
        self,
        masks: Masks,
        recording: Recording,
        clock: Clock,
        scenario_literals: set[str],
        project_text: Container[str] = (),
    ) -> None:
        """`scenario_literals` are the UUIDs and dates in the scenario and the agent's files, which are constant."""
        self.masks = masks
        self._recording = recording
        self._clock = clock
        self._scenario_literals = scenario_literals
        self._project_text = project_text
        self._served_values = ServedValues()
        self._current_values: dict[str, str] = {}
        self._find_spans = cache(masks.find_spans)
        self._get_segments = cache(self._split_segments)

    @property
    def secrets(self) -> set[str]:
        """The values that the agent has sent in place of the recording's secrets."""
        return {new for old, new in self._current_values.items() if re.fullmatch(SECRET_PLACEHOLDER, old)}

    def copy_with_ignored(self, patterns: list[str]) -> RequestMatcher:
        """Return a copy that also ignores `patterns`."""
        matcher_copy = RequestMatcher(
            self.masks.copy_with_ignored(patterns),
            self._recording,
            self._clock,
            self._scenario_literals,
            self._project_text,
        )
        matcher_copy._served_values, matcher_copy._current_values = self._served_values, dict(self._current_values)
        return matcher_copy

    def match_request(self, recorded: Any, sent: Any) -> bool:
        """Return whether `sent` matches `recorded`. If so, remember the values that changed."""
        pairs = ValuePairs()
        if self.find_difference(recorded, sent, pairs):
            return False
        self._current_values |= pairs.changed
        return True

    def add_changed_value(self, old: str, new: str) -> None:
        """Treat `new` as the current form of the recorded value `old`, in later requests and replies."""
        if old != new:
            self._current_values[old] = new

    def update_reply(self, reply: Any) -> Any:
        """Return `reply` with the current values wherever it repeats recorded ones."""
        if self._current_values:
            text = "\n".join(list_strings(reply))
            if any(old in text for old in self._current_values):
                reply = map_strings(reply, self._substitute_current_values)
        self.record_served_values(reply)
        return reply

    def record_served_values(self, reply: Any) -> None:
        """Remember the volatile values in `reply`. They are constant in replays, so they must match exactly."""
        if not self.masks.is_exact:
            self._served_values.add_reply(reply, set(self._current_values.values()))

    def find_difference(self, old: Any, new: Any, pairs: ValuePairs) -> Difference | None:
        """Return the first disallowed difference between `old` and `new`, adding allowed changes to `pairs`."""
        are_nan = isinstance(old, float) and isinstance(new, float) and math.isnan(old) and math.isnan(new)
        if are_nan or (old == new and not (pairs.new_uuids and isinstance(old, str))):
            return None
        if new in (None, "") and _is_credential_field(old):
            return None
        if isinstance(old, str) and isinstance(new, str):
            difference = self._find_text_difference(old, new, pairs)
            # The history repeats replayed replies, where a value may occur without the context that its pattern needs.
            if difference and (updated := self._substitute_current_values(old)) != old:
                difference = difference if self._find_text_difference(updated, new, pairs) else None
            return None if difference and self._is_json_match(old, new, pairs) else difference
        if isinstance(old, dict) and isinstance(new, dict) and old.keys() != new.keys():
            # An agent may omit a credential that is unset.
            old = {key: value for key, value in old.items() if key in new or not _is_credential_field(value)}
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            value_pairs = list(zip(old, new, strict=True))
        elif isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
            value_pairs = [(old[key], new[key]) for key in old]
        elif isinstance(old, dict) and isinstance(new, dict) and len(old) == len(new):
            value_pairs = [*zip(old, new, strict=True), *zip(old.values(), new.values(), strict=True)]
        else:
            return Difference(old, new)
        return next(filter(None, (self.find_difference(*value_pair, pairs) for value_pair in value_pairs)), None)

    def _is_json_match(self, old: str, new: str, pairs: ValuePairs) -> bool:
        """Compare JSON texts with secrets by structure, where a credential may be null or absent."""
        if not (old.startswith(("{", "[")) and re.search(SECRET_PLACEHOLDER, old)):
            return False
        try:
            return not self.find_difference(json.loads(old), json.loads(new), pairs)
        except ValueError:
            return False

    def _split_like(self, recorded: list[Segment], text: str) -> list[Segment]:
        """Split `text` where `recorded` has a secret, since an unset or dummy value has no recognizable form."""
        spans = {span.start: span for span in self._find_spans(text)}
        segments: list[Segment] = []
        start = 0
        for index, (kind, old) in enumerate(recorded):
            span = spans.get(start)
            if not kind:
                end = start + len(old) if text.startswith(old, start) else -1
            elif kind == "secret":
                following, is_last = recorded[index + 1][1], index == len(recorded) - 2
                value_end = span.end if span else start
                end = len(text) - len(following) if is_last else text.find(following, value_end)
                # Whatever else is there, such as an added sentence or parameter, is a change.
                if end < value_end or (end > value_end and not _is_single_value(text[start:end], old)):
                    end = -1
            else:
                kind, end = (span.kind, span.end) if span else (kind, -1)
            if end < 0:
                return [*segments, ("", text[start:])]
            segments.append((kind, text[start:end]))
            start = end
        return segments if start == len(text) else [*segments[:-1], ("", segments[-1][1] + text[start:])]

    def _find_text_difference(self, old: str, new: str, pairs: ValuePairs) -> Difference | None:
        """The returned texts are equal up to the first disallowed change, because allowed changes are applied."""
        old_segments = self._get_segments(old)
        if any(kind == "secret" for kind, _ in old_segments):
            old_segments = _include_quotes(old_segments)
            new_segments = self._split_like(old_segments, new)
        else:
            new_segments = self._get_segments(new)
        for index, (old_segment, new_segment) in enumerate(zip(old_segments, new_segments, strict=False)):
            if not self._match_segment(old_segment, new_segment, pairs):
                rest = "".join(text for _, text in old_segments[index:])
                return Difference("".join(text for _, text in new_segments[:index]) + rest, new)
        return None if len(old_segments) == len(new_segments) else Difference(old, new)

    def _split_segments(self, text: str) -> list[Segment]:
        segments: list[Segment] = []
        end = 0
        for span in self._find_spans(text):
            segments += ("", text[end : span.start]), (span.kind, text[span.start : span.end])
            end = span.end
        return [*segments, ("", text[end:])]

    def _match_segment(self, old_segment: Segment, new_segment: Segment, pairs: ValuePairs) -> bool:
        (kind, old), (new_kind, new) = old_segment, new_segment
        if kind == new_kind == "uuid" and not pairs.add_uuid_pair(old, new):
            return False
        if old == new:
            return True
        if kind == new_kind == "secret":
            if (value := new.strip("\\\"'")) not in _UNSET_VALUES:
                pairs.changed[old.strip("\\\"'")] = value
            return True
        if not kind or kind != new_kind or not self._is_change_allowed(kind, old, new):
            return False
        if kind != "fact" and old not in self._scenario_literals:
            pairs.changed[old] = new
            if kind == "ignored" and len(old_words := _split_words(old)) == len(new_words := _split_words(new)):
                pairs.changed |= {
                    word: new_word for word, new_word in zip(old_words, new_words, strict=True) if word != new_word
                }
        return True

    def _is_change_allowed(self, kind: str, old: str, new: str) -> bool:
        if kind in ("ignored", "fact", "address"):
            return True
        if kind == "hidden":
            return not re.fullmatch(REDACTED_PLACEHOLDER, new)
        recorded_clock = self._recording.clock
        follows_clock = bool(
            kind != "uuid"
            and recorded_clock
            and is_current(kind, old, recorded_clock)
            and is_current(kind, new, self._clock)
        )
        if kind == "date":
            was_edited = new in self._scenario_literals and old in self._recording.given_dates
            return follows_clock and get_date_format(old) == get_date_format(new) and not was_edited
        if old in self._scenario_literals or new in self._scenario_literals:
            return False
        is_generated = kind == "uuid" or (kind == "timestamp" and not is_handwritten(old) and not is_handwritten(new))
        return follows_clock or (
            is_generated and not any(map(self._served_values.has_value, (old, new))) and new not in self._project_text
        )

    def _substitute_current_values(self, text: str) -> str:
        old_values = [old for old in self._current_values if len(old) >= _MIN_REPEATED_LENGTH and old in text]
        if not old_values:
            return text
        alternatives = "|".join(map(re.escape, sorted(old_values, key=len, reverse=True)))
        pattern = rf"(?:(?<![0-9A-Za-z])|(?<=\\[nt])|(?=\W))(?:{alternatives})(?:(?![0-9A-Za-z])|(?<=\W))"
        return re.sub(pattern, lambda match: self._current_values[match[0]], text)


def _is_credential_field(value: Any) -> bool:
    return isinstance(value, str) and bool(_CREDENTIAL_FIELD.fullmatch(value))


def _is_single_value(value: str, recorded: str) -> bool:
    if recorded.startswith("_"):
        return not re.search(r"""[\s"'&]""", value)
    return value in _UNSET_VALUES or bool(re.fullmatch(r"""(\\*["'])[^"'\n]*\1""", value))


def _include_quotes(segments: list[Segment]) -> list[Segment]:
    """Move the quotes around each secret into its segment, so that it can match `null` or `None`."""
    segments = list(segments)
    for index in range(1, len(segments), 2):
        (_, before), (kind, text), (_, after) = segments[index - 1 : index + 2]
        if kind == "secret" and (quote := re.match(r"""\\*["']""", after)) and before.endswith(quote[0]):
            quote_length = len(quote[0])
            segments[index - 1 : index + 2] = (
                ("", before[:-quote_length]),
                (kind, quote[0] + text + quote[0]),
                ("", after[quote_length:]),
            )
    return segments


def _split_words(text: str) -> list[str]:
    return re.findall(r"[\w-]+", text)
