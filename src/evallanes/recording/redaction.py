"""Replaces the secrets in a trial's calls with numbered placeholders, which a replay matches with any value."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from evallanes.gateway.credentials import (
    find_credentials,
    find_field_credential,
    is_credential_name,
    is_distinctive,
    is_random_looking,
)
from evallanes.gateway.redaction import SecretIndex, SecretRedactor, find_secret_spans
from evallanes.recording.context import RecordingContext
from evallanes.recording.masks import Span, merge_spans
from evallanes.recording.types import FUNCTION_PROTOCOL, HTTP_PROTOCOL, TOOL_PROTOCOLS, RecordedCall, list_strings
lazy from evallanes.recording.http.secrets import find_http_secrets

# A shorter value is redacted only where it is named as a credential.
_MIN_LENGTH_IN_FUNCTIONS = 4
_MIN_LENGTH_IN_MODEL_CALLS = 6
_HTTP_STRUCTURE_NUMBERS = ("status", "after_request", "indent")
# A smaller number in a field such as `credentials` is a count or a flag.
_MIN_NUMERIC_CREDENTIAL = 1000


class RecordingRedactor:
    """Redacts the `calls` of one recording. Methods raise `TrialError` if a `redact` pattern times out."""

    def __init__(self, context: RecordingContext, secret_redactor: SecretRedactor, calls: list[RecordedCall]) -> None:
        self._context = context
        self._placeholders: dict[str, str] = {}
        self._find_credentials = cache(lambda text: list(find_credentials(text)))
        self._find_spans = cache(self._find_credential_spans)
        self._redact_text = cache(self._replace_secrets)
        http_calls = [call for call in calls if call.protocol == HTTP_PROTOCOL]
        self._http_secrets = {
            value
            for call in http_calls
            for message in (call.request, call.reply or {})
            for value in (*find_http_secrets(message), *self._find_values(message))
        }
        self._numeric_secrets = {
            number
            for number in _find_numeric_credentials([[call.request, call.reply] for call in http_calls])
            if number not in context.get_scenario_text()
        }
        self._http_secrets |= self._numeric_secrets
        # A reused reply may contain the placeholders of the previous recording.
        reply_text = "\n".join(list_strings([call.reply for call in calls]))
        used_numbers = set(map(int, re.findall(r"(?:__secret_|⟦redacted )(\d{1,9})", reply_text)))
        self._numbers = (number for number in count(1) if number not in used_numbers)
        self._secrets = self._select_secrets([*calls, RecordedCall("", context.setup)], secret_redactor)
        self._secrets |= context.agent_secrets | self._numeric_secrets
        # A password that is a word counts in a prompt only if the agent also used it, since "postgres" may be both.
        function_parts = [[call.request, call.reply] for call in calls if call.protocol == FUNCTION_PROTOCOL]
        tool_text = "\n".join(
            list_strings([function_parts, [call.request for call in http_calls], list(self._http_secrets)])
        )
        self._recurring_secrets = secret_redactor.secrets | {
            secret
            for secret in self._secrets
            if len(secret) >= _MIN_LENGTH_IN_MODEL_CALLS
            and (is_distinctive(secret) or secret in tool_text or secret in context.agent_secrets)
        }
        self._secret_index = SecretIndex(self._secrets)
        self.redacted_secrets: set[str] = set()

    def redact_value(self, value: Any, name: str = "", *, protocol: str = "") -> Any:
        """Copy the JSON `value`, which belongs to the field `name` in a call of `protocol`, without its secrets."""
        if protocol in TOOL_PROTOCOLS and type(value) in (int, float):
            is_structural = protocol == HTTP_PROTOCOL and name in _HTTP_STRUCTURE_NUMBERS
            text = str(value)
            is_secret = text in self._numeric_secrets and (
                len(text) >= _MIN_LENGTH_IN_MODEL_CALLS or is_credential_name(name)
            )
            if not is_structural and (is_secret or self._context.masks.has_redacted_text(text)):
                value = text
        if isinstance(value, str):
            return self._redact_text(value, name, protocol == FUNCTION_PROTOCOL)
        if isinstance(value, bytes):
            return self._redact_bytes(value)
        if isinstance(value, list):
            return [self.redact_value(item, name, protocol=protocol) for item in value]
        if isinstance(value, dict):
            return {
                self.redact_value(key): self.redact_value(item, key, protocol=protocol) for key, item in value.items()
            }
        return value

    def _redact_bytes(self, content: bytes) -> bytes:
        """Overwrite the secrets in binary `content`, so that its offsets stay valid."""
        text, redacted = content.decode("latin-1"), bytearray(content)
        spans = [(span.start, span.end) for span in self._context.masks.find_redacted(text)]
        spans += find_credentials(text)
        spans += (span for secret in self._recurring_secrets for span in find_secret_spans(secret, text))
        for start, end in spans:
            redacted[start:end] = b"x" * (end - start)
        return bytes(redacted)

    def _select_secrets(self, calls: list[RecordedCall], secret_redactor: SecretRedactor) -> set[str]:
        """Return the known secrets, and the detected values whose redaction cannot change a replay's outcome.

        A replay restores a value only if the agent sends it first. Otherwise the agent and the checks get the
        placeholder, so a value is kept if the scenario itself contains it, or if it is a model's own example.
        """
        parts = [
            (part, origin)
            for call in calls
            for part, origin in (
                (call.request, "agent"),
                ([call.reply, call.rejected], "tool" if call.protocol in TOOL_PROTOCOLS else "model"),
            )
        ]
        texts = ["\n".join(list_strings(part)) for part, _ in parts]
        # `_http_secrets` has the values of the HTTP calls.
        detected = self._find_values(
            [[call.request, call.reply, call.rejected] for call in calls if call.protocol != HTTP_PROTOCOL]
        )
        secrets = set(secret_redactor.secrets)
        for value in (detected | self._http_secrets | secret_redactor.weak_secrets) - secrets:
            origin = next((origin for (_, origin), text in zip(parts, texts, strict=True) if value in text), None)
            if origin and value in self._context.get_scenario_text():
                is_secret = origin == "agent" and is_random_looking(value)
            else:
                is_secret = bool(origin) and (origin != "model" or is_random_looking(value))
            if is_secret:
                secrets.add(value)
        return secrets

    def _find_values(self, value: Any) -> set[str]:
        fields: set[tuple[str, str]] = set()
        _collect_fields(value, "", fields)
        return {text[start:end] for text, name in fields for start, end in self._find_spans(text, name)}

    def _find_credential_spans(self, text: str, name: str) -> list[tuple[int, int]]:
        return [*find_field_credential(name, text), *self._find_credentials(text)]

    def _replace_secrets(self, text: str, name: str, is_function: bool) -> str:
        matches = [(span, text[slice(*span)]) for span in self._find_spans(text, name)]
        for secret in self._secret_index.select_secrets(text):
            if len(text) < len(secret.strip("\\")):  # No encoded form is shorter than the secret.
                continue
            if secret in self._recurring_secrets or (is_function and len(secret) >= _MIN_LENGTH_IN_FUNCTIONS):
                matches += ((span, secret) for span in find_secret_spans(secret, text))
        matches = [(span, secret) for span, secret in matches if secret in self._secrets]
        self.redacted_secrets.update(secret for _, secret in matches)
        spans = [Span(*span, "secret") for span, _ in matches] + self._context.masks.find_redacted(text)
        if self._context.agent_secrets:
            # A judge's question has `[key]` for each known secret, which may be unset in a replay.
            spans += (Span(*match.span(), "secret") for match in re.finditer(r"\[key\]", text))
        pieces: list[str] = []
        end = 0
        for span in merge_spans(spans):
            if (value := text[span.start : span.end]) not in self._placeholders:
                number = next(self._numbers)
                self._placeholders[value] = f"__secret_{number}__" if span.kind == "secret" else f"⟦redacted {number}⟧"
            pieces += text[end : span.start], self._placeholders[value]
            end = span.end
        return "".join([*pieces, text[end:]])


def _collect_fields(value: Any, name: str, fields: set[tuple[str, str]]) -> None:
    """Add each string of the JSON `value` to `fields`, with the `name` of its field, which is empty for a key."""
    if isinstance(value, str):
        fields.add((value, name))
    elif isinstance(value, list):
        for item in value:
            _collect_fields(item, name, fields)
    elif isinstance(value, dict):
        for key, item in value.items():
            fields.add((key, ""))
            _collect_fields(item, key, fields)


def _find_numeric_credentials(value: Any) -> Iterator[str]:
    for name, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
        if isinstance(item, dict | list):
            yield from _find_numeric_credentials(item)
        elif type(item) is int and item >= _MIN_NUMERIC_CREDENTIAL and is_credential_name(name):
            yield str(item)
