"""Parses the timestamps, amounts, token counts and durations in logs. Errors are `InvalidSettingError`."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

lazy from dateutil import parser

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import SemicolonCell
from evallanes.config.criteria import DateOrder

_MAX_TIMESTAMP = 4_102_444_800  # 2100. A larger value is in milliseconds, microseconds or nanoseconds.
_MIN_SCALED_TIMESTAMP = 946_684_800
_SPREADSHEET_DAYS = range(36_526, 73_051)
_SPREADSHEET_EPOCH_DAY = 25_569
_NUMERIC_TIMESTAMP = re.compile(r"(?!20\d{6}$|20\d{12}$)\d+(\.\d+)?(e\+?\d+)?", re.ASCII | re.IGNORECASE)
_NUMERIC_DATE = re.compile(
    r"(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{1,4})\.?(?:[T, ]+(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([ap]m)?\s*(.*))?",
    re.ASCII | re.IGNORECASE,
)
_WEB_SERVER_DATE = re.compile(r"^(\d\d/\w{3}/\d{4}):")
_ZONE_BEFORE_OFFSET = re.compile(r"\b(?:GMT|UTC)(?=[-+]\d)| \([^)]*\)$|(?<=[-+]\d{4}) [A-Z]{3,5}\b.*")
_HOURS_FROM_UTC = {
    "UTC": 0, "UT": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "JST": 9,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip
_MAX_AMOUNT = 10**15
_MAX_UNITLESS_SECONDS = 100
_THOUSANDS_GROUPED = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_IGNORED_CHARACTERS = re.compile(r"USD|[$\s'_]")
_DURATION_WITH_UNIT = re.compile(r"(.*?)\s*(ms|msec|millis|milliseconds|s|secs?|seconds?)")
_CLOCK_DURATION = re.compile(r"(\d{1,3}):(\d\d):(\d\d(?:\.\d+)?)")


def parse_timestamp(value: Any, order: DateOrder | None) -> float:
    """Return `value` as Unix time, in UTC if it has no time zone. `order` resolves an ambiguous date."""
    try:
        if isinstance(value, dict):  # MongoDB's, Protobuf's and Firestore's.
            inner = next(value[key] for key in ("$date", "$numberLong", "seconds", "_seconds") if key in value)
            return parse_timestamp(inner, order)
        if not isinstance(value, str):
            return _parse_numeric_timestamp(value)
        if _NUMERIC_TIMESTAMP.fullmatch(text := value.strip(" []")):
            return _parse_numeric_timestamp(float(text))
        parsed = _parse_datetime(text, order)
        if not 1970 <= parsed.year < 2100:
            raise ValueError
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    except ValueError, TypeError, OverflowError, StopIteration:
        hint = "Write it like 2026-01-31T14:05:00Z, or name the right field with --field time=NAME."
        raise InvalidSettingError("the time cannot be read", hint, private=str(value)[:80]) from None


def _parse_numeric_timestamp(count: float) -> float:
    if int(count) in _SPREADSHEET_DAYS:
        return round((count - _SPREADSHEET_EPOCH_DAY) * 86_400, 3)
    for units_per_second in (1, 10**3, 10**6, 10**9):
        if (_MIN_SCALED_TIMESTAMP if units_per_second > 1 else 0) <= count / units_per_second < _MAX_TIMESTAMP:
            return count / units_per_second
    raise ValueError


def _parse_datetime(text: str, order: DateOrder | None) -> datetime:
    if text[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    text = _WEB_SERVER_DATE.sub(r"\1 ", _ZONE_BEFORE_OFFSET.sub("", text.replace("\u202f", " ")))
    if match := _NUMERIC_DATE.fullmatch(text):
        first, separator, second, third, hour, rest, meridiem, zone = match.groups()
        year, month, day = _resolve_date_order(
            first, second, third, order or ("day-first" if separator == "." else None)
        )
        hours = int(hour or 0)
        if meridiem:
            hours = hours % 12 + (12 if meridiem.lower() == "pm" else 0)
        text = f"{year:04}-{month:02}-{day:02} {hours:02}{rest or ':00'} {zone or ''}".strip()
        with suppress(ValueError):
            return datetime.fromisoformat(text.removesuffix(" UTC"))
    return _parse_free_form_datetime(text)


def _resolve_date_order(first: str, second: str, third: str, order: DateOrder | None) -> tuple[int, int, int]:
    if len(first) == 4:
        return int(first), int(second), int(third)
    first_number, second_number = int(first), int(second)
    year = 2000 + int(third) if len(third) == 2 else int(third)
    if order is None and first_number != second_number and max(first_number, second_number) <= 12:
        raise InvalidSettingError(
            "the date could be day first or month first", "Add --dates day-first or --dates month-first."
        )
    return (
        (year, second_number, first_number)
        if order == "day-first" or (order is None and first_number > 12)
        else (year, first_number, second_number)
    )


def _parse_free_form_datetime(text: str) -> datetime:
    def get_utc_offset(name: str | None, seconds: int | None) -> int | None:
        if seconds is None and name and name not in _HOURS_FROM_UTC:
            raise InvalidSettingError("the time zone is ambiguous", "Write it as an offset, such as +05:30.")
        return _HOURS_FROM_UTC[name] * 3600 if seconds is None and name else seconds

    parsed = parser.parse(text[:100], default=datetime.min, tzinfos=get_utc_offset)
    if parsed.year == datetime.min.year:
        raise ValueError
    return parsed


def parse_amount(value: Any, field_name: str) -> float:
    """Return `value` as a non-negative number. `field_name` names it in errors."""
    try:
        number = float(_normalize_number(value, field_name) if isinstance(value, str) else value)
    except ValueError, TypeError, OverflowError:
        number = -1
    if not 0 <= number < _MAX_AMOUNT or isinstance(value, bool):
        hint = "Write a non-negative number, or name the right field with --field."
        raise InvalidSettingError(f"the {field_name} cannot be read", hint, private=str(value)[:80])
    return number


def _normalize_number(raw_text: str, field_name: str) -> str:
    text = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKC", raw_text))
    if isinstance(raw_text, SemicolonCell) and raw_text.is_ambiguous:
        raise InvalidSettingError(
            f"the {field_name} has a comma that could mark decimals or thousands", "Write 1234, or 1.234."
        )
    return (
        text.replace(",", "")
        if _THOUSANDS_GROUPED.fullmatch(text)
        else SemicolonCell(text).normalize_decimal_separator()
    )


def parse_token_count(value: Any) -> int:
    """Return `value` as a token count."""
    if type(value) is int and 0 <= value < _MAX_AMOUNT:
        return value
    # A count is an integer, so a point or comma before three digits is a thousands separator.
    return int(parse_amount(re.sub(r"[.,](?=\d{3}\b)", "", value) if isinstance(value, str) else value, "token count"))


def parse_duration(value: Any, units_per_second: int | None) -> float:
    """Return `value` in seconds. `units_per_second` is the unit that the field's name implies, if any."""
    if isinstance(value, str):
        if match := _DURATION_WITH_UNIT.fullmatch(value.strip().lower()):
            value, units_per_second = type(value)(match[1]), 1000 if match[2][0] == "m" else 1
        elif match := _CLOCK_DURATION.fullmatch(value):
            return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3])
    number = parse_amount(value, "latency")
    if units_per_second is None and number > _MAX_UNITLESS_SECONDS:
        hint = "Add --field latency_ms=NAME or --field latency_seconds=NAME."
        raise InvalidSettingError(
            "the latency has no unit, and could be in seconds or milliseconds", hint, private=str(value)
        )
    return number / (units_per_second or 1)
