"""Formats a workbook cell as text by its number format, except where that would round or hide part of the value."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from openpyxl.styles.numbers import FORMAT_DATE_XLSX14, FORMAT_DATE_XLSX22
from openpyxl.utils.escape import unescape

_EXCEL_PRECISION = 15
_NON_PRINTING_CODES = re.compile(r"\[[^\]]*\]|[_*].")
_DIGIT_PATTERN = re.compile(r"0[0 -]*0")
_DATE_TOKEN = re.compile(r'"[^"]*"|\\.|am/pm|y+|m+|d+|h+|s+', re.IGNORECASE)
_MINUTES = re.compile(r"(?<=h[:.])mm?|mm?(?=[:.]s)", re.IGNORECASE)
_LOCALE_DEPENDENT_FORMATS = (FORMAT_DATE_XLSX14, FORMAT_DATE_XLSX22)


def format_cell_value(cell: Any) -> str:
    """Return the display text of the openpyxl `cell`."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n") if "_x" in value or "\r" in value else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    pattern = _NON_PRINTING_CODES.sub("", cell.number_format or "").partition(";")[0]
    return _format_datetime(value, pattern) if isinstance(value, date | time) else _format_number(value, pattern)


def _format_number(value: float, pattern: str) -> str:
    """Apply the zero padding, decimals and percent sign of `pattern`, but no currency or thousands separators."""
    pattern = re.sub(r'"[^"]*[^\s"-][^"]*"|\\[^\s-]|["\\]', "", pattern).strip()
    number = Decimal(f"{value:.{_EXCEL_PRECISION}g}" if isinstance(value, float) else value)
    number = (number * 100 if "%" in pattern else number).normalize()
    integer_digits, _, decimals = f"{abs(number):f}".partition(".")
    integer_pattern, _, decimal_pattern = ("" if "E" in pattern.upper() else pattern).partition(".")
    integer_digits, decimals = (
        integer_digits.zfill(integer_pattern.count("0")),
        decimals.ljust(decimal_pattern.count("0"), "0"),
    )
    if _DIGIT_PATTERN.fullmatch(integer_pattern) and len(integer_digits) == integer_pattern.count("0"):
        digits = iter(integer_digits)
        integer_digits = re.sub("0", lambda _: next(digits), integer_pattern)
    sign = "-" if number < 0 else ""
    fraction = f".{decimals}" if decimals else ""
    percent_sign = "%" if "%" in pattern else ""
    return f"{sign}{integer_digits}{fraction}{percent_sign}"


def _format_datetime(value: date | time, pattern: str) -> str:
    timestamp = value if isinstance(value, datetime) else _to_datetime(value)
    has_time = timestamp.time() != time()
    lowercase_pattern = pattern.lower()
    hides_time = (has_time and "h" not in lowercase_pattern and "s" not in lowercase_pattern) or (
        timestamp.second and "s" not in lowercase_pattern
    )
    if isinstance(value, date) and (pattern in _LOCALE_DEPENDENT_FORMATS or hides_time or timestamp.microsecond):
        return timestamp.isoformat(" ") if has_time or "h" in lowercase_pattern else timestamp.date().isoformat()
    hour = (timestamp.hour - 1) % 12 + 1 if "am/pm" in lowercase_pattern else timestamp.hour
    numbers = {"m": timestamp.month, "d": timestamp.day, "h": hour, "s": timestamp.second}
    strftime_codes = {"am/pm": "%p", "yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}

    def format_token(match: re.Match[str]) -> str:
        code = match[0].lower()
        if code in strftime_codes:
            return timestamp.strftime(strftime_codes[code])
        return str(numbers[code[0]]).zfill(len(code)) if code[0] in numbers else match[0].strip('"\\')

    return _DATE_TOKEN.sub(
        format_token, _MINUTES.sub(lambda match: str(timestamp.minute).zfill(len(match[0])), pattern)
    )


def _to_datetime(value: date | time) -> datetime:
    return datetime.combine(date(1900, 1, 1), value) if isinstance(value, time) else datetime.combine(value, time())
