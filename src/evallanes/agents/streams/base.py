"""The base class of stream readers: converts lines to events, and fails closed."""

from abc import ABC, abstractmethod

from evallanes.agents.streams.errors import InvalidEventError, StreamError, StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields, parse_json
from evallanes.agents.streams.turn import StreamResult, Turn
from evallanes.results.events import Event


class StreamReader(ABC):
    """Reads the output of one process. After one `StreamError`, every later call raises it again.

    The prompt is not an event, because the caller's copy is more reliable than the program's echo. An event of an
    unknown type is accepted as generic at any position.
    """

    def __init__(self) -> None:
        self.session_id: str | None = None
        """Set as soon as the program reports it, so that a killed run can be resumed."""
        self._turn = Turn()
        self._line_number = 0
        self._error_kind: StreamErrorKind | None = None

    def feed_line(self, line: str | bytes) -> list[Event]:
        """Read one complete `line` and return the events that it completes. A blank line is counted and skipped."""
        if line.strip():
            return self.feed_message(parse_json(line))
        self._raise_if_failed()
        self._line_number += 1
        return []

    def feed_message(self, message: object) -> list[Event]:
        """Like `feed_line`, for a `message` that is already parsed."""
        self._raise_if_failed()
        self._line_number += 1
        try:
            require(isinstance(message, dict), StreamErrorKind.NOT_JSON)
            self._read_event(JsonFields(message))
        except InvalidEventError as error:
            self._error_kind = error.kind
        self._raise_if_failed()
        return self._turn.pop_events()

    def finish(self) -> StreamResult:
        """Return the result after the output has ended. Raises `StreamError` if the stream is truncated."""
        turn = self._turn
        if self._error_kind or turn.outcome is None:
            self._error_kind = self._error_kind or StreamErrorKind.TRUNCATED
            raise StreamError(self._line_number, self._error_kind)
        answer = turn.answer if turn.outcome == "finished" else None
        return StreamResult(turn.outcome, answer, self.session_id, turn.usage, turn.error, turn.http_status)

    @abstractmethod
    def _read_event(self, event: JsonFields) -> None:
        """Apply `event`, one line of the stream, to the turn."""

    def _start_session(self, session_id: str) -> None:
        require(self.session_id is None, StreamErrorKind.OUT_OF_SEQUENCE)
        self.session_id = session_id

    def _require_same_session(self, session_id: str) -> None:
        require(self.session_id in (None, session_id), StreamErrorKind.OTHER_SESSION)
        self.session_id = session_id

    def _require_running(self) -> None:
        require(self.session_id is not None, StreamErrorKind.BEFORE_START)
        require(self._turn.outcome is None, StreamErrorKind.AFTER_END)

    def _raise_if_failed(self) -> None:
        if self._error_kind:
            raise StreamError(self._line_number, self._error_kind)
