"""Describes validation errors in the words of the forms, without quoting the input."""

from collections.abc import Mapping
from typing import Any

_FIELD_LABELS = {
    "max_cost_usd": "The cap",
    "latest": "The number of latest interactions",
    "repeats": "The number of repeats",
    "models": "The list of models",
    "criteria": "The list of criteria",
    "contains": "A pattern",
    "not_contains": "A pattern",
    "judge": "A statement for the judge",
    "results": "A results.json file",
    "worker": "The machine",
    "before": "The page",
}
_LIST_ITEM_LABELS = {"models": "A model's name", "suites": "A suite's name", "candidates": "A candidate's name"}
_REQUIREMENTS = {
    "missing": "is required",
    "string_too_short": "is required",
    "greater_than": "must be greater than {gt:,.10g}",
    "greater_than_equal": "must be at least {ge:,.10g}",
    "less_than": "must be less than {lt:,.10g}",
    "less_than_equal": "must be at most {le:,.10g}",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "finite_number": "must be a number",
    "string_too_long": "must have at most {max_length:,} characters",
    "too_long": "must have at most {max_length:,} entries",
    "literal_error": "must be {expected}",
}


def format_form_error(error: Mapping[str, Any]) -> str:
    """Return a sentence for the pydantic `error`, such as "The cap must be greater than 0."."""
    location = error["loc"][:-1] if error["type"] == "extra_forbidden" else error["loc"]
    name = next((key for key in reversed(location) if isinstance(key, str)), "request")
    label = _FIELD_LABELS.get(name) or f"The {name.replace('_', ' ')}"
    if location and isinstance(location[-1], int):
        label = _LIST_ITEM_LABELS.get(name, label)
    requirement = _REQUIREMENTS.get(error["type"], "is not valid")
    if error["type"] == "string_pattern_mismatch" and "body" in location:
        requirement = "must be one line of text"
    return f"{label} {requirement.format_map(error.get('ctx', {}))}."
