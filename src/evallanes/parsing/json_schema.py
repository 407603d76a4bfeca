"""Validates and compiles a user's JSON Schema. Import this module lazily: `jsonschema` is slow to load."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing.jsonschema import specification_with

from evallanes.common.errors import InvalidSettingError, find_close_match, suggest_name
from evallanes.parsing.schema_keywords import build_time_limited_validator, compile_schema_pattern

# Keywords, of JSON Schema and of its common dialects, that have no validator of their own.
_ANNOTATION_KEYWORDS = frozenset({
    "contentEncoding", "contentMediaType", "contentSchema", "default", "definitions", "deprecated", "description",
    "else", "example", "examples", "maxContains", "minContains", "note", "nullable", "propertyOrdering", "then",
    "title",
})  # fmt: skip


def build_schema_validator(schema: Any) -> Validator:
    """Return a validator for `collect_schema_errors`. Raises `InvalidSettingError` for an invalid or empty `schema`."""
    return _compile_schema(json.dumps(schema))


@lru_cache(maxsize=256)
def _compile_schema(text: str) -> Validator:
    schema: Any = json.loads(text)
    if not isinstance(schema, dict):
        raise InvalidSettingError("the schema is not a mapping", "Write one such as {type: object, required: [total]}.")
    _restore_null_types(schema)
    validator_class = validator_for({"$schema": str(schema.get("$schema"))}, Draft202012Validator)
    try:
        # The default format checker would parse patterns with `re`.
        validator_class.check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except SchemaError as error:
        raise InvalidSettingError(
            "the schema is not valid", "Fix it.", private=f"{error.json_path}: {error.message}"
        ) from None
    except RecursionError, OverflowError:
        raise InvalidSettingError("the schema, or a pattern in it, is too deep or too large", "Simplify it.") from None
    for subschema in _iter_subschemas(
        schema, specification_with(validator_class.META_SCHEMA["$schema"]).subresources_of
    ):
        _validate_subschema(subschema, validator_class)
    if validator_class.VALIDATORS.keys().isdisjoint(schema):
        raise InvalidSettingError("the schema has no rule, so it tests nothing", "Add one, such as `type: object`.")
    # With an explicit registry, a reference to a URL is an error and is never fetched.
    return build_time_limited_validator(validator_class)(schema, registry=REGISTRY)


def _iter_subschemas(schema: Any, get_subschemas: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for subschema in get_subschemas(schema):
            yield from _iter_subschemas(subschema, get_subschemas)


def _validate_subschema(subschema: dict[str, Any], validator_class: type[Validator]) -> None:
    # JSON Schema ignores unknown keywords, so a misspelt rule would let every answer pass.
    for keyword in subschema.keys() - validator_class.VALIDATORS.keys() - _ANNOTATION_KEYWORDS:
        is_draft_keyword = (
            keyword in validator_class.META_SCHEMA.get("properties", ()) and validator_class is not Draft202012Validator
        )
        is_extension = keyword.startswith(("$", "x-"))
        if not (is_draft_keyword or is_extension) and find_close_match(keyword, validator_class.VALIDATORS):
            raise InvalidSettingError(
                f"the schema has no keyword '{keyword}'", suggest_name(keyword, validator_class.VALIDATORS)
            )
    for pattern in filter(None, (subschema.get("pattern"), *subschema.get("patternProperties", ()))):
        compile_schema_pattern(pattern)


def _restore_null_types(schema: Any) -> None:
    """Replace None with "null" in type lists, because YAML parses `type: [string, null]` that way."""
    if isinstance(schema, dict) and isinstance(schema.get("type"), list):
        schema["type"] = [name or "null" for name in schema["type"]]
    if isinstance(schema, dict | list):
        for item in schema.values() if isinstance(schema, dict) else schema:
            _restore_null_types(item)
