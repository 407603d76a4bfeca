"""Finds the recorded HTTP call that answers a request."""

import json
import re
from typing import Any
from urllib.parse import urlsplit

from evallanes.gateway.credentials import SECRET_PLACEHOLDER, is_credential_name, is_distinctive, is_random_looking
from evallanes.gateway.protocols.types import Json
from evallanes.recording.http.bodies import iter_fields, list_json_rpc_messages
from evallanes.recording.http.headers import is_compared_header
from evallanes.recording.matching import RequestMatcher
from evallanes.recording.types import RecordedCall, list_strings

_LOOPBACK_ORIGIN = re.compile(r"(?<=://)(?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?(?=/|$)")
_GENERATED_NAME = re.compile(r"(?i)idempoten|nonce$|^code_(?:challenge|verifier)$")
_RANDOM_IF_GENERATED_NAME = re.compile(r"(?i)(?:request|trace|span|correlation)[-_]?id$|^(?:state|sig|sign|signature)$")
_MIN_EPOCH = 10**9


class HttpMatcher:
    """Matches one trial's HTTP requests. `matcher` decides which values may differ, and learns those that did."""

    def __init__(self, matcher: RequestMatcher) -> None:
        self._matcher = matcher
        self._normalized: dict[int, Json] = {}
        """By the `id` of a recorded call."""
        self._current_addresses: dict[str, str] = {}

    def find_call(self, calls: list[RecordedCall], sent: Json) -> RecordedCall | None:
        """Return the earliest of `calls` that matches `sent`, preferring the same server and the same tokens."""
        normalized, address = normalize_request(sent), urlsplit(sent["url"]).netloc
        placeholders = _find_placeholders(sent)

        def get_rank(call: RecordedCall) -> tuple[int, int]:
            recorded_address = urlsplit(call.request["url"]).netloc
            current_address = self._current_addresses.get(recorded_address)
            address_rank = (2 * (current_address != address)) if current_address else int(recorded_address != address)
            return address_rank, len(placeholders and placeholders - _find_placeholders(call.request))

        calls = [call for call in calls if call.request["method"] == sent["method"]]
        matches = [call for call in calls if self._normalize_call(call) == normalized]
        call = min(matches, key=get_rank, default=None) or next(
            (call for call in sorted(calls, key=get_rank) if self._is_match(self._normalize_call(call), normalized)),
            None,
        )
        if call:
            self._collect_substitutions(call.request, sent)
            recorded_address = urlsplit(call.request["url"]).netloc
            if _LOOPBACK_ORIGIN.search(call.request["url"]):
                self._current_addresses[recorded_address] = address
                self._matcher.add_changed_value(recorded_address, address)
        return call

    def _normalize_call(self, call: RecordedCall) -> Json:
        if id(call) not in self._normalized:
            self._normalized[id(call)] = normalize_request(call.request)
        return self._normalized[id(call)]

    def _is_match(self, recorded: Json, sent: Json) -> bool:
        # An `ignore` pattern may include the name before a value, or match a number, so the texts are compared too.
        return self._matcher.match_request(recorded, sent) or (
            self._matcher.masks.has_ignore_patterns
            and self._matcher.match_request(format_request(recorded), format_request(sent))
        )

    def _collect_substitutions(self, old: Any, new: Any) -> None:
        """Pair the values that were not compared, since the response may repeat them."""
        if old == new:
            return
        if isinstance(old, dict) and isinstance(new, dict):
            for key in old.keys() & new.keys():
                self._collect_substitutions(old[key], new[key])
        elif isinstance(old, list) and isinstance(new, list):
            for pair in zip(old, new, strict=False):
                self._collect_substitutions(*pair)
        elif isinstance(old, str) and isinstance(new, str) and not self._matcher.match_request(old, new):
            has_placeholder = re.search(SECRET_PLACEHOLDER, old)
            if is_distinctive(old) and is_distinctive(new) and not has_placeholder:
                self._matcher.add_changed_value(old, new)


def normalize_request(request: Json) -> Json:
    """Return the parts of the recorded `request` that must match."""
    headers = {name: value for name, value in request.get("headers", {}).items() if is_compared_header(name)}
    url = _LOOPBACK_ORIGIN.sub("localhost", request["url"], count=1)
    normalized: Json = _normalize_value({"query": {}, **request, "url": url, "headers": headers})
    for message in list_json_rpc_messages(normalized):
        if "method" in message:  # Ids depend on the order of concurrent calls.
            message.pop("id", None)
            if isinstance(parameters := message.get("params"), dict):
                parameters.pop("_meta", None)
                if message["method"] == "notifications/cancelled":
                    parameters.pop("requestId", None)
    return normalized


def format_request(request: Json) -> str:
    """Return the recorded `request` as text, with a URL-style query and form."""

    def format_fields(fields: Json) -> str:
        return "&".join(f"{name}={value}" for name, value in iter_fields(dict(sorted(fields.items()))))

    query = format_fields(request.get("query", {}))
    lines = [f"{request['method']} {request['url']}{query and '?'}{query}"]
    lines += (f"{name}: {value}" for name, value in iter_fields(request.get("headers", {})))
    lines += [format_fields(request["form"])] if "form" in request else []
    lines += (request[key] for key in ("text", "digest") if key in request)
    lines += (
        json.dumps(request[key], ensure_ascii=False, sort_keys=True) for key in ("json", "parts") if key in request
    )
    return "\n".join(lines)


def _normalize_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _normalize_value(item) for name, item in value.items() if _is_compared_field(name, item)}
    if isinstance(value, list):
        return list(map(_normalize_value, value))
    # Only text is searched for volatile values, and this may be the current time.
    return f"number {value}" if isinstance(value, int | float) and value >= _MIN_EPOCH else value


def _is_compared_field(name: str, value: Any) -> bool:
    if isinstance(value, dict | list | bool):
        return True
    if is_credential_name(name) or _GENERATED_NAME.search(name):
        return False
    text = str(value)
    is_random = is_random_looking(re.sub(r"[-_+/]", "", text)) or re.fullmatch(SECRET_PLACEHOLDER, text)
    return not (is_random and _RANDOM_IF_GENERATED_NAME.search(name))


def _find_placeholders(request: Json) -> set[str]:
    return set(re.findall(SECRET_PLACEHOLDER, "\n".join(list_strings(request))))
