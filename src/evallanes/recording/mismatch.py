"""Explains why a request does not match its recording."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from evallanes.common.sequences import count_common_prefix
from evallanes.gateway.protocols.registry import find_protocol
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.redaction import SecretRedactor
from evallanes.recording.matching import Difference, RequestMatcher, ValuePairs
from evallanes.recording.types import FUNCTION_PROTOCOL, RecordedCall, is_system_message
from evallanes.recording.volatile import WEEKDAY
from evallanes.results.trial import RecordingMismatch
lazy from evallanes.recording.http.matching import format_request, normalize_request
lazy from evallanes.recording.http.secrets import find_http_secrets

_Section = tuple[Literal["model", "system prompt", "tool list", "message", "settings"], int | None]
_MAX_COMPARED_CALLS = 20
_MAX_SUGGESTED_PATTERNS = 3
_CONTEXT_BEFORE, _CONTEXT_AFTER = 30, 50
_WORD = re.compile(r"\d{4}-\d\d-\d\d|\d+\.\d+|\d\d?:\d\d(?::\d\d)?|[0-9A-Za-z]+")
_KNOWN_FORMATS = (r"\d{4}-\d\d-\d\d", r"\d+\.\d{3,}", r"\d\d?:\d\d(?::\d\d)?", rf"\b{WEEKDAY}\b")
_ALPHABETS = ("0-9", "0-9a-f", "0-9A-F", "0-9a-z", "0-9A-Z", "0-9A-Za-z")
_MIN_RANDOM_LENGTH = 4


def diagnose_mismatch(
    matcher: RequestMatcher, pending_calls: Sequence[RecordedCall], protocol: str, sent: Json, request_number: int
) -> tuple[RecordingMismatch, str, list[str]]:
    """Compare the request `sent` with the nearest of `pending_calls`.

    Return the section that changed, a private detail, and the `ignore` patterns that would make the request match.
    """
    candidates = [
        (_find_mismatches(matcher, call, protocol, sent, request_number), call)
        for call in pending_calls[:_MAX_COMPARED_CALLS]
    ]
    mismatches, nearest_call = min(candidates, key=lambda candidate: len(candidate[0]))
    mismatch, difference = mismatches[0]
    return mismatch, _format_excerpts(difference), _suggest_patterns(matcher, nearest_call.request, sent)


def diagnose_http_mismatch(
    matcher: RequestMatcher, pending_calls: Sequence[RecordedCall], sent: Json
) -> tuple[str, list[str]]:
    """Return a private detail without credentials for the HTTP request `sent`, and the `ignore` patterns to suggest."""
    normalized = normalize_request(sent)
    sent_text = format_request(normalized)
    redactor = SecretRedactor([*matcher.masks.secrets, *matcher.secrets, *find_http_secrets(sent)])

    def redact(text: str) -> str:
        return redactor.redact_json(text.encode()).decode()

    summary = redact(f"{sent['method']} {sent['url']}")
    recorded_requests = [normalize_request(call.request) for call in pending_calls]
    origin = normalized["url"].split("/", 3)[:3]
    texts = [format_request(request) for request in recorded_requests if request["url"].split("/", 3)[:3] == origin]
    if not texts:
        return f"{summary} was not recorded", []
    nearest = max(texts, key=lambda text: count_common_prefix(text, sent_text))
    difference = matcher.find_difference(nearest, sent_text, ValuePairs()) or Difference(nearest, sent_text)
    excerpts = _format_excerpts(Difference(redact(difference.recorded), redact(difference.sent)))
    return f"{summary}: {excerpts}", _suggest_patterns(matcher, nearest, sent_text)


def _find_mismatches(
    matcher: RequestMatcher, call: RecordedCall, protocol: str, sent: Json, request_number: int
) -> list[tuple[RecordingMismatch, Difference]]:
    if protocol == FUNCTION_PROTOCOL:
        difference = matcher.find_difference(
            _format_function_call(call.request), _format_function_call(sent), ValuePairs()
        )
        # A call to the same function is the nearer one.
        weight = 1 + (call.request.get("name") != sent["name"])
        return [
            (RecordingMismatch(request_number, "function call"), difference or Difference(call.request, sent))
        ] * weight
    old, new, pairs = _split_sections(call.protocol, call.request), _split_sections(protocol, sent), ValuePairs()
    mismatches = [
        (RecordingMismatch(request_number, *part), difference)
        for part in (new if len(new) >= len(old) else old)
        if (difference := matcher.find_difference(old.get(part), new.get(part), pairs))
    ]
    return mismatches or [(RecordingMismatch(request_number, "settings"), Difference(call.protocol, protocol))]


def _split_sections(protocol_name: str, request: Json) -> dict[_Section, Any]:
    """The sections are in reporting order. Messages are numbered from 1, after the system prompt."""
    settings = dict(request)
    model = settings.pop("model", None)
    if (protocol := find_protocol(protocol_name)) is None:
        return {("model", None): model, ("settings", None): settings}
    history = settings.pop(protocol.history_field, [])
    history = history if isinstance(history, list) else [history]
    start = next((index for index, item in enumerate(history) if not is_system_message(item)), len(history))
    system = [settings.pop(name) for name in protocol.system_fields if name in settings]
    tools = [settings.pop(name) for name in protocol.tool_fields if name in settings]
    return {
        ("model", None): model,
        ("system prompt", None): [*system, *history[:start]],
        ("tool list", None): tools or [None],
        **{("message", index): item for index, item in enumerate(history[start:], 1)},
        ("settings", None): settings,
    }


def _format_function_call(call: Json) -> str:
    return f"{call.get('name')}({call.get('arguments')})"


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_excerpts(difference: Difference) -> str:
    old, new = _to_text(difference.recorded), _to_text(difference.sent)
    index = count_common_prefix(old, new)
    start, end = max(0, index - _CONTEXT_BEFORE), index + _CONTEXT_AFTER

    def format_excerpt(text: str) -> str:
        prefix = "…" if start else ""
        suffix = "…" if len(text) > end else ""
        return f"«{prefix}{text[start:end]}{suffix}»"

    return f"recorded {format_excerpt(old)}, sent {format_excerpt(new)}"


def _suggest_patterns(matcher: RequestMatcher, recorded: Any, sent: Any) -> list[str]:
    """The patterns contain only character classes and lengths, so that they may be shown in a CI log."""
    patterns: list[str] = []
    while difference := matcher.copy_with_ignored(patterns).find_difference(recorded, sent, ValuePairs()):
        old, new = difference.recorded, difference.sent
        if not (isinstance(old, str) and isinstance(new, str)) or len(patterns) == _MAX_SUGGESTED_PATTERNS:
            return []
        word_pairs = zip(_WORD.findall(old), _WORD.findall(new), strict=False)
        pattern = next((_infer_pattern(*word_pair) for word_pair in word_pairs if word_pair[0] != word_pair[1]), None)
        if pattern is None or pattern in patterns:
            return []
        patterns.append(pattern)
    return patterns


def _infer_pattern(*words: str) -> str | None:
    """Return a pattern that matches both `words`, if they look generated rather than edited by a person."""
    if known_format := next(
        (pattern for pattern in _KNOWN_FORMATS if all(re.fullmatch(pattern, word) for word in words)), None
    ):
        return known_format
    shortest, longest = sorted(map(len, words))
    are_numbers = all(map(str.isdigit, words))
    is_edited = count_common_prefix(*words) >= longest - 1 or any(word.endswith("00") for word in words if are_numbers)
    looks_random = all(re.search(r"\d|[a-z][A-Z]", word) for word in words) or all(map(_is_hex, words))
    if shortest < _MIN_RANDOM_LENGTH or is_edited or not looks_random or (shortest != longest and not are_numbers):
        return None
    length = f"{shortest},{longest}" if shortest != longest else str(longest)
    for alphabet in _ALPHABETS:
        if all(re.fullmatch(f"[{alphabet}]+", word) for word in words):
            return f"(?<![0-9A-Za-z])[{alphabet}]{{{length}}}(?![0-9A-Za-z])"
    return None


def _is_hex(word: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{6,}", word))
