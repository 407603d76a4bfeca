"""Loads YAML with the line number of every value, and without implicit typing.

An unquoted scalar is loaded as a `PlainScalar` string. The field that receives it determines whether it is a number.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from msgspec import Struct

from evallanes.common.errors import DiagnosticCollector, SourceLocation
from evallanes.common.text import LiteralFloat
from evallanes.parsing.text_file import MAX_NESTING, MEBIBYTE, TextFile

MAX_VALUES = 2_000_000
MAX_ALIASED_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 128 * MEBIBYTE
_NULLS = frozenset({"", "~", "null"})
_BOOLEANS = {"true": True, "false": False}
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,99})(\.\d+)?([eE][-+]?\d{1,2})?", re.ASCII)
_ESCAPED_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_NUMBER_SIGN = re.compile(r" #\d")
_PASTE_ERRORS = (
    (r"\A\s*+```", "unexpected Markdown code fence", "Remove the opening and closing fences."),
    (
        "^ *+(?:-|(?:- )?[\\w-]++:)?\xa0",
        "not valid YAML, and this line has a no-break space",
        "Replace each with a plain space.",
    ),
)
_SYNTAX_HINT = "Fix the YAML here. Quote text that starts with '{{' or contains ': ', and indent with spaces."


class PlainScalar(str):
    """A scalar that was written without quotes."""

    __slots__ = ()


class LiteralText(str):
    """Text from a dataset, which `Template` does not compile."""

    __slots__ = ()


class DictWithLines(dict[str, Any]):
    """A mapping with the line number of each key in `lines`."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class ListWithLines(list[Any]):
    """A list with the line number of each item in `lines`."""

    __slots__ = ("lines",)

    def __init__(self) -> None:
        self.lines: list[int] = []


def resolve_scalar_types(value: Any, *, preserve_case: bool = False) -> Any:
    """Return `value` as plain data, with unquoted numbers and booleans converted.

    `no` and `007` remain strings. With `preserve_case`, so does `True`.
    """
    if isinstance(value, PlainScalar):
        if number := _JSON_NUMBER.fullmatch(value):
            return LiteralFloat(str(value)) if number.lastindex else int(value)
        return _BOOLEANS.get(value if preserve_case else value.lower(), str(value))
    if isinstance(value, dict):
        return {key: resolve_scalar_types(item, preserve_case=preserve_case) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_scalar_types(item, preserve_case=preserve_case) for item in value]
    return value


class Node(Struct, frozen=True):
    """A value from a YAML file, with its location."""

    value: Any
    location: SourceLocation

    def get_child(self, key: str | int) -> Node:
        """Return the node at `key`, a mapping key or list index. A missing one has the value None and this location."""
        value: Any = self.value
        if (isinstance(value, DictWithLines) and key in value) or (
            isinstance(value, ListWithLines) and key in range(len(value))
        ):
            container: Any = value
            return Node(container[key], SourceLocation(self.location.file, container.lines[key]))
        return Node(None, self.location)

    def select_key(self, key: str) -> Node:
        """Return a copy of this mapping that contains only `key`."""
        mapping = DictWithLines()
        mapping[key], mapping.lines[key] = self.value[key], self.value.lines[key]
        return Node(mapping, self.get_child(key).location)

    def get_descendant(self, path: Sequence[str | int]) -> Node:
        """Return the deepest node that exists along `path`."""
        node = self
        for key in path:
            if (child := node.get_child(key)).location is not node.location:
                node = child
        return node

    def list_items(self) -> list[Node]:
        """Return the nodes of this list's items, or an empty list if the value is not a list."""
        return [self.get_child(index) for index in range(len(self.value))] if isinstance(self.value, list) else []


def create_node(value: Any, location: SourceLocation, *, is_literal: bool = False) -> Node:
    """Return a copy of `value` with every part at `location`. With `is_literal`, no string in it is a template."""
    line = location.line or 1

    def copy_value(item: Any) -> Any:
        if isinstance(item, dict):
            mapping = DictWithLines()
            mapping.update({key: copy_value(member) for key, member in item.items()})
            mapping.lines = dict.fromkeys(item, line)
            return mapping
        if isinstance(item, list | tuple):
            items = ListWithLines()
            items += map(copy_value, item)
            items.lines = [line] * len(item)
            return items
        return LiteralText(item) if is_literal and isinstance(item, str) and "{" in item else item

    return Node(copy_value(value), location)


def load_yaml(file: TextFile, *, allows_number_comments: bool = False) -> Node:
    """Parse `file` within the size and depth limits. Raises `InputError`.

    Unless `allows_number_comments` is set, `order #17` is an error, because YAML would drop the number.
    """
    text = file.read_text()
    if file.path.suffix.lower() == ".json":  # JSON allows escaped surrogate pairs, which YAML forbids.
        text = _ESCAPED_PAIR.sub(lambda match: json.loads(f'"{match[0]}"') if match[1] else match[0], text)
    return parse_yaml(file, text, allows_number_comments=allows_number_comments)


def parse_yaml(file: TextFile, text: str, *, allows_number_comments: bool = False) -> Node:
    """Parse `text`, which was read from `file`. Raises `InputError`."""
    hash_positions = set() if allows_number_comments else _find_hash_positions(text)
    try:
        return _DocumentBuilder(file, yaml.parse(text, yaml.CSafeLoader), hash_positions).build_document()
    except yaml.MarkedYAMLError as error:
        for pattern, message, hint in _PASTE_ERRORS:
            if match := re.search(pattern, text, re.MULTILINE):
                raise file.create_input_error(text.count("\n", 0, match.start()) + 1, message, hint) from None
        mark = error.problem_mark
        if error.context_mark and error.context and re.search("flow|quoted|simple key", error.context):
            mark = error.context_mark  # Report where the unclosed bracket or quote starts.
        raise file.create_input_error(
            mark.line + 1 if mark else None, f"not valid YAML: {error.problem}", _SYNTAX_HINT
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise file.create_input_error(
            line, "unexpected control character", "Remove it, and save the file as UTF-8."
        ) from None


@dataclass(frozen=True, slots=True)
class _Anchored:
    """An anchored value, with the size that each of its aliases adds to the document."""

    value: Any
    values: int
    characters: int
    levels: int


class _DocumentBuilder:
    """Builds from the parser's events, because PyYAML's own composer has no limit on depth or aliases."""

    def __init__(self, file: TextFile, events: Iterator[Any], before_numbers: set[tuple[int, int]]) -> None:
        self._file = file
        self._hash_positions = before_numbers
        self._events = events
        self._anchors: dict[str, _Anchored] = {}
        self._value_count = self._character_count = self._max_depth = 0
        self._aliased_value_count = self._aliased_character_count = 0
        self._diagnostics = DiagnosticCollector()

    def build_document(self) -> Node:
        """Consume the events, and return the root node."""
        root = Node(None, SourceLocation(self._file.name, 1))
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._build_value(event, 0)
                if value is not None and root.value is not None:
                    raise self._file.create_input_error(
                        _get_line(event), "unexpected second YAML document", "Remove the '---' above it."
                    )
                if value is not None:
                    root = Node(value, SourceLocation(self._file.name, _get_line(event)))
        self._diagnostics.raise_if_any()
        return root

    def _build_value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        if depth > MAX_NESTING:
            raise self._file.create_nesting_error(_get_line(event))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._file.create_input_error(
                _get_line(event), "YAML tags are not supported", "Put text that starts with '!' in quotes."
            )
        if self._value_count - self._aliased_value_count >= MAX_VALUES:
            raise self._file.create_count_error(_get_line(event), f"{MAX_VALUES:,} values")
        value_count, character_count, max_depth = self._value_count, self._character_count, self._max_depth
        self._value_count += 1
        self._max_depth = depth
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._character_count += len(event.value)
            is_plain = not event.style and not event.tag
            value = event.value
            if is_plain:
                value = None if value in _NULLS else PlainScalar(value)
            if self._hash_positions and is_plain:
                self._report_truncated_scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = ListWithLines()
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._build_value(item, depth + 1))
                value.lines.append(_get_line(item))
        else:
            value = self._build_mapping(depth)
        if event.anchor:
            sizes = self._value_count - value_count, self._character_count - character_count, self._max_depth - depth
            self._anchors[event.anchor] = _Anchored(value, *sizes)
        if max_depth > self._max_depth:
            self._max_depth = max_depth
        return value

    def _report_truncated_scalar(self, event: Any) -> None:
        """Report text that ` #` truncates: `contains: order #17` would match any order."""
        end = event.end_mark
        if (end.line, end.column) in self._hash_positions and isinstance(
            resolve_scalar_types(PlainScalar(event.value)), str
        ):
            hint = "Put the entire text in quotes or, for a comment, add a space after the '#'."
            self._diagnostics.add(
                SourceLocation(self._file.name, end.line + 1), "YAML treats the text after '#' as a comment", hint
            )

    def _build_mapping(self, depth: int) -> DictWithLines:
        mapping = DictWithLines()
        merged: list[DictWithLines] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = _get_line(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise self._file.create_input_error(line, "this key is not text", _SYNTAX_HINT)
            key, value = event.value, self._build_value(next(self._events), depth + 1)
            self._character_count += len(key)
            if key == "<<" and not event.style:
                merged += (others := value if isinstance(value, list) else [value])
                if not all(isinstance(other, DictWithLines) for other in others):
                    raise self._file.create_input_error(
                        line, "the value of '<<' is not a mapping", "Write '<<: *anchor'."
                    )
            elif key in mapping:
                message = f"this key is already on line {mapping.lines[key]}"
                self._diagnostics.add(SourceLocation(self._file.name, line), message, "Remove the duplicate.", key)
            else:
                mapping[key], mapping.lines[key] = value, line
        for other in merged:
            for key, value in other.items():
                mapping.setdefault(key, value)
                mapping.lines.setdefault(key, other.lines[key])
        return mapping

    def _resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            hint = "Define its anchor above, or put text that starts with '*' in quotes."
            raise self._file.create_input_error(_get_line(event), "unknown alias", hint)
        anchored = self._anchors[event.anchor]
        self._value_count += anchored.values
        self._aliased_value_count += anchored.values
        self._character_count += anchored.characters
        self._aliased_character_count += anchored.characters
        self._max_depth = max(self._max_depth, depth + anchored.levels)
        if self._max_depth > MAX_NESTING:
            raise self._file.create_nesting_error(_get_line(event))
        if self._aliased_value_count > MAX_ALIASED_VALUES or self._aliased_character_count > MAX_ALIASED_CHARACTERS:
            limits = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS // MEBIBYTE} MiB"
            raise self._file.create_input_error(
                _get_line(event), f"aliases expand to more than {limits}", "Move the repeated data to a dataset."
            )
        return anchored.value


def _find_hash_positions(text: str) -> set[tuple[int, int]]:
    """Return the zero-based line and column of the first ` #DIGIT` on each line of `text`."""
    lines = text.split("\n") if _NUMBER_SIGN.search(text) else ()
    return {(index, match.start()) for index, line in enumerate(lines) if (match := _NUMBER_SIGN.search(line))}


def _get_line(event: Any) -> int:
    return int(event.start_mark.line) + 1
