"""Typed access to untrusted JSON: an unexpected shape raises `InvalidEventError`, never KeyError or TypeError."""

from typing import Any

from evallanes.agents.streams.errors import InvalidEventError, StreamErrorKind, require
from evallanes.common.json_codec import decode_json


class JsonFields:
    """One JSON object. A null value is treated as missing."""

    __slots__ = ("_values",)

    def __init__(self, values: object) -> None:
        if not isinstance(values, dict):
            raise InvalidEventError(StreamErrorKind.WRONG_SHAPE)
        self._values: dict[str, Any] = values

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get_optional[T](self, key: str, value_type: type[T]) -> T | None:
        """Return the value of `key`, which must be of `value_type`, or None if it is missing."""
        value: T | None = self._values.get(key)
        # isinstance would accept a bool as an int.
        require(value is None or type(value) is value_type, StreamErrorKind.WRONG_SHAPE)
        return value

    def get_required[T](self, key: str, value_type: type[T]) -> T:
        """Return the value of `key`, which must be present and of `value_type`."""
        value = self.get_optional(key, value_type)
        if value is None:
            raise InvalidEventError(StreamErrorKind.WRONG_SHAPE)
        return value

    def find_value[T](self, path: str, value_type: type[T]) -> T | None:
        """Return the value at the dotted `path` if it is of `value_type`, else None. For free-form data."""
        value: Any = self._values
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value if type(value) is value_type else None

    def get_text(self, key: str) -> str:
        """Return the required string at `key`."""
        return self.get_required(key, str)

    def get_count(self, key: str, *, optional: bool = False) -> int:
        """Return the non-negative integer at `key`. If `optional`, a missing value is 0."""
        value = (self.get_optional(key, int) or 0) if optional else self.get_required(key, int)
        require(value >= 0, StreamErrorKind.WRONG_SHAPE)
        return value

    def get_object(self, key: str) -> JsonFields:
        """Return the required object at `key`."""
        return JsonFields(self._values.get(key))

    def get_objects(self, key: str) -> list[JsonFields]:
        """Return the required list of objects at `key`."""
        return [JsonFields(value) for value in self.get_required(key, list)]

    def get_content_text(self) -> str:
        """Return the text of `content`, a string or a list of typed blocks. Thinking and media blocks are omitted."""
        if (text := self.find_value("content", str)) is not None:
            return text
        if self._values.get("content") is None:
            return ""
        return "".join(
            block.get_text("text") for block in self.get_objects("content") if block.get_text("type") == "text"
        )


def parse_json(line: str | bytes) -> object:
    """Return the JSON value of `line`, or None. The parser's error is discarded because it quotes the line."""
    try:
        return decode_json(line if isinstance(line, bytes) else line.encode())
    except ValueError:
        return None
