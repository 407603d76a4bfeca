"""Errors in an agent's event stream. Their messages never quote the stream."""

from enum import StrEnum


class StreamErrorKind(StrEnum):
    """The kind of error. Values are safe to publish; each starts with malformed, truncated or out of order."""

    NOT_JSON = "malformed: not a JSON object"
    WRONG_SHAPE = "malformed: a field is missing or has the wrong type"
    TRUNCATED = "truncated: the stream stops before its final event"
    BEFORE_START = "out of order: an event comes before the start that it belongs to"
    AFTER_END = "out of order: an event comes after the end"
    RESULT_BEFORE_CALL = "out of order: a result has no call waiting for it"
    OUT_OF_SEQUENCE = "out of order: an event is repeated or out of sequence"
    OTHER_SESSION = "out of order: an event belongs to another session"


class StreamError(Exception):
    """A malformed, truncated or out-of-order stream. `line_number` starts at 1; a truncation has the last line's."""

    def __init__(self, line_number: int, kind: StreamErrorKind) -> None:
        super().__init__(line_number, kind)
        self.line_number = line_number
        self.kind = kind

    def __str__(self) -> str:
        return f"the agent's event stream, line {self.line_number}: {self.kind}"


class InvalidEventError(Exception):
    """Internal: raised where the line number is unknown. `StreamReader` converts it to a `StreamError`."""

    def __init__(self, kind: StreamErrorKind) -> None:
        self.kind = kind


def require(condition: object, kind: StreamErrorKind) -> None:
    """Raise `InvalidEventError` with `kind` unless `condition` is true."""
    if not condition:
        raise InvalidEventError(kind)
