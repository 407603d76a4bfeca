"""`unevaluatedProperties` and `unevaluatedItems`. The library's versions use `re` and quadratic lookups."""

from collections.abc import Callable, Iterator
from typing import Any

from jsonschema import ValidationError
from referencing.jsonschema import lookup_recursive_ref, specification_with

_MAX_LISTED_KEYS = 10


def validate_unevaluated_properties(
    matches: Callable[[str, str], bool], validator: Any, subschema: Any, instance: Any, schema: Any
) -> Iterator[ValidationError]:
    """Yield the errors of `unevaluatedProperties`. `matches(pattern, key)` applies a pattern under the time limit."""
    if not isinstance(instance, dict):
        return
    keys = list(instance)
    for _, applied in _iter_applied_schemas(validator, instance, schema):
        if "additionalProperties" in applied or (applied is not schema and "unevaluatedProperties" in applied):
            return
        names, patterns = applied.get("properties", ()), applied.get("patternProperties", ())
        keys = [key for key in keys if key not in names and not any(matches(pattern, key) for pattern in patterns)]
    yield from _validate_members(validator, subschema, instance, keys, "properties")


def validate_unevaluated_items(validator: Any, subschema: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
    """Yield the errors of `unevaluatedItems`, whose value is `subschema`, for `instance`."""
    if not isinstance(instance, list):
        return
    indexes = list(range(len(instance)))
    for scoped_validator, applied in _iter_applied_schemas(validator, instance, schema):
        # Draft 2019-09 names `prefixItems` and `items` as `items` and `additionalItems`.
        is_tuple = isinstance(applied.get("items"), list)
        prefix_keyword, rest_keyword = ("items", "additionalItems") if is_tuple else ("prefixItems", "items")
        if rest_keyword in applied or (applied is not schema and "unevaluatedItems" in applied):
            return
        indexes = [index for index in indexes if index >= len(applied.get(prefix_keyword, ()))]
        if "contains" in applied and "prefixItems" in validator.VALIDATORS:
            indexes = [i for i in indexes if not _is_valid(scoped_validator, instance[i], applied["contains"])]
    yield from _validate_members(validator, subschema, instance, indexes, "items")


def _validate_members(
    validator: Any, subschema: Any, instance: Any, keys: list[Any], noun: str
) -> Iterator[ValidationError]:
    if invalid := [key for key in keys if not _is_valid(validator, instance[key], subschema)]:
        yield ValidationError(f"Unevaluated {noun} are not allowed: {invalid[:_MAX_LISTED_KEYS]}")


def _is_valid(validator: Any, instance: Any, schema: Any) -> bool:
    return next(validator.descend(instance, schema), None) is None


def _iter_applied_schemas(validator: Any, instance: Any, schema: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield `schema`, and each subschema that applies to the same `instance` and so contributes annotations."""
    if not isinstance(schema, dict):
        return
    yield validator, schema
    resolver = validator._resolver  # The library has no public way to resolve a reference in the current scope.
    references = [resolver.lookup(schema[keyword]) for keyword in ("$ref", "$dynamicRef") if keyword in schema]
    if "$recursiveRef" in schema:
        references.append(lookup_recursive_ref(resolver))
    for target in references:
        scoped_validator = validator.evolve(schema=target.contents, _resolver=target.resolver)
        yield from _iter_applied_schemas(scoped_validator, instance, target.contents)
    alternatives = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
    subschemas = [
        *schema.get("allOf", ()),
        *(branch for branch in alternatives if _is_valid(validator, instance, branch)),
    ]
    if isinstance(instance, dict):
        subschemas += (branch for key, branch in schema.get("dependentSchemas", {}).items() if key in instance)
    if "if" in schema:
        is_met = _is_valid(validator, instance, schema["if"])
        subschemas += (schema["if"], schema.get("then", True)) if is_met else (schema.get("else", True),)
    specification = specification_with(validator.META_SCHEMA["$schema"])
    for subschema in subschemas:
        scope = resolver.in_subresource(specification.create_resource(subschema))
        yield from _iter_applied_schemas(validator.evolve(schema=subschema, _resolver=scope), instance, subschema)
