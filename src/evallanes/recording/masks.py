"""Finds the spans of a text that a recording redacts, or that may differ in a replay."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from evallanes.gateway.credentials import KEY_FORMATS, SECRET_PLACEHOLDER
from evallanes.gateway.types import TrialError
from evallanes.parsing.patterns import MAX_MATCH_SECONDS, compile_pattern
from evallanes.recording import agent_patterns
from evallanes.results.causes import Cause
lazy from evallanes.recording.volatile import VOLATILE

REDACTED_PLACEHOLDER = r"⟦redacted \d+⟧"
# A loopback address whose port the operating system assigned, in a URL or in a client's error message.
_EPHEMERAL_ADDRESS = r"(?:localhost|127\.0\.0\.1)(?::|', (?:port=)?)[3-6]\d{4}\b"


@dataclass(slots=True)
class Span:
    """The range of a text from `start` up to, but excluding, `end`."""

    start: int
    end: int
    kind: str
    """`secret`, `hidden`, `ignored`, `fact`, `address`, or a kind of volatile value."""


class Masks:
    """A candidate's `ignore` and `redact` patterns and secrets. Methods raise `TrialError` if a pattern times out."""

    def __init__(self, ignore: Sequence[str], redact: Sequence[str], secrets: Iterable[str], *, is_exact: bool) -> None:
        """`is_exact` is for an agent that adds nothing to a request; it disables the built-in volatile patterns."""
        self._ignore, self._redact, self.secrets = ignore, redact, list(secrets)
        self._timeout_error: TrialError | None = None
        self.is_exact = is_exact
        self.redaction_digest = hashlib.sha256(repr(sorted(redact)).encode()).hexdigest()[:8] if redact else None

    @property
    def has_ignore_patterns(self) -> bool:
        """Whether the candidate has `ignore` patterns."""
        return bool(self._ignore)

    def copy_with_ignored(self, patterns: Sequence[str]) -> Masks:
        """Return a copy that also ignores `patterns`."""
        return Masks([*self._ignore, *patterns], self._redact, self.secrets, is_exact=self.is_exact)

    def has_redacted_text(self, text: str) -> bool:
        """Return whether a `redact` pattern matches in `text`."""
        return any(self._find_matches(self._redact, text, "hidden"))

    def find_redacted(self, text: str) -> list[Span]:
        """Return the spans of `text` that `redact` patterns match."""
        return list(self._find_matches(self._redact, text, "hidden"))

    def find_spans(self, text: str) -> list[Span]:
        """Return the spans of `text` that may differ in a replay, in order."""
        # Earlier releases wrote a key as a `PLACEHOLDER`, as `[key]` or verbatim, so those match each other.
        secrets = [re.escape(secret) for secret in (*self.secrets, "[key]") if secret in text]
        spans = [
            *self._find_matches([SECRET_PLACEHOLDER], text, "secret"),
            *self._find_matches([REDACTED_PLACEHOLDER, KEY_FORMATS, *secrets, *self._redact], text, "hidden"),
            *self._find_matches(self._ignore, text, "ignored"),
        ]
        if not self.is_exact:
            spans += [
                *self._find_matches(agent_patterns.FACT_PATTERNS, text, "fact"),
                *self._find_matches(agent_patterns.HANDLE_PATTERNS, text, "ignored"),
                *self._find_matches([_EPHEMERAL_ADDRESS], text, "address"),
            ]
            explicit_spans = merge_spans(spans)
            spans += [
                Span(*match.span(), match.lastgroup or "")
                for match in VOLATILE.finditer(text)
                if not any(span.start < match.end() and match.start() < span.end for span in explicit_spans)
            ]
        return merge_spans(spans)

    def _find_matches(self, patterns: Sequence[str], text: str, kind: str) -> Iterator[Span]:
        if self._timeout_error:
            raise self._timeout_error
        for pattern in patterns:
            try:
                matches = list(compile_pattern(pattern).finditer(text, timeout=MAX_MATCH_SECONDS))
            except TimeoutError:
                detail = f"a pattern under `recording` took over {MAX_MATCH_SECONDS} s; remove its nested quantifiers"
                self._timeout_error = TrialError(Cause.BAD_RECORDING, detail)
                raise self._timeout_error from None
            yield from (Span(*match.span(), kind) for match in matches if match[0])


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Sort `spans` and merge those that overlap. A merged span has the kind of its first part."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = replace(merged[-1], end=max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged
