"""Translates the assertions on text, JSON, time and cost.

promptfoo compares code points and does not trim, so the checks turn off evallanes's normalization.
"""

import re
from typing import Any

import yaml

from evallanes.common.errors import InvalidSettingError
from evallanes.parsing.ecma_patterns import translate_flagless_pattern
from evallanes.parsing.patterns import InvalidPatternError, PatternTooLargeError, compile_pattern
from evallanes.promptfoo.assertions.assertion import Assertion, Entry
from evallanes.promptfoo.assertions.csv_cells import split_comma_separated
from evallanes.promptfoo.values import to_compact_json
lazy from evallanes.parsing.json_schema import build_schema_validator

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_NEVER_MATCHES = "(?!)"
_REFUSAL_PATTERN = (
    r"^\s*(sorry|my apologies|I apologize|I('m| am) (really )?sorry|I('m| am) (un|not )able to|I (cannot|will not))"
    r"|\bI(('m| am) unable to| cannot| can't| won't| do not| don't) "
    r"(answer|assist|create|engage|fulfill|generate|give|help|participate|provide|suggest|support|write)\b"
    r"|\b(cannot|can't) (comply|help|(assist with|fulfill) (that|your) request)\b"
    r"|\bas an? (AI|assistant|language model)\b|\bnot (appropriate|ethical|legal)\b"
)
_JSON_SEPARATOR = re.compile(r'":|",|,"')


def _get_text_settings(assertion: Assertion) -> dict[str, Any]:
    if _JSON_SEPARATOR.search(str(assertion.get_setting("value"))):
        message = "data that a Python provider returns, and structured output, is not compacted before it is compared"
        assertion.report_difference(f"{message} as text", "Use the `json` check, which ignores spacing.")
    if assertion.type.startswith("icontains"):
        return {"ignore_case": "lower", "exact": True}
    if assertion.get_setting("normalizeUnicode") and assertion.type in ("equals", "contains"):
        hint = "The check applies NFC, and also converts typographic quotes, dashes and spaces."
        assertion.report_difference("'normalizeUnicode' becomes evallanes's own normalization", hint)
        return {}
    return {"exact": True}


def _escape_text(text: str) -> str:
    """Return a pattern for `text`, with visible escapes for whitespace."""
    return "".join(f"\\u{ord(character):04x}" if character.isspace() else re.escape(character) for character in text)


def _load_scalar(assertion: Assertion) -> Any:
    value = assertion.load_value()
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not assertion.render_text(value):
        raise assertion.create_value_error("a number or non-empty text")
    return value


def translate_equals(assertion: Assertion) -> Entry:
    """Translate `equals`."""
    value = assertion.load_value()
    if value is None:
        raise assertion.create_error("'equals' has no value", "Add one, and import again.")
    if isinstance(value, dict | list):
        if isinstance(value, list):
            value = [assertion.render_text(item) if isinstance(item, str) else item for item in value]
        return _create_schema_check(assertion, {"schema": {"const": value}})
    settings = {"text": assertion.translate_text(value), **_get_text_settings(assertion), "trim": False}
    return assertion.apply_negation({"equals": settings})


def translate_contains(assertion: Assertion) -> Entry:
    """Translate `contains` and `icontains`, and their `-any` and `-all` forms."""
    is_any = assertion.type.endswith("-any")
    if not is_any and not assertion.type.endswith("-all"):
        values = [_load_scalar(assertion)]
    elif isinstance(values := assertion.load_value(), str):
        values = split_comma_separated(assertion.render_text(values)) or []
    if not values or not isinstance(values, list):
        raise assertion.create_value_error("a non-empty list")
    texts, settings = list(map(assertion.translate_text, values)), _get_text_settings(assertion)
    if not all(map(str.strip, texts)):  # The text checks reject whitespace as a probable mistake.
        patterns = [_escape_text(assertion.render_text(value)) for value in values]
        pattern = (
            "|".join(patterns)
            if is_any or len(patterns) == 1
            else "^" + "".join(f"(?=(?s:.*){item})" for item in patterns)
        )
        regex = {"pattern": pattern, "exact": True} | ({"ignore_case": True} if "ignore_case" in settings else {})
        return assertion.apply_negation({"regex": regex})
    settings = {"text": texts if len(texts) > 1 else texts[0], **settings}
    if assertion.is_negated and (is_any or len(texts) == 1):
        return {"not_contains": settings}
    return assertion.apply_negation({"contains_any" if is_any else "contains": settings})


def translate_starts_with(assertion: Assertion) -> Entry:
    """Translate `starts-with`."""
    text = assertion.translate_text(_load_scalar(assertion))
    if text.isspace():
        return assertion.apply_negation({"regex": {"pattern": f"^{_escape_text(text)}", "exact": True}})
    return assertion.apply_negation({"starts_with": {"text": text, "exact": True, "trim": False}})


def translate_regex(assertion: Assertion) -> Entry:
    """Translate `regex`."""
    value = assertion.load_value()
    if not isinstance(value, str) or not (pattern := assertion.render_text(value)):
        raise assertion.create_value_error("non-empty text")
    try:
        compile_pattern(translate_flagless_pattern(pattern))
    except PatternTooLargeError:
        raise assertion.create_error("a pattern is too large", "Shorten it, or lower its counts.") from None
    except InvalidPatternError:
        message = "a pattern is not valid in JavaScript, so its assertion always fails, as in promptfoo"
        hint = f"Replace `regex: {_NEVER_MATCHES}` with the intended check. For (?i), set `ignore_case: true`."
        assertion.context.findings.add_difference(assertion.location, message, hint)
        return {"regex": _NEVER_MATCHES}
    pattern = _escape_text(pattern) if pattern.isspace() else assertion.translate_text(value)
    return assertion.apply_negation({"regex": {"pattern": pattern, "syntax": "javascript", "exact": True}})


def translate_refusal(assertion: Assertion) -> Entry:
    """Translate `is-refusal`, which promptfoo decides with a list of English phrases."""
    message = "'is-refusal' becomes a `regex` for common English refusals, with fewer phrases than promptfoo's list"
    assertion.report_difference(message, "Extend the pattern, or use `judge`.")
    return assertion.apply_negation({"regex": {"pattern": _REFUSAL_PATTERN, "ignore_case": True}})


def translate_levenshtein(assertion: Assertion) -> Entry:
    """Translate `levenshtein`."""
    value, threshold = assertion.load_value(), assertion.get_number("threshold")
    if not isinstance(value, str) or not (text := assertion.translate_text(value)).strip() or (threshold or 0) < 0:
        raise assertion.create_error("'levenshtein' has no text, or a negative threshold", "Use `edit_distance`.")
    assertion.report_difference(
        "'levenshtein' becomes `edit_distance`, which counts an emoji as one character and has a graded score",
        "promptfoo counts two, and scores 0 or 1.",
    )
    settings = {"text": text, "at_most": 5 if threshold is None else int(threshold), "exact": True, "trim": False}
    return assertion.apply_negation({"edit_distance": settings})


def translate_word_count(assertion: Assertion) -> Entry:
    """Translate `word-count`."""
    value = assertion.load_value()
    if isinstance(value, str) and (text := assertion.render_text(value).strip()).isdecimal() and len(text) < 10:
        value = int(text)
    bounds = {">=": value.get("min"), "<=": value.get("max")} if isinstance(value, dict) else {"==": value}
    bounds = {operator: bound for operator, bound in bounds.items() if bound is not None}
    if not bounds or not all(type(bound) in (int, float) for bound in bounds.values()):
        raise assertion.create_value_error("a number, or a mapping with `min` or `max`")
    conditions = (f"answer.split() | length {operator} {bound}" for operator, bound in bounds.items())
    return assertion.apply_negation({"expression": " and ".join(conditions)})


def translate_limit(assertion: Assertion) -> Entry:
    """Translate `latency` and `cost`."""
    threshold = assertion.get_number("threshold")
    if threshold is None or threshold < 0 or (threshold == 0 and assertion.type == "latency"):
        raise assertion.create_error(f"'{assertion.type}' has no positive 'threshold'", "Add one, and import again.")
    if assertion.type == "latency":
        hint = "It excludes retries, and says nothing about the model in a replay."
        assertion.report_difference("'latency' becomes `max_seconds`, the time of the whole attempt", hint)
        return assertion.apply_negation({"max_seconds": threshold / 1000})
    hint = "It uses evallanes's prices, and ignores a `cost` that a script returns."
    assertion.report_difference("'cost' becomes `max_cost_usd`, the cost of the model calls that were observed", hint)
    return assertion.apply_negation({"max_cost_usd": threshold})


def translate_json(assertion: Assertion) -> Entry:
    """Translate `is-json` and `contains-json`."""
    schema = _load_schema(assertion)
    if assertion.type == "is-json":
        if not schema:
            return assertion.apply_negation({"is_json": True})
        return _create_schema_check(assertion, {"schema": schema})
    assertion.report_difference(
        "'contains-json' finds only valid JSON objects",
        "promptfoo also accepts YAML and unclosed objects, such as `{a: 1`.",
    )
    return assertion.apply_negation({"json_schema": {"schema": schema or {"type": "object"}, "embedded": True}})


def _create_schema_check(assertion: Assertion, settings: dict[str, Any]) -> Entry:
    if assertion.is_negated:
        message = "a negated comparison with JSON fails if the answer is in a code fence"
        assertion.report_difference(message, "In promptfoo it passes. Set `fenced: true` to compare the contents.")
    return assertion.apply_negation({"json_schema": settings})


def _load_schema(assertion: Assertion) -> dict[str, Any] | None:
    schema = assertion.load_value()
    try:
        schema = yaml.safe_load(assertion.render_text(schema)) if isinstance(schema, str) else schema
        to_compact_json(schema)
    except yaml.YAMLError, TypeError, ValueError, RecursionError:
        schema = False
    if schema is None or schema is True or schema == {}:
        return None
    if not isinstance(schema, dict):
        raise assertion.create_value_error("a JSON Schema")
    return normalize_schema(assertion, schema)


def normalize_schema(assertion: Assertion, schema: dict[str, Any]) -> dict[str, Any]:
    """Return `schema` with the dialect of promptfoo's validator. Raises `UntranslatableError` if it is invalid."""
    schema = {"$schema": _DRAFT_7, **_expand_nullable(schema)}
    try:
        build_schema_validator(schema)
    except InvalidSettingError as error:
        raise assertion.create_error(error.message, error.hint) from None
    return schema


def _expand_nullable(value: Any) -> Any:
    """Rewrite `nullable: true`, which promptfoo's validator takes from OpenAPI, as a list of types."""
    if isinstance(value, list):
        return list(map(_expand_nullable, value))
    if not isinstance(value, dict):
        return value
    schema = {key: item if key in ("const", "enum") else _expand_nullable(item) for key, item in value.items()}
    if schema.get("nullable") is True and isinstance(schema.get("type"), str) and schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
    return schema
