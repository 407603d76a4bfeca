"""Recognizes volatile values, which change from run to run: UUIDs, timestamps and the current date."""

import re
from datetime import UTC, date, datetime, timedelta

from evallanes.recording.types import Clock

MAX_TRIAL_DURATION = timedelta(hours=1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
WEEKDAY = r"(?:Mon(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Fri(?:day)?|Sat(?:urday)?|Sun(?:day)?)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:19|20)\d\d"
_DATE = (
    rf"(?:{WEEKDAY},? (?:the )?)?"
    rf"(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d|{_YEAR}[01]\d[0-3]\d"
    rf"|{_MONTH}  ?{_DAY},? {_YEAR}|{_DAY}[- ](?:of )?{_MONTH},?[- ]{_YEAR}|{_YEAR}年\d\d?月\d\d?日)"
    rf"(?: \({WEEKDAY}\)|,? {WEEKDAY}\b)?"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[AaPp][Mm]\b)?"
_ZONE = r"(?:Z| ?(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?| (?:UTC|GMT|[A-Z]{1,3}[SDE]T)\b)?"
_PATTERNS_BY_KIND = {
    "uuid": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}",
    # The second format is that of `date` and `ls -l`.
    "timestamp": rf"{_DATE}(?:(?:T|,? (?:at )?){_TIME}|T\d{{6}}){_ZONE}"
    rf"|(?:{WEEKDAY} )?{_MONTH}  ?\d\d? {_TIME}{_ZONE}(?: {_YEAR})?",
    "date": _DATE,
    "epoch": r"[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?",
    "time": _TIME,
}
# The look-aheads are only an optimization: a value starts with a digit, a capitalized name or a UUID's first group.
VOLATILE = re.compile(
    r"(?=[\dA-FJMNOSTWa-f])(?=\d|[A-Z][a-z]{2}|[0-9a-fA-F]{8})(?<!\d)(?:"
    + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS_BY_KIND.items())
    + r")(?!\d)"
)


def is_current(kind: str, value: str, clock: Clock) -> bool:
    """Return whether `value`, of type `kind`, could be the current time at `clock`, in UTC or in local time."""
    if kind == "epoch":
        return abs(int(value[:10]) - clock.at) <= MAX_TRIAL_DURATION.total_seconds()
    start_times = [datetime.fromtimestamp(clock.at + offset, UTC) for offset in (0, clock.utc_offset)]
    if kind == "time":
        hour, minute = map(int, re.findall(r"\d+", value)[:2])
        if value[-1] in "mM":
            hour = hour % 12 + 12 * (value[-2] in "pP")
        return any((hour * 60 + minute - start.hour * 60 - start.minute + 5) % 1440 <= 10 for start in start_times)
    # A trial that began before midnight may have read the clock after it, and a reused worker the other way round.
    days = {(start + shift).date() for start in start_times for shift in (-MAX_TRIAL_DURATION, MAX_TRIAL_DURATION)}
    return any(_is_same_date(value, day) for day in days)


def is_handwritten(timestamp: str) -> bool:
    """Return whether `timestamp` has a year and no seconds, unlike the output of a clock or of `ls -l`."""
    return bool(re.search(_YEAR, timestamp)) and not re.search(r"\d:\d\d:\d\d|T\d{6}", timestamp)


def get_date_format(value: str) -> str:
    """Return a signature of the date `value` that is equal for dates in the same format."""
    return re.sub(r"[A-Za-z]+\.?", "a", re.sub(r" *\d+(?:st|nd|rd|th)?", "9", value))


def _is_same_date(value: str, day: date) -> bool:
    numbers = [int(number) for number in re.findall(r"\d+", value)]
    if month := re.search(_MONTH, value):
        return month[0][:3].lower() == _MONTHS[day.month - 1] and numbers[:2] == [day.day, day.year]
    month_day_orders = ([day.month, day.day], [day.day, day.month])
    if len(numbers) == 3 and numbers[0] < 100:
        return numbers[:2] in month_day_orders and numbers[2] in (day.year, day.year % 100)
    if len(numbers) == 1:
        return numbers == [int(f"{day:%Y%m%d}")]
    return numbers[:3] == [day.year, day.month, day.day]
