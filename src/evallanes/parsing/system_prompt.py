"""System prompts. One is a template only if it reads the row, so braces in any other are sent unchanged."""

import re
from collections.abc import Iterable
from functools import cache

from evallanes.common.errors import InputError, InvalidSettingError, SourceLocation
from evallanes.common.text import to_text
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node

_FIRST_NAME = re.compile(r"(?:\{\{-?\s*|\{%-?\s*(?:if|elif|for\s[\w, ]{1,100}\sin)\s+(?:not\s+)?)(\w+)([.\[])?")
_RAW_HINT = "Put literal braces between {% raw %} and {% endraw %}."


@cache
def find_variable_names(text: str) -> frozenset[str]:
    """Return the first name in each Jinja tag of `text`, in lowercase. `row` counts only if it is subscripted."""
    return frozenset(name.lower() for name, subscript in _FIRST_NAME.findall(text) if subscript or name != "row")


def is_template(text: str, columns: Iterable[str]) -> bool:
    """Return whether `text` reads `row` or one of `columns`. Case is ignored, so that a mismatch is an error."""
    names = find_variable_names(text)
    return bool(names) and ("row" in names or not names.isdisjoint(column.lower() for column in columns))


def render_system_prompt(text: str, variables: Variables) -> str:
    """Return `text`, rendered with `variables` if it reads the row. Raises `InvalidSettingError`."""
    if not is_template(text, variables["row"]):
        return text
    try:
        return to_text(_compile_template(text).render(variables))
    except InputError:
        raise InvalidSettingError("the system prompt reads the row, but is not valid Jinja", _RAW_HINT) from None
    except InvalidSettingError as error:
        message = f"in the system prompt, {error.message}"
        raise InvalidSettingError(message, f"{error.hint} {_RAW_HINT}", private=error.private) from None


@cache
def _compile_template(text: str) -> Template:
    return Template(Node(text, SourceLocation("system")))
