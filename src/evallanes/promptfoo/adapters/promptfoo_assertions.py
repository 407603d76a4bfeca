"""Runs promptfoo's Python assertions and transforms as evallanes checks. Written by `evallanes import promptfoo`.

Options:
    code            the body of a function of `output` and `context`
    file, function  or a script, relative to this file, and its function
    values          the text for each @@name@@ in `code`, inserted by `fill` and `literal`
    threshold       the minimum score; without it, any positive number passes
    negate          invert the verdict, unless the code raises
    config, test    members of `context`
"""

from __future__ import annotations

import ast
import asyncio
import importlib.util
import inspect
import json
import math
import re
import sys
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

RESPONSE_KEYS = {"metadata", "tokenUsage", "cost", "raw", "logProbs", "finishReason", "guardrails", "sessionId"}


class UnavailableError(BaseException):
    """A grader error. It is not an `Exception`, so that the user's code does not handle it and pass."""


class PartialDict(dict[str, Any]):
    """`values`, without the keys in `unavailable_keys`, which promptfoo has and evallanes does not."""

    def __init__(self, values: dict[str, Any], *unavailable_keys: str) -> None:
        super().__init__(values)
        self.unavailable_keys = unavailable_keys

    def __missing__(self, key: str) -> Any:
        raise UnavailableError(key) if key in self.unavailable_keys else KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        """Like `dict.get`, but raise `UnavailableError` for an unavailable key."""
        return self[key] if key in self or key in self.unavailable_keys else default


def run_assertion(trial: Any) -> dict[str, Any]:
    """Call the assertion in `trial.options`, and apply promptfoo's rules to its result."""
    options = trial.options
    function = import_function(options, "get_assert") if "file" in options else None
    try:
        result = call_function(function or compile_function(options), trial)
        return interpret_result(result, options.get("threshold"), is_negated=options.get("negate", False))
    except UnavailableError as error:
        raise LookupError(f"promptfoo's {error} is not available") from None
    except Exception as error:
        return {"pass": False, "reason": f"The assertion raised {error!r}"}


def run_transform(trial: Any) -> Any:
    """Return the result of the transform in `trial.options`."""
    try:
        return call_function(import_function(trial.options, "get_transform"), trial, is_transform=True)
    except UnavailableError as error:
        raise LookupError(f"promptfoo's {error} is not available") from None


def call_function(function: Any, trial: Any, *, is_transform: bool = False) -> Any:
    """Call `function` with promptfoo's `output` and `context`."""
    options, output = trial.options, get_output(trial)
    # promptfoo_provider.py or .mjs sets the computed variables and prompt, and members of the response.
    members = dict([None, *(event["arguments"] for event in trial.events if event["kind"] == "message")][-1] or {})
    variables, prompt = members.pop("vars", trial.row), members.pop("prompt", trial.prompt)
    response = {key: value for key, value in members.items() if value is not None}
    context = {
        "prompt": {"label": prompt} if is_transform else prompt,
        "vars": variables,
        "test": PartialDict({"vars": variables, **options.get("test", {})}, "assert", "options", "metadata"),
        "providerResponse": PartialDict({"output": output, **response}, *(RESPONSE_KEYS - members.keys())),
        **({"metadata": response["metadata"]} if "metadata" in response else {}),
        **({"config": options["config"]} if "config" in options else {}),
    }
    result = function(output, PartialDict(context, "provider", "logProbs", "trace", *({"metadata"} - members.keys())))
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def get_output(trial: Any) -> Any:
    """Return promptfoo's `output`: the provider's text, its data, or its tool calls in OpenAI's format."""
    if trial.tool_calls and not trial.answer:
        return [
            {"type": "function", "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}
            for call in trial.tool_calls
        ]
    names = [event["name"] for event in trial.events if event["kind"] == "message"]
    return trial.output if names[-1:] == ["data"] else trial.answer


def interpret_result(result: Any, threshold: float | None, *, is_negated: bool) -> dict[str, Any]:
    """Return the verdict for `result`: a boolean, a number, a mapping, or one of these as text."""
    if isinstance(result, str) and result.lower() in ("true", "false"):
        result = result.lower() == "true"
    if isinstance(result, bool):
        return {"pass": result != is_negated}
    if isinstance(result, str) and result.startswith("{"):
        result = json.loads(result)
    if isinstance(result, dict):
        is_passed, score, reason = result.get("pass", result.get("pass_")), result["score"], result["reason"]
        if not (isinstance(is_passed, bool) and isinstance(reason, str)) or isinstance(score, bool):
            raise TypeError("the result needs a boolean `pass`, a numeric `score` and a text `reason`")
        is_passed = is_passed and (threshold is None or score >= threshold)
    else:
        score, reason = float(result), ""
        is_passed = score > 0 if threshold is None else score >= threshold
    if not math.isfinite(score):
        raise ValueError("the score is not finite")
    return {"pass": bool(is_passed) != is_negated, "score": min(max(score, 0), 1), "reason": reason}


def import_function(options: dict[str, Any], default_name: str) -> Any:
    """Return the function that `options` names."""
    function = import_script((Path(__file__).parent / options["file"]).resolve())
    for name in options.get("function", default_name).split("."):
        function = getattr(function, name)
    return function


@cache
def import_script(path: Path) -> Any:
    """Import the file at `path`, which may import its siblings."""
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(f"promptfoo_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compile_function(options: dict[str, Any]) -> Any:
    """Return the function whose body is the option `code`."""
    values = options.get("values", {})
    namespace = {
        "json": json,
        "fill": lambda text: re.sub(r"@@(\w+)@@", lambda match: str(values.get(match[1], match[0])), text),
        "literal": lambda name: ast.literal_eval(str(values[name]).strip()),
    }
    exec(f"def main(output, context):\n{textwrap.indent(options['code'], '    ')}", namespace)
    return namespace["main"]
