"""Finds the environment variable, fixture, file or module whose absence caused an exception."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from evallanes.agents.crashes.declarations import Declarations, find_variable_reads
from evallanes.agents.crashes.tracebacks import PrivateException
from evallanes.config.candidate import Candidate
from evallanes.gateway.providers import KEY_VARIABLES
from evallanes.results.crash import Frame, MissingInput

_VARIABLE_NAME = re.compile(r"\b[A-Z][A-Z0-9_]+\b")
_ABSENCE = re.compile(r"\b(?:not (?:set|defined|found)|missing|required|unset|set|env|environment)\b", re.IGNORECASE)
_NULL_VALUE = re.compile(r"\b(?:NoneType|None|undefined)\b")
_REQUIRED_FIELD = re.compile(r"^(\w+)\n\s+Field required", re.MULTILINE)
_MISSING_FIXTURE = re.compile(r"fixture '(\w+)' not found")
_MISSING_MODULE = re.compile(r"(?:No module named|Cannot find (?:module|package)) '([\w@./-]+)'")
_MISSING_TARGET = re.compile(r"(?:attribute|named|module|directory:) '([^'\n]+)'$")
_MISSING_FILE = re.compile(r"no such file or directory(?::|, \w+) '([^'\n]{1,4096})'", re.IGNORECASE)


def find_missing_input(
    exception: PrivateException, declarations: Declarations, candidate: Candidate | None
) -> MissingInput | None:
    """Return what `exception` lacked, if the project's code names it.

    `candidate` is None for code that is not an agent's, and so inherits every environment variable.
    """
    env_names = getattr(candidate, "env", ())
    for name in _iter_suspected_variables(exception, declarations, env_names):
        if candidate is None or name in env_names:
            if not os.environ.get(name):
                return MissingInput("variable", name)
        elif name not in KEY_VARIABLES:  # `env` must not list a provider's key.
            return MissingInput("unlisted_variable", name)
    if not _find_innermost_frame(exception, declarations) and (match := _MISSING_TARGET.search(exception.message)):
        for target in filter(None, (getattr(candidate, key, None) for key in ("function", "reset"))):
            if isinstance(target, str) and match[1].rpartition("/")[2] in (
                *re.split("[/:.]", target),
                *re.split("[/:]", target),
            ):
                return MissingInput("function", target)
    if (match := _MISSING_FIXTURE.match(exception.message)) and declarations.has_name(match[1]):
        return MissingInput("fixture", match[1])
    if (match := _MISSING_MODULE.match(exception.message)) and _is_imported(match[1], declarations):
        return MissingInput("agent_module" if candidate and candidate.agent == "python" else "module", match[1])
    if (match := _MISSING_FILE.search(exception.message)) and (path := _find_declared_path(match[1], declarations)):
        return MissingInput("file", path)
    return None


def _iter_suspected_variables(
    exception: PrivateException, declarations: Declarations, env_names: Collection[str]
) -> Iterator[str]:
    message, files = exception.message, [file for file, _ in exception.frames]
    if exception.types[:1] in (["KeyError"], ["builtins.KeyError"]):
        name = message.partition("\n")[0].strip("'")
        is_environ_lookup = files and (files[-1] == "<frozen os>" or files[-1].endswith("/os.py"))
        if is_environ_lookup and name.isidentifier() and (name in env_names or declarations.has_name(name)):
            yield name
        return
    if any("/pydantic_settings/" in file for file in files) and not declarations.has_name("env_prefix"):
        yield from (name.upper() for name in _REQUIRED_FIELD.findall(message) if declarations.has_name(name))
    if _ABSENCE.search(message):
        is_about_variable = re.search(r"\benv(?:ironment)?\b", message, re.IGNORECASE)
        for name in _VARIABLE_NAME.findall(message):
            is_known = name in env_names or name in declarations.variable_names
            if is_known or (is_about_variable and "_" in name and declarations.has_name(name)):
                yield name
    # The value of an unset variable, None or undefined, was used on the line that reads it.
    if _NULL_VALUE.search(message):
        source_line = (
            declarations.get_source_line(frame) if (frame := _find_innermost_frame(exception, declarations)) else ""
        )
        if not re.search(r"""\?\?|\|\||\bor\b|(?:get|getenv)\([^()]*,""", source_line):  # It has no default.
            yield from find_variable_reads(source_line)


def _find_innermost_frame(exception: PrivateException, declarations: Declarations) -> Frame | None:
    return next(filter(None, (declarations.find_frame(*frame) for frame in reversed(exception.frames))), None)


def _is_imported(module: str, declarations: Declarations) -> bool:
    statement = rf"""\b(?:import|from|require)[ (]+["']?{re.escape(module)}(?![\w-])"""
    return declarations.has_match(statement)


def _find_declared_path(path: str, declarations: Declarations) -> str:
    """Return the longest suffix of `path` whose components all occur in string literals of the project's code."""
    parts: list[str] = []
    for part in reversed(PurePosixPath(path.removeprefix(f"{declarations.root}/")).parts):
        if not declarations.has_match(rf"""["'`/]{re.escape(part)}["'`/]"""):
            break
        parts.insert(0, part)
    return str(PurePosixPath(*parts)) if parts else ""
