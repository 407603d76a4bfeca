"""Translates one Nunjucks expression to Jinja.

The languages differ for missing values, lists and objects. An expression is adapted only where a test has such a value,
so most templates are unchanged.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_ACCESSOR = re.compile(rf"\.([^\W\d]\w*+)|\[\s*(\d{{1,9}}|{_STRING})\s*\]")
_PATH = rf"[^\W\d]\w*+(?:\.[^\W\d]\w*+|\[\s*(?:\d{{1,9}}|{_STRING})\s*\])*+"
_TOKEN = re.compile(
    rf"{_STRING}|(?P<operator>[=!]==)|(?P<prefix>\|\s*|\bis\s+(?:not\s+)?)(?P<function>\w+)|(?<![\w.])(?P<path>{_PATH})"
)
_GUARD = re.compile(r"\s*(?:\|\s*(?:default|d)\b|is\s+(?:not\s+)?(?:un)?defined|=(?!=))")
_KEYWORDS = {name: name for name in ("and", "or", "not", "in", "if", "else", "true", "false", "none", "range")}
_KEYWORDS |= {"null": "none", "undefined": "none"}
_FILTERS = {"dump": "to_json", "load": "from_json", "safe": "default('')"} | {
    name: name
    for name in (
        "abs", "capitalize", "d", "default", "first", "indent", "int", "join", "last", "length", "list", "lower",
        "replace", "reverse", "sort", "string", "sum", "title", "trim", "upper", "wordcount",
    )
}  # fmt: skip
_METHODS = {"toUpperCase": "upper", "toLowerCase": "lower", "trim": "strip", "split": "split"}
_RESERVED_NAMES = ("row", "trial")
_MISSING = object()


class UnsupportedSyntaxError(Exception):
    """The message names the construct, and completes "the template uses ..."."""


def _get_member(value: Any, key: str | int) -> Any:
    if isinstance(value, dict):
        return value.get(key, _MISSING)
    return value[key] if isinstance(value, list | str) and isinstance(key, int) and key < len(value) else _MISSING


def _describe_kind(value: Any) -> str:
    if isinstance(value, list):
        return "objects" if any(isinstance(item, dict) for item in value) else "list" if value else "empty list"
    return "missing" if value is _MISSING else "object" if isinstance(value, dict) else "scalar"


class ValueSamples:
    """The values that one path has in all tests."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._values = list(values)
        self.kinds = set(map(_describe_kind, self._values))
        self._members: dict[str | int, ValueSamples] = {}

    @property
    def is_plain_text(self) -> bool:
        """Whether every value is a string that does not start like JSON data."""
        return all(isinstance(value, str) and not value.lstrip().startswith(("{", "[")) for value in self._values)

    def get_member(self, key: str | int) -> ValueSamples:
        """Return the samples of the member or item `key`."""
        if key not in self._members:
            self._members[key] = ValueSamples(_get_member(value, key) for value in self._values)
        return self._members[key]

    def collect_items(self) -> ValueSamples:
        """Return the samples of a loop variable over these values."""
        lists = (value.values() if isinstance(value, dict) else value for value in self._values if _is_container(value))
        return ValueSamples(item for items in lists for item in items)


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict)


class ExpressionTranslator:
    """Translates the expressions of one template, whose variables have `samples`. Raises `UnsupportedSyntaxError`."""

    def __init__(self, samples: ValueSamples, environment: Mapping[str, str]) -> None:
        self._samples, self._environment = samples, environment
        self.local_names: dict[str, ValueSamples] = {"loop": ValueSamples(())}

    def find_samples(self, expression: str) -> ValueSamples:
        """Return the samples of `expression` if it is only a path, else none."""
        if not re.fullmatch(_PATH, expression := expression.strip()):
            return ValueSamples(())
        return self._list_steps(expression)[-1][1]

    def translate_output(self, source: str) -> str:
        """Return an expression that prints as JavaScript prints `source`."""
        expression, kinds = self.translate_expression(source), self.find_samples(source).kinds - {"missing"}
        if kinds <= {"scalar"}:
            return expression
        value = expression.strip()
        if kinds == {"object"} and "default" not in value:
            return " '[object Object]' "
        joined = f"{value} | join(',')"
        if "objects" in kinds:
            joined = f"(['[object Object]'] * {value} | length) | join(',') if {value} | first is mapping else {joined}"
        if kinds.isdisjoint(("scalar", "object")) and "objects" not in kinds:
            return f" {joined} "
        is_text = f"{value} is string or {value} is not sequence"
        return (
            f" '[object Object]' if {value} is mapping else {value} if {is_text} else '' if not {value} else {joined} "
        )

    def translate_condition(self, source: str) -> str:
        """In JavaScript, an empty list is true."""
        expression = self.translate_expression(source)
        has_empty_list = "empty list" in self.find_samples(source).kinds
        return f"{expression.rstrip()} or {expression.strip()} == [] " if has_empty_list else expression

    def translate_expression(self, source: str) -> str:
        """Return the Jinja form of `source`."""
        return _TOKEN.sub(self._translate_token, source)

    def _translate_token(self, match: re.Match[str]) -> str:
        if match["operator"]:
            return match[0][:2]
        if name := match["function"]:
            if not match["prefix"].startswith("|"):
                return match["prefix"] + _KEYWORDS.get(name, name)
            if name not in _FILTERS:
                raise UnsupportedSyntaxError(f"the filter '{name}'")
            return match["prefix"] + _FILTERS[name]
        if not (path := match["path"]) or path in _KEYWORDS:
            return _KEYWORDS.get(match[0], match[0])
        rest = match.string[match.end() : match.end() + 40]
        base, _, member = path.rpartition(".")
        if rest.startswith("("):
            if not base or member not in _METHODS:
                raise UnsupportedSyntaxError("a JavaScript function")
            return f"{self._translate_path(base, is_guarded=False)}.{_METHODS[member]}"
        if base and member == "length" and "object" not in self.find_samples(base).kinds:
            return f"({self._translate_path(base, is_guarded=False)} | length)"
        return self._translate_path(path, is_guarded=bool(_GUARD.match(rest)))

    def _list_steps(self, path: str) -> list[tuple[str, ValueSamples]]:
        """Return the source and the samples of each accessor of `path`, starting with its variable."""
        name = re.split(r"[.\[]", path, maxsplit=1)[0]
        samples = self.local_names.get(name) or self._samples.get_member(name)
        steps = [(f"row.{name}" if name in _RESERVED_NAMES and name not in self.local_names else name, samples)]
        for match in _ACCESSOR.finditer(path, len(name)):
            samples = samples.get_member(match[1] or (int(match[2]) if match[2].isdecimal() else match[2][1:-1]))
            steps.append((match[0], samples))
        return steps

    def _translate_path(self, path: str, *, is_guarded: bool) -> str:
        (expression, samples), *steps = self._list_steps(path)
        if expression == "_conversation" and "missing" in samples.kinds:
            raise UnsupportedSyntaxError("the replies of earlier tests")
        if expression == "env" and steps and samples.kinds == {"missing"}:
            if (name := steps[0][0].strip(".[]'\" ")) not in self._environment:
                raise UnsupportedSyntaxError(f"the environment variable {name}")
            return json.dumps(self._environment[name])
        for accessor, member_samples in steps:
            expression = f"({expression} | default({{}}))" if "missing" in samples.kinds else expression
            expression, samples = expression + accessor, member_samples
        return f"({expression} | default(''))" if "missing" in samples.kinds and not is_guarded else expression
