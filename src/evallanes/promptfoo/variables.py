"""Computes the final values of a test's variables: list expansion, files and references to other variables."""

import base64
import mimetypes
import re
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.context import (
    FILE_PREFIX,
    ImportContext,
    ImportedTest,
    is_script_reference,
    split_function_reference,
)
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.nunjucks import MARKUP, SIMPLE_OUTPUT, InvalidTemplateError
from evallanes.promptfoo.values import list_one_or_more, to_compact_json, to_javascript_string

MAX_TESTS = 1_000_000
MAX_VARIABLE_CHARACTERS = 16 * 2**20
_MAX_REFERENCE_PASSES = 5
_REFERENCED_NAME = re.compile(r"\{\{-?\s*([^\W\d]\w*)")
_VARIABLE_FUNCTION = re.compile(r"\b(?:get_var|export\s+default|as\s+default|module\.exports|exports\.default)\b")


def create_count_error(location: SourceLocation) -> InputError:
    """Return the error for exceeding `MAX_TESTS` at `location`."""
    return InputError(Diagnostic(location, f"there are more than {MAX_TESTS:,} tests", "Split the config."))


def load_variables(node: Node, context: ImportContext) -> dict[str, Any]:
    """Return the `vars` at `node`: a mapping, or the paths of files with one. Raises `UntranslatableError`."""
    if isinstance(node.value, dict):
        return dict(node.value)
    variables: dict[str, Any] = {}
    directory = (context.project.root / node.location.file).parent
    for item in list_one_or_more(node):
        for path in context.resolve_glob(str(item.value), item.location, directory):
            if not isinstance(mapping := context.documents.load_document(path).value, dict):
                raise UntranslatableError(item.location, "this file of variables is not a mapping", "Correct it.")
            context.credentials.register_variables(mapping)
            variables |= mapping
    return variables


def expand_variables(
    variables: dict[str, Any], location: SourceLocation, context: ImportContext
) -> list[dict[str, Any]]:
    """Return one copy of `variables` for each combination of its string lists and file patterns."""
    axes = {}
    for name, value in variables.items():
        if isinstance(value, list) and value and isinstance(value[0], str):
            axes[name] = value
        elif isinstance(value, str) and value.startswith(FILE_PREFIX) and "*" in value:
            axes[name] = [f"{FILE_PREFIX}{path}" for path in context.resolve_glob(value, location)]
    if not axes:
        return [variables]
    if prod(map(len, axes.values())) > MAX_TESTS:
        raise create_count_error(location)
    return [variables | dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def resolve_variables(test: ImportedTest, context: ImportContext, *, renders_values: bool) -> None:
    """Replace the variables of `test` with their final values. Raises `UntranslatableError`.

    `renders_values` is whether promptfoo renders them as templates, which it does unless the prompt is JSON.
    """
    variables, template_names = test.variables, []
    for name, value in variables.items():
        if isinstance(value, str):
            if value.startswith((FILE_PREFIX, "package:")):
                value = _read_variable_file(name, value, test, context)
            variables[name] = value.removesuffix("\n")
            if "{" in value and MARKUP.search(value):
                template_names.append(name)
    if any(test.reads_computed_variable(variables[name]) for name in template_names):
        message = "a variable's template reads a variable that a script computes"
        raise UntranslatableError(test.location, message, "Compute both in the script.")
    original_values = {name: variables[name] for name in template_names}
    for name in template_names * _MAX_REFERENCE_PASSES:
        if (match := SIMPLE_OUTPUT.search(variables[name])) and match[1] in variables:
            variables[name] = variables[name].replace(match[0], to_javascript_string(variables[match[1]]), 1)
            if len(variables[name]) > MAX_VARIABLE_CHARACTERS:
                raise InputError(Diagnostic(test.location, f"'{name[:60]}' expands to over 16 MiB", "Shorten it."))
    for name in template_names:
        if renders_values and set(_REFERENCED_NAME.findall(variables[name])) <= {*variables, "env"}:
            with suppress(InvalidTemplateError):  # The text only resembles a template.
                variables[name] = context.templates.render_template(variables[name], variables, test.location)
        if variables[name] != original_values[name]:
            test.variable_files.pop(name, None)


def _read_variable_file(name: str, reference: str, test: ImportedTest, context: ImportContext) -> str:
    if not reference.startswith(FILE_PREFIX):
        hint = "Compute it in a script, or save its values in a dataset."
        raise UntranslatableError(test.location, f"a package computes the variable '{name[:60]}'", hint)
    path = context.resolve_path(reference, test.location)
    if is_script_reference(reference):
        if not _VARIABLE_FUNCTION.search(context.read_text(path)):
            message = f"the script of the variable '{name[:60]}' has no default export or `get_var`"
            raise UntranslatableError(test.location, message, "promptfoo runs it too. To use its text, rename it .txt.")
        test.script_variables[name] = context.adapter_needs.variable_scripts[reference] = path
        return reference
    if "transformVars" in test.options:
        message = f"'transformVars' runs before the file of the variable '{name[:60]}' is read"
        raise UntranslatableError(test.location, message, "Compute the variable in a script.")
    media_type = mimetypes.guess_file_type(path)[0] or ""
    if path.suffix in (".yaml", ".yml"):
        return to_compact_json(context.documents.load_document(path).value)
    if media_type.startswith("image/"):
        return f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"
    if media_type.startswith(("audio/", "video/", "application/pdf")):
        raise UntranslatableError(test.location, f"the variable '{name[:60]}' is {media_type}", "Use `attachments`.")
    test.variable_files[name] = path
    return context.read_text(path).strip()


def share_variable_transform(tests: list[ImportedTest], context: ImportContext) -> None:
    """Add the `transformVars` of `tests` to every agent. Raises `UntranslatableError` unless they all share it."""
    nodes = [test.options.get("transformVars") for test in tests]
    if not (node := next(filter(None, nodes), None)):
        return
    if not isinstance(code := node.value, str) or not all(other and other.value == code for other in nodes):
        message = "'transformVars' is not the same code for all tests"
        raise UntranslatableError(node.location, message, "Move it to `defaultTest`, or compute variables in scripts.")
    if code.startswith(FILE_PREFIX):
        reference, function = split_function_reference(code)
        path = context.resolve_path(reference, node.location)
        function = function or ("get_transform" if path.suffix == ".py" else None)
    elif context.credentials.redact(code) == code:
        body = code if "\n" in code else f"return {code}"
        text = f"module.exports = function (vars, context) {{\n{body.rstrip()}\n}};\n"
        files, function = context.output_files, None
        path = files.directory / files.add_file("transform_vars.cjs", text)
    else:
        raise UntranslatableError(node.location, "'transformVars' contains a credential", "Read it from `process.env`.")
    context.adapter_needs.variable_transform = path, function
    message = "'transformVars' runs in each trial, which fails if it returns a `file://` value or a list of strings"
    context.findings.add_difference(node.location, message, "promptfoo expands those.")
