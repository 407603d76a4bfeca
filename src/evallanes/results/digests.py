"""Rules for published digests: which can be compared, and what an unsalted digest may include."""

import re
from typing import Any

_PROMPT_PARAMETER = re.compile(
    r"system\w*|instructions|\w*prompt|messages|input|prediction|content|documents|description|const|enum|guided_\w+"
)
_TWO_WORDS = re.compile(r"\w[^\w\s]*\s\W*\w|[^\x00-\x7f]")


def get_salt_id(digest: str | None) -> str:
    """Return the salt id of a `digest` of the form `SALT_ID.DIGEST`, or "" for an earlier release's unsalted digest."""
    return (digest or "").rpartition(".")[0]


def is_digest_changed(first: str | None, second: str | None) -> bool:
    """Return whether `first` and `second` prove a change. Digests with different salts are not comparable."""
    first_salt, second_salt = get_salt_id(first), get_salt_id(second)
    return first != second and (first_salt == second_salt or not (first_salt and second_salt))


def remove_prompt_text(value: Any, *, is_prompt: bool = False) -> Any:
    """Copy the request parameters `value` without their free text, for the bundle id, which is not salted."""
    if isinstance(value, dict):
        return {
            key: remove_prompt_text(item, is_prompt=is_prompt or bool(_PROMPT_PARAMETER.fullmatch(str(key))))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [remove_prompt_text(item, is_prompt=is_prompt) for item in value]
    return "" if is_prompt or (isinstance(value, str) and _TWO_WORDS.search(value)) else value
