"""The jobs of the `python` check."""

from __future__ import annotations

import inspect
import json
import numbers
import traceback
from functools import cache
from types import SimpleNamespace
from typing import Any

from evallanes.pyworker.runtime.functions import find_function, resolve_awaitable

AVAILABLE_PARAMETERS = (
    "answer",
    "raw_answer",
    "output",
    "prompt",
    "messages",
    "context",
    "row",
    "tool_calls",
    "events",
    "state",
    "options",
    "trial",
)


@cache
def _get_parameter_names(target: str, directory: str) -> list[str]:
    signature = inspect.signature(find_function(target, directory)[1])
    parameter_names = [name for name in AVAILABLE_PARAMETERS if name in signature.parameters]
    signature.bind(**dict.fromkeys(parameter_names))
    return parameter_names


def load(
    target: str, directory: str, *, needs_verdict: bool = False, lists_parameters: bool = False
) -> str | list[str] | None:
    """Import `target` from `directory`, verify its signature and return its source file.

    With `needs_verdict`, reject a function that is annotated to return only a score. With `lists_parameters`, return
    its parameter names instead.
    """
    parameter_names = _get_parameter_names(target, directory)
    if lists_parameters:
        return parameter_names
    if needs_verdict and inspect.signature(find_function(target, directory)[1]).return_annotation in (float, "float"):
        raise TypeError(f"{target} returns float")
    return getattr(find_function(target, directory)[0], "__file__", None)


def run(target: str, directory: str, trial: dict[str, Any]) -> dict[str, Any]:
    """Call `target` from `directory` with the fields of `trial`. Return its `returned` value or failed `assertion`."""
    available_arguments = {**trial, "trial": SimpleNamespace(**trial)}
    if "raw_answer" in _get_parameter_names(target, directory) and "raw_answer" not in trial:
        raise LookupError("raw_answer is unavailable in a regrade, because reasoning is never stored")
    try:
        verdict = resolve_awaitable(
            find_function(target, directory)[1](
                **{
                    name: available_arguments[name]
                    for name in _get_parameter_names(target, directory)
                    if name != "options" or name in trial  # Otherwise the parameter's default applies.
                }
            )
        )
    except AssertionError as error:
        return {"assertion": str(error) or traceback.extract_tb(error.__traceback__)[-1].line or ""}
    return {"returned": json.loads(json.dumps(verdict, default=_convert_scalar))}


def _convert_scalar(value: Any) -> Any:
    """Convert a `Decimal`, a `Fraction` or a NumPy scalar. Any other `value` becomes text, which is not a verdict."""
    if type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    return float(value) if isinstance(value, numbers.Number) else f"<{type(value).__name__}>"  # type: ignore[arg-type]
