"""Translates ECMA-262 patterns, of JSON Schema and of JavaScript, for the `regex` package, which supports a timeout."""

import re
from functools import lru_cache

from evallanes.parsing.patterns import InvalidPatternError

_CLASS_MEMBERS = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": "0-9A-Z_a-z",
    r"\W": r"\x00-/:-@\[-\^`{-\U0010ffff",
    r"\s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
    r"\S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e"
    r"\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
    "[": r"\[",  # ECMA-262 has no POSIX classes.
}
_WORD = "[0-9A-Z_a-z]"
_ATOMS = {
    **{escape: f"[{members}]" for escape, members in _CLASS_MEMBERS.items() if escape != "["},
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
    ".": r"[^\n\r\u2028\u2029]",
    "$": r"\Z",
    "[]": "(?!)",
    "[^]": "(?s:.)",
}
_ESCAPE = (
    r"\\u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|\\u\{(?P<code_point>[0-9a-fA-F]{1,6})\}|\\c(?P<control>[A-Za-z])|\\k<(?P<group>\w+)>|\\."
)
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?P<members>(?:\\.|[^\]\\])*+)\]?|[.$]", re.DOTALL)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|\[", re.DOTALL)
_INLINE_FLAGS = re.compile(r"(?<!\\)\(\?([imsx]+)[:)]")
_FLAGLESS_ESCAPE = r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c[A-Za-z]|k<\w+>|[bBdDsSwWfnrtv]|(?P<letter>[A-Za-z])|.)"
_FLAGLESS_TOKEN = re.compile(
    rf"{_FLAGLESS_ESCAPE}|(?P<members>\[(?:\\.|[^\]\\])*+\])|\(\?(?:[=!]|<[=!]|<\w+>|[ims]*(?:-[ims]*)?:)"
    r"|(?P<invalid>\([?*])|(?:[*+?]|\{\d+(?:,\d*)?\})(?P<possessive>\+)?|(?P<literal>\{)",
    re.DOTALL | re.ASCII,
)
# A hyphen beside a class escape, as in `[\w-.]`, is not a range.
_FLAGLESS_CLASS_TOKEN = re.compile(
    rf"(?P<literal>(?<=\\[dDsSwW])-|-(?=\\[dDsSwW]))|{_FLAGLESS_ESCAPE}", re.DOTALL | re.ASCII
)
_ASTRAL_CHARACTER = re.compile("[\U00010000-\U0010ffff]")


@lru_cache(maxsize=1024)
def translate_pattern(pattern: str) -> str:
    """Translate `pattern`. Syntax that only `regex` defines, such as `(?P<name>...)`, is passed through."""
    flags = "".join(_INLINE_FLAGS.findall(pattern))
    atoms = _ATOMS | {atom: atom for flag, atom in (("m", "$"), ("s", ".")) if flag in flags}

    def translate_token(token: re.Match[str]) -> str:
        if token[0] in atoms:
            return atoms[token[0]]
        if token["members"] is None:
            return _translate_escape(token)
        return "[" + _CLASS_TOKEN.sub(_translate_member, token[0][1:])

    return _TOKEN.sub(translate_token, pattern)


@lru_cache(maxsize=1024)
def translate_flagless_pattern(pattern: str) -> str:
    """Translate the `pattern` of `new RegExp(pattern)`, to search the result of `split_code_units`.

    Raises `InvalidPatternError` for syntax that `regex` accepts and JavaScript does not.
    """
    return split_code_units(translate_pattern(_FLAGLESS_TOKEN.sub(_normalize_flagless_token, pattern)))


def split_code_units(text: str) -> str:
    """Replace each character above U+FFFF with its surrogate pair, as JavaScript stores it."""

    def split_character(match: re.Match[str]) -> str:
        high, low = divmod(ord(match[0]) - 0x10000, 0x400)
        return chr(0xD800 + high) + chr(0xDC00 + low)

    return text if text.isascii() else _ASTRAL_CHARACTER.sub(split_character, text)


def _normalize_flagless_token(token: re.Match[str]) -> str:
    groups = token.groupdict()
    if groups.get("invalid") or groups.get("possessive"):
        raise InvalidPatternError
    if groups.get("members"):
        return _FLAGLESS_CLASS_TOKEN.sub(_normalize_flagless_token, token[0])
    # Without the `u` flag, an escaped letter that has no meaning, as in `\A` or `\p`, is that letter.
    return f"\\{token[0]}" if token["literal"] else token["letter"] or token[0]


def _translate_member(token: re.Match[str]) -> str:
    members = _CLASS_MEMBERS.get(token[0])
    return members or _translate_escape(token)


def _translate_escape(token: re.Match[str]) -> str:
    if token["high"]:
        return bytes.fromhex(token["high"] + token["low"]).decode("utf-16-be")
    if token["code_point"]:
        return rf"\U{int(token['code_point'], 16):08x}"
    if token["control"]:
        return rf"\x{ord(token['control']) % 32:02x}"
    return f"(?P={token['group']})" if token["group"] else token[0]
