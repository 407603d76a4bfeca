"""Compiles user-supplied regular expressions with the `regex` package, because `re` has no timeout."""

import re
from functools import lru_cache

lazy import regex

MAX_MATCH_SECONDS = 1
MAX_EXPANDED_LENGTH = 100_000
TOO_LARGE_MESSAGE = f"exceeds the limit of {MAX_EXPANDED_LENGTH:,} characters when its repetitions are expanded"
TOO_LARGE_HINT = "Shorten it, or lower the counts in its braces."
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\]){0,1000}+\]|\{\s*(\d{1,20})[\s\d,]{0,30}\}|.", re.DOTALL)


class InvalidPatternError(Exception):
    """The pattern is not a valid regular expression."""


class PatternTooLargeError(Exception):
    """The pattern exceeds `MAX_EXPANDED_LENGTH` when its counted repetitions are expanded."""


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str, *, ignore_case: bool = False) -> regex.Pattern[str]:
    """Compile `pattern`, which callers must match with `timeout=MAX_MATCH_SECONDS`.

    Raises `InvalidPatternError` or `PatternTooLargeError`.
    """
    if len(pattern) > MAX_EXPANDED_LENGTH or _estimate_expanded_length(pattern) > MAX_EXPANDED_LENGTH:
        raise PatternTooLargeError
    try:
        return regex.compile(pattern, regex.IGNORECASE if ignore_case else 0)
    except regex.error, RecursionError, OverflowError, ValueError, LookupError:
        raise InvalidPatternError from None


def _estimate_expanded_length(pattern: str) -> int:
    """`regex` compiles one copy of a group per required repetition, so nested counts can exhaust memory."""
    group_lengths, last_length = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            group_lengths.append(0)
        elif token[0] == ")" and len(group_lengths) > 1:
            last_length = group_lengths.pop()
            group_lengths[-1] += last_length
        elif token[1]:
            group_lengths[-1] += last_length * max(int(token[1]) - 1, 0)
        else:
            last_length = 1
            group_lengths[-1] += 1
    return sum(group_lengths)
