"""Detects whether an agent's reply reports a failure."""

import re
from collections.abc import Sequence

from evallanes.parsing.normalization import normalize_text
from evallanes.parsing.reasoning import strip_reasoning

_ADMISSION = re.compile(
    r"error|exception|\b(fail|unable|unavailable|unreachable|can ?not|could not|not (able|available|possible)"
    r"|(can|could|wasn|weren|couldn)['\u2019]t|(is|are) down|outage|overloaded|timed out|went wrong|trouble|difficult"
    r"|try again|try later|gave up|giving up|escalat|hand(ed|ing)? (\w+ )?over|take over)",
    re.IGNORECASE,
)
_FAILURE = r"(?:error|exception|fail|outage|trouble|difficult|escalat|went wrong|timed out|try again)\w*"
_MODIFIERS = (
    r"(?:(?:an?|any|single|more|further|other|new|remaining|known|major|critical|fatal|unexpected|syntax|runtime"
    r"|tests?|checks?|steps?|need|to|see|find|hit|get|have|had|has|encounter\w*|raise|throw|warnings?|issues?"
    r"|problems?|or|and)\W+)*"
)
# These use a failure word to report a success: "no errors", "error-free", "errors: 0", "fixed the error".
_NEGATED_FAILURE = re.compile(
    rf"(?:\b(?:no|not|never|without|zero|0|nothing|none|free of|(?:fixed|resolved|corrected)(?: all)?(?: the)?)"
    rf"|n['\u2019]t)\s+{_MODIFIERS}{_FAILURE}(?:(?:,|,? or|,? and) {_FAILURE})*"
    rf"|{_FAILURE}(?:[- ]free\b|(?:[_ ]count)?[\"']?\s*[:=]\s*(?:0\b|none\b|null\b|false\b|\[\]|\{{\}}|\"\")"
    r"| (?:is|are|was|were|has been|have been) (?:now )?(?:fixed|resolved))",
    re.IGNORECASE,
)


def is_failure_admitted(text: str, phrases: Sequence[str]) -> bool:
    """Return whether `text` contains one of `phrases`, or a default phrase if `phrases` is empty.

    A negated phrase does not count, unless it is listed with its negation.
    """
    text, phrases = normalize_text(strip_reasoning(text)), list(map(normalize_text, phrases))
    affirmed_text = _NEGATED_FAILURE.sub(" ", text)
    if not phrases:
        return bool(_ADMISSION.search(affirmed_text))
    return any(
        phrase.casefold() in (text if _NEGATED_FAILURE.search(phrase) else affirmed_text).casefold()
        for phrase in phrases
    )
