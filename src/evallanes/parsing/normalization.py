"""The Unicode normalization that every text check shares. NFKC is not used, because it equates `10²` with `102`."""

import re
import unicodedata
from collections.abc import Callable
from typing import Literal

_REPLACEMENTS = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u2032", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033", '"'),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    **dict.fromkeys(("\u00a0", "\u1680", *map(chr, range(0x2000, 0x200B)), "\u202f", "\u205f", "\u3000"), " "),
    # Zero-width characters, the soft hyphen, directional marks and emoji presentation selectors.
    **dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad\u200e\u200f\u061c\ufe0e\ufe0f", ""),
    **dict.fromkeys(map(chr, (*range(0x202A, 0x202F), *range(0x2061, 0x2065), *range(0x2066, 0x206A))), ""),
}
_VARIANT = re.compile(f"[{''.join(_REPLACEMENTS)}]")
_VARIANT_RANGE = re.compile(rf"[^\[\\]-{_VARIANT.pattern}|{_VARIANT.pattern}-[^\]]")
_PATTERN_TOKEN = re.compile(r"\\[xuUN]|\\?(.)", re.DOTALL)


def normalize_text(text: str) -> str:
    """Apply NFC, replace typographic quotes, dashes and spaces with ASCII, and remove zero-width characters."""
    return text if text.isascii() else _compose(_VARIANT.sub(lambda variant: _REPLACEMENTS[variant[0]], text))


def normalize_pair(
    expected: str, actual: str, *, exact: bool = False, ignore_case: bool | Literal["lower"] = False
) -> tuple[str, str]:
    """Return `expected` and `actual` in the form in which they are compared. `exact` skips normalization."""
    if ignore_case == "lower":
        expected, actual = expected.lower(), actual.lower()
    elif ignore_case:
        expected, actual = expected.casefold(), actual.casefold()
    if exact or _has_only_variants(expected):
        return expected, actual
    return normalize_text(expected), normalize_text(actual)


def normalize_pattern(pattern: str, *, exact: bool = False) -> tuple[str, Callable[[str], str]]:
    """Return the normalized `pattern`, and the function to apply to the searched text. `exact` changes neither."""
    if exact:
        return pattern, str
    if _has_code_point_syntax(pattern):
        return _compose(pattern), _compose
    if pattern.isascii():
        return pattern, normalize_text
    return _compose(_PATTERN_TOKEN.sub(_normalize_token, pattern)), normalize_text


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _has_only_variants(text: str) -> bool:
    """A check for a lone em dash or zero-width space is about that character, so it must not match the ASCII form."""
    return not text.isascii() and not _VARIANT.sub("", text).strip()


def _has_code_point_syntax(pattern: str) -> bool:
    """Whether the pattern has a code point escape, a zero-width character or a range of variants."""
    tokens = (token[1] for token in _PATTERN_TOKEN.finditer(pattern))
    has_code_point = any(token is None or _REPLACEMENTS.get(token) == "" for token in tokens)
    return has_code_point or _has_only_variants(pattern) or bool(_VARIANT_RANGE.search(pattern))


def _normalize_token(token: re.Match[str]) -> str:
    replacement = _REPLACEMENTS.get(token[1])
    return re.escape(replacement) if replacement else token[0]
