"""Translates JavaScript and Python assertions and transforms to calls of the generated adapters."""

import ast
import json
import re
from typing import Any

from evallanes.config.credential_detection import CREDENTIAL_PATTERN
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.assertions.assertion import Assertion, Entry, NunjucksText
from evallanes.promptfoo.assertions.inline_code import UnsupportedTemplateError, build_function_body, extract_templates
from evallanes.promptfoo.context import FILE_PREFIX, SCRIPT_SUFFIXES, split_function_reference
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.values import TemplateText, to_compact_json

_ADAPTERS = {
    "javascript": ("promptfoo_assertions.mjs", {"assertion": "runAssertion", "transform": "runTransform"}),
    "python": ("promptfoo_assertions.py", {"assertion": "run_assertion", "transform": "run_transform"}),
}
_MEMBER = r"""(?:\??\.(?:get\()?|\[)["']?"""
_CONTEXT_MEMBER = re.compile(
    rf"\b(?:context|ctx){_MEMBER}(trace|logProbs|metadata|provider)\b"
    rf"""|\bproviderResponse\b["']?(?:, *\{{\}})?[\])]?{_MEMBER}"""
    r"(metadata|tokenUsage|cost|raw|logProbs|finishReason|guardrails|sessionId)\b"
)
_UNAVAILABLE_KEYS = frozenset({"trace", "logProbs", "provider"})
_CREDENTIAL_SETTING = re.compile(r'(?i)(?:api_?key|secret|password|token|authorization)":"[^"{]')


def translate_script(assertion: Assertion) -> Entry:
    """Translate `javascript` or `python`. The adapter applies `threshold` and `not-`, as promptfoo's rules differ."""
    value = assertion.get_setting("value")
    if not isinstance(value, str):
        raise assertion.create_value_error("text")
    if _is_script_reference(value):
        language, options, source = _translate_reference(assertion, value)
    else:
        language, options = assertion.type, _translate_inline_code(assertion)
        source = options["code"]
    if language != assertion.type:
        raise assertion.create_error(f"'{assertion.type}' names a file in another language", "Change its 'type'.")
    assertion.report_difference(
        "a script that throws fails, as in promptfoo, but one that cannot be loaded or takes 60 s is a grader error",
        "Scores are clamped to 0 to 1, and `namedScores` are ignored: give each its own check with a `metric`.",
    )
    settings = {"threshold": assertion.get_number("threshold"), "config": assertion.get_setting("config")}
    options |= {key: setting for key, setting in settings.items() if setting is not None}
    if assertion.is_negated:
        options["negate"] = True
    if re.search(rf"""\btest\b["']?[\])]?{_MEMBER}(?:metadata|description)|{_MEMBER}test\b(?!\()""", source):
        assertion.depends_on_test = True
        options["test"] = {"description": assertion.test.description, "metadata": assertion.test.metadata}
    return _create_adapter_call(assertion, language, "assertion", options, source)


def translate_transform(assertion: Assertion, node: Node) -> Entry:
    """Translate the `transform` at `node` to one step of a native `transform`. Its code is not a template."""
    code = node.value
    if not isinstance(code, str) or (code.startswith(FILE_PREFIX) and not _is_script_reference(code)):
        raise UntranslatableError(node.location, "'transform' is not JavaScript or a script", "Write it as a function.")
    if _is_script_reference(code):
        language, options, source = _translate_reference(assertion, code)
    else:
        language, options, source = "javascript", {"code": code if "\n" in code else f"return {code}"}, code
    return _create_adapter_call(assertion, language, "transform", options, source)


def _is_script_reference(value: str) -> bool:
    return value.startswith(FILE_PREFIX) and split_function_reference(value)[0].endswith(SCRIPT_SUFFIXES)


def _translate_reference(assertion: Assertion, reference: str) -> tuple[str, dict[str, Any], str]:
    """Return the language, the adapter's options and the source text of the script that `reference` names."""
    name, function_name = split_function_reference(reference)
    path = assertion.context.resolve_path(name, assertion.location)
    options = {"file": assertion.context.output_files.get_relative_path(path)}
    if function_name:
        options["function"] = function_name
    return "python" if path.suffix == ".py" else "javascript", options, assertion.context.read_text(path)


def _translate_inline_code(assertion: Assertion) -> dict[str, Any]:
    code, language = assertion.load_value(), assertion.type
    options: dict[str, Any] = {}
    if not isinstance(code, str):
        raise assertion.create_value_error("text")
    if isinstance(code, NunjucksText):
        template = assertion.context.templates.translate_template(str(code), assertion.location)
        code, options = _extract_values(assertion, code) if isinstance(template, TemplateText) else (template, {})
    body = build_function_body(str(code), language)
    if not re.search(r"\breturn\b", body):
        message = "inline code has no `return`, so its assertion always fails, as in promptfoo"
        assertion.context.findings.add_difference(assertion.location, message, "Add `return` to its `code`.")
    return {"code": body, **options}


def _extract_values(assertion: Assertion, source: str) -> tuple[str, dict[str, Any]]:
    parse_literal = ast.literal_eval if assertion.type == "python" else json.loads
    try:
        code, templates, literal_names = extract_templates(source, assertion.type)
        for name in literal_names:
            parse_literal(assertion.render_text(NunjucksText(templates[name])).strip())
    except UnsupportedTemplateError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        message = "a template inserts a variable into inline code as code"
        raise assertion.create_error(message, "Read the variable from `context`, and import again.") from None
    assertion.report_difference(
        "variables in inline code are passed as data",
        "In promptfoo their quotes and backslashes are parsed as code; here they are plain characters.",
    )
    values = {name: assertion.translate_text(NunjucksText(template)) for name, template in templates.items()}
    return code, {"values": values}


def _create_adapter_call(assertion: Assertion, language: str, role: str, options: dict[str, Any], source: str) -> Entry:
    settings_text = to_compact_json(options.get("config"))
    if CREDENTIAL_PATTERN.search(settings_text + options.get("code", "")) or _CREDENTIAL_SETTING.search(settings_text):
        message = "a script's code or 'config' appears to contain an API key, which was not copied"
        raise assertion.create_error(message, "Read it from the environment, and import again.")
    has_model = any(config is not None for config in assertion.context.provider_configs)
    for key in sorted({match[1] or match[2] for match in _CONTEXT_MEMBER.finditer(source)}):
        if key == "tokenUsage" or not (has_model or key in _UNAVAILABLE_KEYS):
            assertion.context.adapter_needs.response_keys.add(key)
            continue
        message = f"a script reads `{key}` of promptfoo's context, which evallanes does not have for this provider"
        hint = "Return that data as part of the output, or read `tool_calls` and `trial` in a native check."
        if "function" not in options:
            raise assertion.create_error(message, hint)
        assertion.report_difference(f"{message}; reading it is a grader error", hint)  # It may be another function.
    if re.search(rf"\b(?:context|ctx){_MEMBER}prompt\b", source):
        hint = "In promptfoo it is JSON."
        assertion.report_difference("for a chat prompt, a script's `context.prompt` is a transcript in text", hint)
    file_name, function_names = _ADAPTERS[language]
    function = f"{assertion.context.output_files.add_adapter(file_name)}:{function_names[role]}"
    return {language: {"function": function, "options": options}}
