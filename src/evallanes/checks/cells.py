"""Decodes the dataset cells in a check's settings, according to the type annotation of each field."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import Cell, SemicolonCell
from evallanes.config.base import Name
lazy from evallanes.parsing.cell_decoding import (
    KEEP_AS_TEXT_HINT,
    decode_collection,
    decode_scalar,
    resembles_collection,
    starts_with_quoted_item,
)

_BRACKET_OR_QUOTE = re.compile(r"""[\[({"'\u2018\u201c]""")
_NAME_VALIDATOR = get_args(Name)[-1]
_WRITE_JSON_HINT = 'Write it as JSON, such as ["red", "blue"] or {"order": 17}.'


@dataclass(frozen=True, slots=True)
class FieldType:
    """An annotation, reduced to what decoding depends on."""

    kind: Literal["text", "name", "number", "boolean", "list", "object", "any"]
    item: Any = Any
    """The annotation of a list's items or of a mapping's values."""
    model: type[BaseModel] | None = None


def classify_annotation(annotation: Any) -> FieldType:
    """Return the `FieldType` of a type `annotation`."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return FieldType("name") if _NAME_VALIDATOR in arguments[1:] else classify_annotation(arguments[0])
    if origin in (Union, UnionType):
        members = [classify_annotation(member) for member in arguments if member is not NoneType]
        return next((member for member in members if member.kind in ("list", "object")), members[0])
    if origin is Literal:
        return classify_annotation(type(arguments[0]))
    if origin in (list, set, frozenset, tuple):
        return FieldType("list", arguments[0] if arguments else Any)
    if origin is dict:
        return FieldType("object", arguments[1] if arguments else Any)
    if isinstance(origin, type) and issubclass(origin, BaseModel):
        return FieldType("object", model=origin)
    if origin in (bool, int, float, Decimal):
        return FieldType("boolean" if origin is bool else "number")
    return FieldType("any" if origin is Any else "text")


@cache
def get_field_types(model: type[BaseModel]) -> dict[str, FieldType]:
    """Return the `FieldType` of each field of `model`, by YAML key."""
    fields = model.model_fields.items()
    return {field.alias or name: classify_annotation(field.rebuild_annotation()) for name, field in fields}


def is_plain_text(value: Any) -> bool:
    """Return whether `value` is text with no bracket or quote, which a text or list field takes without decoding."""
    return isinstance(value, str) and not _BRACKET_OR_QUOTE.search(value)


@dataclass(frozen=True, slots=True)
class CellDecoder:
    """Converts the dataset cells in the settings of the check `check_name` to the types that it expects."""

    check_name: str
    is_negative: bool
    """A misread cell matches nothing, which passes a negative check, so an ambiguous cell is an error there."""

    def decode(self, value: Any, field_type: FieldType) -> Any:
        """Decode the cells in `value` as `field_type`. Raises `InvalidSettingError` for an ambiguous cell.

        A value of the wrong type is left for the check's validation to reject.
        """
        if isinstance(value, Cell):
            return self._decode_cell(value, field_type)
        if field_type.kind == "list" and isinstance(value, list):
            return self._decode_items(value, field_type)
        if not isinstance(value, list | dict):
            return value
        item_type = classify_annotation(field_type.item)
        if isinstance(value, list):
            return [self.decode(item, item_type) for item in value]
        if field_type.kind == "list":
            return self.decode(value, item_type)
        if field_type.model:
            # A key that is not a field is a short form, such as `{tool_call: NAME}`.
            field_types = get_field_types(field_type.model)
            return {key: self.decode(item, field_types.get(key, FieldType("text"))) for key, item in value.items()}
        return {key: self.decode(item, item_type) for key, item in value.items()}

    def _decode_items(self, items: list[Any], list_type: FieldType) -> list[Any]:
        """A cell that contains a list is spliced in, so `[fixed, "{{ column }}"]` is one flat list."""
        item_type, decoded_items = classify_annotation(list_type.item), []
        for item in items:
            if isinstance(item, Cell) and item_type.kind not in ("list", "any"):
                value = self._decode_cell(item, list_type)
                decoded_items += value if isinstance(value, list) and value else [value]
            else:
                decoded_items.append(self.decode(item, item_type))
        return decoded_items

    def _decode_cell(self, cell: Cell, field_type: FieldType) -> Any:
        if field_type.kind == "text":
            return cell
        if field_type.kind == "boolean":
            return decode_scalar(cell)
        if field_type.kind == "any":
            return self._validate_free_form(cell)
        collection = decode_collection(cell)
        if field_type.kind == "list" and classify_annotation(field_type.item).kind == "text":
            if isinstance(collection, dict):  # JSON text to search for.
                return cell
            if collection and not self.is_negative and any(isinstance(item, list | dict) for item in collection):
                return cell
            if cell.lstrip().startswith("{") and collection is None:
                return cell
        if collection is not None:
            return collection
        if starts_with_quoted_item(cell) or (self.is_negative and resembles_collection(cell)):
            raise self._build_decoding_error(cell)
        if field_type.kind == "number" and not isinstance(number := decode_scalar(cell), bool | NoneType):
            # A Decimal field keeps every digit of the text.
            return cell if isinstance(number, float) and not isinstance(cell, SemicolonCell) else number
        if field_type.kind == "object" and not cell.strip():
            raise InvalidSettingError(
                f"'{self.check_name}' reads an empty cell where it expects an object", _WRITE_JSON_HINT
            )
        return cell.strip() if field_type.kind == "name" else cell

    def _validate_free_form(self, cell: Cell) -> Cell:
        """Return `cell` unchanged if it is unambiguous. `decode_for_comparison` decodes it later."""
        if self.is_negative and not cell.strip():
            message = f"'{self.check_name}' reads an empty cell, so it would match no value"
            raise InvalidSettingError(message, f"Fill in the cell. {KEEP_AS_TEXT_HINT}")
        if self.is_negative and resembles_collection(cell) and decode_collection(cell) is None:
            raise self._build_decoding_error(cell)
        if isinstance(cell, SemicolonCell) and cell.is_ambiguous:
            message = f"'{self.check_name}' reads a cell whose comma could be a decimal or a thousands separator"
            raise InvalidSettingError(message, f"Write it like 1234 or 1.234. {KEEP_AS_TEXT_HINT}")
        return cell

    def _build_decoding_error(self, cell: Cell) -> InvalidSettingError:
        message = f"'{self.check_name}' reads a cell that looks like a list or an object but cannot be decoded"
        return InvalidSettingError(message, f"{_WRITE_JSON_HINT} {KEEP_AS_TEXT_HINT}", private=cell[:80])
