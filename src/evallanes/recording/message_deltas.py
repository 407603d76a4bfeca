"""Encodes a message as its difference from an earlier one, for prompts that quote a growing conversation."""

from typing import Any

from evallanes.common.sequences import count_common_prefix
from evallanes.recording.types import list_strings, map_strings


def get_longest_text(message: Any) -> str:
    """Return the longest string in the JSON `message`, which is the only one that a delta changes."""
    return max(list_strings(message), key=len, default="")


def find_delta(base: Any, message: Any, min_shared_length: int) -> tuple[int, str] | None:
    """Return the arguments with which `apply_delta` turns `base` into `message`.

    Return None if there are none, or if they would keep fewer than `min_shared_length` characters of `base`.
    """
    if len(text := get_longest_text(message)) < min_shared_length:
        return None
    lines = text.split("\n")
    line_count = count_common_prefix(get_longest_text(base).split("\n"), lines[:-1])
    suffix = "\n".join(lines[line_count:])
    if len(text) - len(suffix) < min_shared_length or apply_delta(base, line_count, suffix) != message:
        return None
    return line_count, suffix


def apply_delta(base: Any, line_count: int, suffix: str) -> Any:
    """Copy the message `base`, with its longest text replaced by that text's first `line_count` lines and `suffix`."""
    old_text = get_longest_text(base)
    new_text = "\n".join([*old_text.split("\n")[:line_count], suffix])
    is_replaced = False

    def replace_text(text: str) -> str:
        nonlocal is_replaced
        if is_replaced or text != old_text:
            return text
        is_replaced = True
        return new_text

    return map_strings(base, replace_text, include_keys=False)
