"""Translates the assertions that validate a model's tool calls against the provider's definitions."""

from typing import Any

from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.assertions.assertion import MARKUP, Assertion, Entry
from evallanes.promptfoo.assertions.scripts import translate_transform
from evallanes.promptfoo.assertions.text_checks import normalize_schema
from evallanes.promptfoo.values import to_compact_json

_NO_PARAMETERS = {"type": "object", "additionalProperties": False}
# An output that has no valid calls becomes an empty list, which the schema rejects.
_PARSE_CALLS = """try {{
  return {}.map((call) => ({{ name: call.name, arguments: JSON.parse(call.arguments) }}));
}} catch {{
  return [];
}}
"""
_TOOL_CALLS, _FUNCTION_CALLS = (
    "(output.tool_calls ?? output).map((call) => call.function)",
    "[output.function_call ?? output]",
)


def translate_valid_calls(assertion: Assertion) -> Entry:
    """Translate `is-valid-openai-tools-call` or `is-valid-openai-function-call` to a schema of the parsed calls."""
    assertion.depends_on_test = True
    key = "tools" if "tools" in assertion.type else "functions"
    option, configs = assertion.test.options.get(key), assertion.context.provider_configs
    values = [option.value if option else (config or {}).get(key, []) for config in configs]
    items = assertion.context.inline_files(values[0], assertion.location) if values else None
    is_shared = None not in configs and all(value == values[0] for value in values)
    if not (is_shared and isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        message = f"'{assertion.type}' needs model providers that all have the same list of '{key}'"
        raise assertion.create_error(message, "Use `tool_called`, with `arguments`.")
    if MARKUP.search(text := to_compact_json(items)) or '"$ref"' in text or (assertion.is_negated and not items):
        message = f"'{assertion.type}' has '{key}' that are missing, or contain a template or '$ref'"
        raise assertion.create_error(message, "Use `tool_called`, with `arguments`.")
    definitions = [item.get("function", {}) if key == "tools" else item for item in items]
    schemas = [_build_call_schema(definition) for definition in definitions if "name" in definition]
    if not schemas:
        message = f"the provider has no '{key}', so '{assertion.type}' always fails, as in promptfoo"
        assertion.context.findings.add_difference(assertion.location, message, "Use `tool_called`.")
    schema = {"type": "array", "minItems": 1, "items": {"anyOf": schemas} if schemas else False}
    code = _PARSE_CALLS.format(_TOOL_CALLS if key == "tools" else _FUNCTION_CALLS)
    check = assertion.apply_negation({"json_schema": {"schema": normalize_schema(assertion, schema)}})
    return check | {"transform": translate_transform(assertion, Node(code, assertion.location))}


def _build_call_schema(definition: dict[str, Any]) -> dict[str, Any]:
    properties = {"name": {"const": definition["name"]}, "arguments": definition.get("parameters", _NO_PARAMETERS)}
    return {"required": ["name", "arguments"], "properties": properties}
