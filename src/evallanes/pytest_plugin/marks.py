"""Converts a test function's pytest marks to the tags, `skip` and `xfail` of its scenario."""

import pytest

from evallanes.loading.marks import MAX_REASON_CHARACTERS, RESERVED_TAGS, TAG_PATTERN, Marks

_PLUGIN_MARKS = ("asyncio", "anyio")


def merge_function_marks(function: pytest.Function, marks: Marks) -> Marks:
    """Return `marks` extended with those of `function`, its class and its module."""
    tags, skip, xfail = list(marks.tags), marks.skip, marks.xfail
    for mark in function.iter_markers():
        if mark.name == "skip":
            skip = skip or _format_reason(mark.kwargs.get("reason", next(iter(mark.args), None)), "skip")
        elif mark.name == "xfail" and _has_true_condition(mark):
            xfail = xfail or _format_reason(mark.kwargs.get("reason"), "xfail")
        elif TAG_PATTERN.fullmatch(mark.name) and mark.name not in (*RESERVED_TAGS, *_PLUGIN_MARKS):
            tags.append(mark.name)
    return Marks(tuple(dict.fromkeys(tags)), skip, xfail)


def _has_true_condition(mark: pytest.Mark) -> bool:
    """A string is not evaluated, so it excuses nothing."""
    conditions = mark.args or [mark.kwargs.get("condition", True)]
    return any(condition and not isinstance(condition, str) for condition in conditions)


def _format_reason(reason: object, mark_name: str) -> str:
    return " ".join(str(reason or "").split())[:MAX_REASON_CHARACTERS] or f"marked {mark_name}"
