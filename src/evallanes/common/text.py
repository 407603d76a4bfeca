"""Text formatting and escaping, and string and float subclasses that record how a value was written."""

import json
import re
from collections.abc import Sequence
from typing import Self

# Control characters, what XML 1.0 forbids, and the marks that break or reorder a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)")
DECIMAL_COMMA = re.compile(r"\s*[-+\N{MINUS SIGN}]?[$€£]?(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+\s*[%€]?\s*")
_DECIMALS_OR_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2},\d{3}\D*")


class LiteralFloat(float):
    """A float that prints as its source literal, so that `1.10` does not become `1.1`."""

    __slots__ = ("literal",)
    literal: str

    def __new__(cls, literal: str) -> Self:
        number = super().__new__(cls, literal)
        number.literal = literal
        return number

    def __str__(self) -> str:
        return self.literal

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.literal,)


class Cell(str):
    """A string from a dataset row. The field that receives it determines whether it is decoded."""

    __slots__ = ()


class SemicolonCell(Cell):
    """A number containing a comma, from a semicolon-separated table, where a comma is usually a decimal separator."""

    __slots__ = ()

    @property
    def is_ambiguous(self) -> bool:
        """Whether the comma could be either a decimal or a thousands separator, as in `1,234`."""
        return bool(_DECIMALS_OR_THOUSANDS.fullmatch(self))

    def normalize_decimal_separator(self) -> str:
        """Return the text with a decimal point instead of the comma, and without thousands separators."""
        return re.sub(r"[.\s]", "", self).replace(",", ".") if DECIMAL_COMMA.fullmatch(self) else str(self)


def to_text(value: object) -> str:
    """Format `value` as a data file would contain it: `true` instead of `True`, JSON for collections, "" for None."""
    if isinstance(value, str):
        return str(value)  # Serializers reject subclasses such as `Cell`.
    if value is None:
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def escape_control_characters(text: str) -> str:
    """Escape `text` as a single line that no terminal, XML parser or CI runner interprets as a command."""
    if not text.isprintable():
        text = _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(r"\1\2\\", text) if "::" in text or "##[" in text else text


def format_truncated_list(names: Sequence[str], max_count: int, total: int | None = None) -> str:
    """Join the first `max_count` of `names`, as in "a, b and 3 more". Pass `total` if `names` is already truncated."""
    omitted_count = (len(names) if total is None else total) - max_count
    text = ", ".join(names[:max_count])
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def replace_lone_surrogates(text: str) -> str:
    """Replace each lone surrogate in `text` with "?". Python and JSON allow them, but UTF-8 cannot encode them."""
    return text.encode(errors="replace").decode()


def pluralize(count: int, noun: str, plural: str | None = None) -> str:
    """Return `noun` if `count` is 1, otherwise `plural`, which defaults to `noun` + "s"."""
    return noun if count == 1 else plural or f"{noun}s"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` followed by `noun` or its plural, such as "1 trial" or "2,000 trials"."""
    return f"{count:,} {pluralize(count, noun, plural)}"
