"""Parses numbers as models and datasets write them: plain text, Markdown, LaTeX and Unicode."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from evallanes.parsing.normalization import normalize_text

_MAX_LENGTH = 1000
_MAX_EXPONENT = 1000
_CONTEXT_LENGTH = 80
_CURRENCY = "[$¢£¥\u20a0-\u20bf]"
_CURRENCY_CODES = "USD|EUR|GBP|INR|JPY|CNY|RMB|CHF|CAD|AUD|Rs"
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_SCALE_WORDS = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "bn": 9, "trillion": 12}
_SCALE_SUFFIXES = {"k": 3, "m": 6, "b": 9, "t": 12, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_SCALES = _SCALE_WORDS | _SCALE_SUFFIXES
_SCALE = re.compile("|".join(_SCALES), re.IGNORECASE | re.ASCII)
_WRAPPER = r"\\(?:boxed|fbox|mbox|text[a-z]{0,6}|math[a-z]{2,6}|boldsymbol|bm|underline|num)\s?"


def _expand_fraction(match: re.Match[str]) -> str:
    numerator, denominator = re.split("[/\u2044]", unicodedata.normalize("NFKC", match[0]))
    return rf"\frac{{{numerator}}}{{{denominator}}}"


_REWRITES: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Unicode
        (f"[¼-¾⅐-⅞]|(?<![{_SUPERSCRIPTS}])[{_SUPERSCRIPTS}]++[/\u2044][₀-₉]+", _expand_fraction),
        (f"[⁺⁻]?[{_SUPERSCRIPTS}]+", lambda m: f"^{{{normalize_text(unicodedata.normalize('NFKC', m[0]))}}}"),
        ("[\uff0d-\uff19]|(?<=[\uff10-\uff19])\uff0c(?=[\uff10-\uff19]{3})", lambda m: chr(ord(m[0]) - 0xFEE0)),
        ("[\u2044\u2215]", "/"),
        (r"<sup>([-+]?\d+)</sup>", r"^{\1}"),
        # LaTeX
        (r"\\!|\\(?:left|right|displaystyle)(?![a-z])|\\(?=[$%])", ""),
        (r"\{([,.])\}|(?<=\d)(,)\\,", r"\1\2"),
        (r"\\[,;: ]|\\[()\[\]]|(?<=\d)~(?=\d{3}(?!\d))", " "),
        (r"\^\{?\\circ\}?", "°"),
        (r"\\(?:times|cdot)(?![a-z])|[·⋅]", "\u00d7"),
        (r"\\[dtc]frac|\\nicefrac|\\sfrac", r"\\frac"),
        (r"\\frac ?(\d|\{[^{}]*\}) ?(\d|\{[^{}]*\})", lambda m: rf"\frac{{{m[1].strip('{}')}}}{{{m[2].strip('{}')}}}"),
        (r"\\over(?![a-z])", "/"),
        (_WRAPPER + r"\{([^{}]*)\}", r"\1"),
        (_WRAPPER + r"\{", "{"),
        (r"(\\[a-z]+)(?=\d)", r"\1 "),
        # Markdown emphasis, but not an operator between digits or a subscript.
        (r"(?<=\d)\*\*(?=-?\d)", "^"),
        (r"(?<=[\d)])(?: \* |\*)(?=-?[$\d])", "\u00d7"),
        (r"[*`]+|(?<![^\W_])_+|(?<!_)_++(?![\w{])", ""),
        # Words
        (r"(?<=\d) and a half\b", " 1/2"),
        (r"(?i)\b(?:negative|minus) (?=\D?\d)", "-"),
        (rf"\b(?:{_CURRENCY_CODES})\.? ?(?=-?\d)|\b[A-Z]{{1,2}}\$", "$"),
    )
]

_UNSIGNED = r"""(?:
      [1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?                       # 1,234.5
    | [1-9]\d?(?:,\d\d){1,8},\d{3}(?!\d)(?:\.\d+)?                  # 12,34,567.5
    | [1-9]\d{0,2}(?:[ '_]\d{3})+(?![\d/])(?:[.,]\d+)?              # 1 234.5 and 1'234,5
    | [1-9]\d{0,2}(?:(?:\.\d{3}){1,8},\d+|(?:\.\d{3}){2,8}(?!\d))   # 1.234,5 and 1.234.567
    | (?<!\d,)\d++,\d++(?![.,]\d)                                   # 3,5 but not the list 1,2,3
    | \d++(?:\.\d+)?
    | (?<![\w.)])\.\d+
)"""
_EXPONENT = r"(?:\^[ ]?(?:[-+]?\d++(?!\.\d)|\{[ ]?[-+]?\d+[ ]?\}|\([-+]?\d+\)))"
_TOKEN = re.compile(
    rf"""
    # Digits in a name or a unit, as in CO2, x_1 and m/s^2, are not a number.
    (?<=[A-Za-z])(?<!\dx)(?:\)?{_EXPONENT}|_\{{\d+\}}|_?\d++(?:[.,]\d+)*)
  | (?P<number>
        # A hyphen after a word, digit or bracket is a dash or a subtraction.
        (?P<sign>(?<![A-Za-z\d)\]}}%°-])-|(?:(?<=[={{])|(?<==[ ]))-[ ])?
        (?P<currency>{_CURRENCY}(?P<inner_sign>(?<![\d%].)-)?[ ]?)?
        (?:
            (?:(?P<whole>\d++)[ ]?\$?[ ]?)?
            \\frac\{{[ ]?(?P<numerator>-?{_UNSIGNED})[ ]?\}}\{{[ ]?(?P<denominator>-?{_UNSIGNED})[ ]?\}}
          | (?:(?P<plain_whole>\d++)[ ](?=\d+/\d))?
            (?P<base>{_UNSIGNED})
            (?:
                [eE](?P<exponent>[-+]?\d+)(?![A-Za-z])
              | [ ]?[x\u00d7][ ]?10(?P<power_of_ten>{_EXPONENT})
              | (?P<power>{_EXPONENT})
              | [ ]?/[ ]?(?P<divisor>-?{_UNSIGNED})
            )?
        )
        (?P<scale>
            (?:\$?[ -]{{0,2}}(?ai:{"|".join(_SCALE_WORDS)})s?\b){{1,3}}
          | (?(currency)[kKmMbBT]|[kKMB])\b
          | [千万萬亿億]{{1,2}}
        )?
    )""",
    re.VERBOSE,
)
_FRAGMENT_BEFORE = re.compile(
    r"""(?:
        \d[.:] | \d-\d+- | [\w)}][ ]?/[ (]?                  # a version, time, date or quotient
      | \d,\d{3},                                            # malformed digit grouping
      | [\w)}%][ ]?(?:[\u00d7÷±]|\+/?-|\\pm|\\div)[ ]? | \d[ ]?x[ ]?
      | [\w)}%](?:\+|[ ]\+[ ]) | \d[ ]\+                     # a sum, but not the sign in "is +5"
      | [\^√∛][ ]?[{(]? | (?:sqrt|log|ln|sin|cos|tan|exp)\( | \\(?:sqrt|log|ln|sin|cos|tan)[ ]
      | (?:\\(?:frac|sqrt|binom|overline|bar|dot)(?:\[\d\])?|\})\{[^{}]*
    )\Z""",
    re.VERBOSE,
)
_FRAGMENT_AFTER = re.compile(r"\)?\^(?!\{?(?:st|nd|rd|th))|[ ]?(?:[π√]|\\pi\b|\\sqrt|pi\b|/[ ]?(?:π|\\pi|pi\b))")
_DATE_OR_CODE = re.compile(r"\d-0\d")
_DIGIT_SEPARATORS = re.compile(r"[ '_]")
_COMMA_GROUPING = re.compile(r"-?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?")
_EXPECTED_PADDING = re.compile(rf"(?:[\s{{}}+%.]|{_CURRENCY})*")


@dataclass(frozen=True, slots=True)
class ParsedNumber:
    """A number found in text."""

    text: str
    value: Fraction | None
    """None if the digits are only part of something else, such as `10:30` or `\\sqrt{2}`."""


def find_last_number(text: str) -> ParsedNumber | None:
    """Return the last number in `text`, or None if there is none."""
    text = _normalize_markup(text)
    parts: list[re.Match[str]] = []
    for match in _TOKEN.finditer(text):
        if match["number"]:
            if not (parts and _is_continuation(parts[-1], match)):
                parts.clear()
            parts.append(match)
    if not parts:
        return None
    start, end = parts[0].start(), parts[-1].end()
    if (
        _FRAGMENT_BEFORE.search(text[max(0, start - _CONTEXT_LENGTH) : start])
        or _FRAGMENT_AFTER.match(text, end)
        or (start > 1 and _DATE_OR_CODE.match(text, start - 2))
    ):
        return ParsedNumber(text[start:end], None)
    return ParsedNumber(text[start:end], _evaluate_parts(parts))


def parse_number(text: str) -> Fraction | None:
    """Return the value if `text` is one number with at most a currency or percent sign; otherwise None."""
    text = _normalize_markup(text)
    match = _TOKEN.search(text)
    if match and match["number"] and _EXPECTED_PADDING.fullmatch(text[: match.start()] + text[match.end() :]):
        return _evaluate_parts([match])
    return None


def _normalize_markup(text: str) -> str:
    """Reduce markup to the few notations that `_TOKEN` knows."""
    # An em dash is punctuation, whereas normalization would make it a minus sign.
    text = normalize_text(text.replace("\u2014", " - "))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def _is_continuation(previous: re.Match[str], match: re.Match[str]) -> bool:
    """Whether both are parts of one number, as in `2 million 500 thousand`."""
    is_adjacent = previous.string[previous.end() : match.start()] in ("", " ") and match[0][0].isdigit()
    return is_adjacent and _get_scale_exponent(previous) > _get_scale_exponent(match)


def _evaluate_parts(parts: list[re.Match[str]]) -> Fraction | None:
    if any(len(part[0]) > _MAX_LENGTH for part in parts):
        return None
    try:
        total = sum((_evaluate_unscaled(part) * 10 ** _get_scale_exponent(part) for part in parts), Fraction())
    except ValueError, ZeroDivisionError:
        return None
    return -total if parts[0]["sign"] or parts[0]["inner_sign"] else total


def _get_scale_exponent(match: re.Match[str]) -> int:
    return sum(_SCALES[name.lower()] for name in _SCALE.findall(match["scale"] or ""))


def _evaluate_unscaled(match: re.Match[str]) -> Fraction:
    value = _parse_decimal(match["numerator"] or match["base"])
    if denominator := match["denominator"] or match["divisor"]:
        value /= _parse_decimal(denominator)
    elif exponent := match["exponent"] or match["power_of_ten"]:
        value *= Fraction(10) ** _parse_exponent(exponent)
    elif match["power"]:
        value **= _parse_exponent(match["power"])
    return value + int(match["whole"] or match["plain_whole"] or 0)


def _parse_exponent(text: str) -> int:
    if abs(exponent := int(text.strip("^{}() "))) > _MAX_EXPONENT:
        raise ValueError(f"exponent {exponent} exceeds {_MAX_EXPONENT}")
    return exponent


def _parse_decimal(text: str) -> Fraction:
    if _COMMA_GROUPING.fullmatch(text):
        return Fraction(text.replace(",", ""))
    if "," in text or text.count(".") > 1:
        text = text.replace(".", "").replace(",", ".")
    return Fraction(_DIGIT_SEPARATORS.sub("", text))
