"""JSON Schema keywords with a time limit. The `jsonschema` versions use `re`, which cannot be interrupted."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, partial
from itertools import islice
from math import inf
from typing import Any

from jsonschema import ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend
from referencing.exceptions import Unresolvable
lazy import regex

from evallanes.common.errors import InvalidSettingError
from evallanes.parsing.ecma_patterns import translate_pattern
from evallanes.parsing.patterns import (
    MAX_MATCH_SECONDS,
    TOO_LARGE_HINT,
    TOO_LARGE_MESSAGE,
    InvalidPatternError,
    PatternTooLargeError,
    compile_pattern,
)
from evallanes.parsing.schema_formats import matches_format
from evallanes.parsing.schema_unevaluated import validate_unevaluated_items, validate_unevaluated_properties
from evallanes.parsing.time_limit import Deadline

MAX_SECONDS = 5
_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Any], Any]
_deadline: ContextVar[Deadline] = ContextVar("deadline")


def collect_schema_errors(validator: Validator, document: Any, max_count: int) -> list[ValidationError]:
    """Return up to `max_count` errors of `document`. Raises `InvalidSettingError` if `validator` cannot evaluate it."""
    _deadline.set(Deadline(MAX_SECONDS))
    try:
        return list(islice(validator.iter_errors(document), max_count))
    except TimeoutError:
        message = f"the schema took more than {MAX_SECONDS} s, or one of its patterns more than {MAX_MATCH_SECONDS} s"
        raise InvalidSettingError(message, "Simplify it, and remove nested quantifiers from its patterns.") from None
    except RecursionError:
        raise InvalidSettingError("the schema recurses infinitely, or the value is too deep", "Fix its $ref.") from None
    except Unresolvable as error:
        raise InvalidSettingError(
            "a $ref in the schema cannot be resolved", "Fix the reference.", private=error.ref
        ) from None


@cache
def build_time_limited_validator(base_class: type[Validator]) -> type[Validator]:
    """Return a variant of `base_class` whose keywords check the deadline that `collect_schema_errors` sets."""
    standard_keywords = base_class.VALIDATORS
    overrides: dict[str, _Keyword] = {
        "pattern": _validate_pattern,
        "patternProperties": _validate_pattern_properties,
        "additionalProperties": _exclude_pattern_properties(standard_keywords["additionalProperties"]),
        "uniqueItems": _validate_unique_items,
        "format": _validate_format,
        "multipleOf": _validate_multiple_of,
        "unevaluatedItems": validate_unevaluated_items,
        "unevaluatedProperties": partial(validate_unevaluated_properties, _is_pattern_match),
    }
    keywords = {
        name: _add_deadline_check(keyword)
        for name, keyword in {**standard_keywords, **overrides}.items()
        if name in standard_keywords
    }
    extended: type[Validator] = extend(base_class, keywords)  # type: ignore[no-untyped-call]
    evolve = extended.evolve

    def evolve_with_limits(validator: Any, **changes: Any) -> Any:
        """For a subschema that has its own `$schema`, the library switches to a validator with no time limit."""
        _deadline.get().raise_if_expired()
        evolved: Any = evolve(validator, **changes)
        if type(evolved) is extended:
            return evolved
        validator_class: Any = build_time_limited_validator(evolved.__class__)
        return validator_class(evolved.schema, registry=evolved._registry, _resolver=evolved._resolver)

    extended.evolve = evolve_with_limits  # type: ignore[assignment]
    return extended


def _add_deadline_check(keyword: _Keyword) -> _Keyword:
    def run_keyword(validator: Any, keyword_value: Any, instance: Any, schema: Any) -> Any:
        _deadline.get().raise_if_expired()
        return keyword(validator, keyword_value, instance, schema)

    return run_keyword


def _is_pattern_match(pattern: str, text: str) -> bool:
    _deadline.get().raise_if_expired()
    return bool(compile_schema_pattern(pattern).search(text, concurrent=True, timeout=MAX_MATCH_SECONDS))


def compile_schema_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile the ECMA-262 `pattern`. Raises `InvalidSettingError` if it is invalid or too large."""
    try:
        return compile_pattern(translate_pattern(pattern))
    except PatternTooLargeError:
        raise InvalidSettingError(f"a pattern of the schema {TOO_LARGE_MESSAGE}", TOO_LARGE_HINT) from None
    except InvalidPatternError:
        raise InvalidSettingError(
            "a pattern of the schema is not a valid regular expression", "Fix the pattern."
        ) from None


def _validate_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> _Errors:
    if isinstance(instance, str) and not _is_pattern_match(pattern, instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _validate_format(validator: Any, format_name: Any, instance: Any, schema: Any) -> _Errors:
    if isinstance(instance, str) and not matches_format(instance, str(format_name)):
        yield ValidationError(f"{instance!r} is not a {format_name!r}")


def _validate_multiple_of(validator: Any, divisor: float, instance: Any, schema: Any) -> _Errors:
    """In decimal arithmetic: as binary floats, 19.99 is not a multiple of 0.01."""
    if validator.is_type(instance, "number") and not (
        abs(instance) < inf and Fraction(str(instance)) % Fraction(str(divisor)) == 0
    ):
        yield ValidationError(f"{instance!r} is not a multiple of {divisor}")


def _validate_pattern_properties(validator: Any, patterns: Any, instance: Any, schema: Any) -> _Errors:
    if not isinstance(instance, dict):
        return
    for key, value in instance.items():
        for pattern, subschema in patterns.items():
            if _is_pattern_match(pattern, key):
                yield from validator.descend(value, subschema, path=key, schema_path=pattern)


def _exclude_pattern_properties(keyword: _Keyword) -> _Keyword:
    """Wrap `additionalProperties`, so that `keyword` receives only the properties that match no pattern."""

    def validate_remaining(validator: Any, keyword_value: Any, instance: Any, schema: Any) -> Any:
        if isinstance(instance, dict) and (patterns := schema.get("patternProperties")):
            instance = {
                key: item
                for key, item in instance.items()
                if not any(_is_pattern_match(pattern, key) for pattern in patterns)
            }
            schema = {"properties": schema.get("properties", {})}
        return keyword(validator, keyword_value, instance, schema)

    return validate_remaining


def _validate_unique_items(validator: Any, is_required: bool, instance: Any, schema: Any) -> _Errors:
    """Use a set, because the library's version compares every pair of objects."""
    if is_required and isinstance(instance, list) and len(set(map(_to_hashable, instance))) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _to_hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _to_hashable(item)) for key, item in value.items())
    return tuple(map(_to_hashable, value)) if isinstance(value, list) else (isinstance(value, bool), value, ...)
