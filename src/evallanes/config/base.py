"""The base class and field types of user settings, and translation of pydantic errors to diagnostics."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCollector,
    InputError,
    SourceLocation,
    find_close_match,
    suggest_name,
)
from evallanes.common.text import to_text
from evallanes.parsing.yaml_loader import Node, resolve_scalar_types


class Settings(BaseModel):
    """An immutable model that rejects unknown keys."""

    # Building is deferred, so that a run builds only the models that it uses.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _convert_number_to_text(value: Any) -> Any:
    return to_text(value) if isinstance(value, int | float) else value


def wrap_in_list(value: Any) -> Any:
    """Return `value` as a list, for a key that also accepts a single item."""
    return value if isinstance(value, list) else [value]


class _OrOneItem:
    """Makes the JSON Schema of a list also accept a single item."""

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        list_schema = handler(core_schema)
        return {"anyOf": [list_schema, list_schema["items"]]}


Scalar = str | float | bool

Text = Annotated[str, BeforeValidator(_convert_number_to_text, json_schema_input_type=Scalar)]
Name = Annotated[str, Field(min_length=1, max_length=200), BeforeValidator(_convert_number_to_text, str | int)]
Data = Annotated[Any, BeforeValidator(resolve_scalar_types)]
DataMapping = Annotated[dict[str, Any], BeforeValidator(resolve_scalar_types)]
ItemT = TypeVar("ItemT")  # A `type` statement would add a `$defs` entry to the JSON Schemas.
OneOrMore = Annotated[list[ItemT], Field(min_length=1), BeforeValidator(wrap_in_list), _OrOneItem()]
"""A non-empty list. A single item may be written without brackets."""

_MESSAGES_BY_ERROR_TYPE = {
    "string_type": ("must be text", "Put it in quotes."),
    "list_type": ("must be a list", "Start each item with '- '."),
    "dict_type": ("must be a mapping", "Write 'key: value' pairs."),
    "model_type": ("must be a mapping", "Write 'key: value' pairs."),
    "int_parsing": ("must be an integer", "Write digits only."),
    "float_parsing": ("must be a number", "Write digits, with a point for decimals and no unit."),
    "finite_number": ("must be a finite number", "Write digits, with a point for decimals and no unit."),
    "bool_parsing": ("must be true or false", "Write true or false."),
    "too_short": ("is empty", "Add at least one item."),
    "string_too_short": ("is empty", "Set a value."),
}
_KEY_PATTERN = re.compile(r"[\w-]{1,30}")


def create_validation_error(message: str, hint: str) -> ValueError:
    """Return the error for a validator to raise. `message` follows the key's name and must not quote free text."""
    return ValueError(message, hint)


def parse_settings[ModelT: BaseModel](model: type[ModelT], node: Node) -> ModelT:
    """Validate `node` as `model`. Raises `InputError` with the location of each error."""
    try:
        return model.model_validate(node.value)
    except ValidationError as error:
        raise translate_validation_error(error, model, node) from None


def parse_valid_keys[ModelT: BaseModel](
    model: type[ModelT], node: Node, diagnostics: DiagnosticCollector, fallbacks: dict[str, Any]
) -> ModelT:
    """Validate `node` as `model`, reporting invalid keys to `diagnostics` and using `fallbacks` or defaults for them.

    The caller can then validate whatever depends on the valid keys in the same pass.
    """
    try:
        return model.model_validate(node.value)
    except ValidationError as error:
        if not isinstance(node.value, dict):
            raise translate_validation_error(error, model, node) from None
        diagnostics.items += translate_validation_error(error, model, node).diagnostics
        invalid_keys = {details["loc"][0] for details in error.errors()}
    return model.model_validate(
        fallbacks | {key: value for key, value in node.value.items() if key not in invalid_keys}
    )


def filter_valid_options[ModelT: BaseModel](
    model: type[ModelT], options: Mapping[str, Any], prefix: str, diagnostics: DiagnosticCollector
) -> dict[str, Any]:
    """Return the `options` that are valid for `model`. Each invalid one is reported at `prefix` + its name."""
    valid_values = {}
    for name, value in options.items():
        if value is not None:
            with diagnostics.collect_errors():
                parse_settings(model, Node({name: value}, SourceLocation(prefix + name)))
                valid_values[name] = value
    return valid_values


def translate_validation_error(
    error: ValidationError, model: type[BaseModel], node: Node, subject: str = "this", *, skip: int = 0
) -> InputError:
    """Convert `error`, raised by validating `node` as `model`, to an `InputError`.

    `subject` names the value if no key does. `skip` is the number of leading path keys that a short form omits.
    """
    errors = [(details, details["loc"][skip:]) for details in error.errors(include_url=False)]
    return InputError(*(_build_diagnostic(details, path, model, node, subject) for details, path in errors))


def build_unknown_name_diagnostic(
    kind: str, name: str, node: Node, valid_names: Collection[str], hint: str = ""
) -> Diagnostic:
    """Report the unknown `name` of a `kind` of thing at `node`, with `hint` or else a suggestion from `valid_names`.

    A stray comma in a flow mapping turns part of a prompt into a key, so `name` is public only if it resembles a key.
    """
    resembles_key = name.islower() and node.value is not None
    if _KEY_PATTERN.fullmatch(name) and (resembles_key or find_close_match(name, valid_names)):
        return Diagnostic(node.location, f"unknown {kind} '{name}'", hint or suggest_name(name, valid_names))
    return Diagnostic(node.location, f"unknown {kind}", "Put text that contains a comma or ': ' in quotes.", name)


def _build_diagnostic(
    details: ErrorDetails, path: Sequence[str | int], model: type[BaseModel], node: Node, subject: str
) -> Diagnostic:
    error_type, invalid_node = details["type"], node.get_descendant(path)
    keys = [key for key in path if isinstance(key, str) and _KEY_PATTERN.fullmatch(key)]
    subject = f"'{keys[-1]}'" if keys else subject
    if error_type == "extra_forbidden":
        return build_unknown_name_diagnostic(
            "key", str(path[-1]), invalid_node, list(_list_valid_keys(model, path[:-1]))
        )
    if error_type == "missing":
        message, hint = "is missing", "Add it."
    elif error_type == "value_error" and len(arguments := details["ctx"]["error"].args) == 2:
        message, hint = arguments
    elif details["input"] is None:
        message, hint = "is empty", "Set a value (in quotes, if it is the word null or starts with '#')."
    elif error_type in _MESSAGES_BY_ERROR_TYPE:
        message, hint = _MESSAGES_BY_ERROR_TYPE[error_type]
    else:
        message, hint = re.sub(r"^\w+ should", "must", details["msg"]), "Change the value."
    return Diagnostic(invalid_node.location, f"{subject} {message}", hint)


def _list_valid_keys(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    for key in path:
        if isinstance(key, str) and key in model.model_fields:
            model = _find_nested_model(model.model_fields[key].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _find_nested_model(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_find_nested_model, get_args(annotation))), None)
