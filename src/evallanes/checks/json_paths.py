"""The `json` check."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from evallanes.checks.base import Check, Evidence, Missed
from evallanes.common.text import Cell, to_text
from evallanes.config.base import DataMapping, create_validation_error
from evallanes.parsing.cell_decoding import decode_for_comparison
from evallanes.parsing.code_fences import unwrap_code_fence
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import parse_output

_MISSING = object()
_INVALID_PATH = re.compile(r"^\$?\.|\.\.|\[(-?\d+|\*)]")


def _validate_path(path: str) -> str:
    if _INVALID_PATH.search(path):
        raise create_validation_error("has an invalid path", "Join keys and indexes with dots, as in items.0.id.")
    return path


DottedPath = Annotated[str, AfterValidator(_validate_path)]


class JsonPaths(Check):
    """The output has these values, each under a key or a dotted path such as items.0.id."""

    is_first_field_mapping = True

    paths: DataMapping = Field(
        min_length=1, description="The expected values, by path. A mapping in the output may have additional keys."
    )
    fenced: bool = Field(False, description="Also accept JSON inside one Markdown code fence.")

    @field_validator("paths")
    @classmethod
    def _validate_paths(cls, paths: DataMapping) -> DataMapping:
        return {_validate_path(path): expected for path, expected in paths.items()}

    async def grade(self, evidence: Evidence) -> Missed | None:
        output = evidence.output
        if isinstance(output, str) and (code := unwrap_code_fence(output)) is not None:
            if not self.fenced:
                return Missed(CheckFailureCode.FENCED_JSON, (), "bare JSON", evidence.answer)
            output = parse_output(code)
        if not isinstance(output, dict | list):
            return Missed(CheckFailureCode.NOT_JSON_COLLECTION, (), "a JSON object or array", evidence.answer)
        for number, (path, expected) in enumerate(self.paths.items(), 1):
            actual = find_value(output, path, _MISSING)
            if actual is _MISSING or not _matches_value(expected, actual):
                position, expected_text = (number, len(self.paths)), f"{path}: {_format_value(expected)}"
                if actual is _MISSING:
                    return Missed(CheckFailureCode.JSON_PATH_MISSING, position, expected_text, evidence.answer)
                actual_text = f"{path}: {_format_value(actual)}"
                return Missed(CheckFailureCode.OTHER_JSON_VALUE, position, expected_text, actual_text)
        return None


def find_value(value: Any, path: str, default: Any = None) -> Any:
    """Return the value at the dotted `path`, or `default`. A key that contains a dot takes precedence."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)} | ({"-1": value[-1]} if value else {})
    if not isinstance(value, dict):
        return default
    if path in value:
        return value[path]
    keys = [key for key in value if path.startswith(f"{key}.")]
    key = max(keys, key=len, default=None)
    return default if key is None else find_value(value[key], path[len(key) + 1 :], default)


def _matches_value(expected: Any, actual: Any) -> bool:
    """Unlike `matching.matches_value`, types must agree. Only a dataset cell, which has none, is converted."""
    if isinstance(expected, Cell) and not (isinstance(actual, bool) and expected.strip() in ("0", "1")):
        expected = decode_for_comparison(expected, actual)
    if isinstance(expected, dict) and expected:
        return isinstance(actual, dict) and all(
            key in actual and _matches_value(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list):
        is_same_length = isinstance(actual, list) and len(expected) == len(actual)
        return is_same_length and all(map(_matches_value, expected, actual, strict=True))
    return bool(expected == actual) and isinstance(expected, bool) == isinstance(actual, bool)


def _format_value(value: Any) -> str:
    """Format `value` as JSON, in which "17", 17 and null are distinct."""
    return to_text([value])[1:-1]
