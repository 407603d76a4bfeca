"""Finds the credentials in the process environment and in a project's `.env` files."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from urllib.parse import unquote

lazy from dotenv.parser import parse_stream

from evallanes.gateway.credentials import (
    find_credentials,
    find_field_credential,
    is_credential_name,
    is_random_looking,
)

_DOTENV_NAME = re.compile(r"\.env(?!\.(?:example|sample|template)$)(?:[.-].+|rc)?|.+\.env")
_PUBLIC_NAME = re.compile(r"(?i)(?:id|sha|commit|hash|version|model|url|endpoint|host|path|dir)$")


def find_environment_secrets(project_root: Path, agent_files: Iterable[Path] = ()) -> set[str]:
    """Return the secrets in the environment and in `.env` files.

    Files are read from the top two levels of `project_root`, its parents, and the directories of `agent_files`.
    """
    secrets = {secret for name, value in os.environ.items() for secret in _find_variable_secrets(name, value)}
    for path in _find_dotenv_files(project_root, agent_files):
        for name, value in _read_dotenv_file(path):
            secrets |= find_declared_secrets({name: value})
    return set(filter(_is_valid_unicode, secrets))


def find_declared_secrets(variables: Mapping[str, str | None]) -> set[str]:
    """Return the secrets in `variables` that were set for the agent, where a random-looking value also counts."""
    secrets: set[str] = set()
    for name, value in variables.items():
        if value:
            secrets.update(_find_variable_secrets(name, value))
            if _is_unnamed_credential(name, value):
                secrets.add(value)
    return set(filter(_is_valid_unicode, secrets))


def is_credential_variable(name: str, value: str) -> bool:
    """Return whether all of `value` is a credential, unlike a URL that contains one or the path of a key file."""
    is_location = "://" in value or os.path.exists(value)  # noqa: PTH110 - It never raises.
    return not is_location and (
        is_credential_name(name) or any(find_field_credential(name, value)) or _is_unnamed_credential(name, value)
    )


def find_nearest_files(directories: Iterable[Path], *names: str) -> list[Path]:
    """Return for each of `directories` the first file with one of `names` in it, or else in its nearest ancestor."""
    paths = {
        next(filter(os.path.isfile, (parent / name for parent in (start, *start.parents) for name in names)), None)
        for start in directories
    }
    return sorted(filter(None, paths))


def read_dotenv_files(paths: Iterable[Path]) -> dict[str, str]:
    """Return the non-empty variables of the files at `paths`."""
    return {name: value for path in paths for name, value in _read_dotenv_file(path)}


def _read_dotenv_file(path: Path) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        # Unlike `dotenv_values`, the parser logs nothing and keeps both values of a repeated name.
        for name, value, *_ in parse_stream(StringIO(path.read_text("utf-8-sig", errors="replace"))):
            if name and value:
                yield name, value


def _is_unnamed_credential(name: str, value: str) -> bool:
    return is_random_looking(value) and not _PUBLIC_NAME.search(name)


def _is_valid_unicode(text: str) -> bool:
    return not re.search(r"[\ud800-\udfff]", text)


def _find_variable_secrets(name: str, value: str) -> Iterator[str]:
    if value.startswith("/") and os.path.exists(value):  # noqa: PTH110 - It never raises.
        return
    yield from (value[start:end] for start, end in find_field_credential(name, value))
    if "=" in value or "@" in value or "https:" in value or '"' in value:
        for start, end in find_credentials(value):
            yield from (value[start:end], unquote(value[start:end]))


def _find_dotenv_files(project_root: Path, agent_files: Iterable[Path]) -> set[Path]:
    directories = {project_root, *(path.parent for path in agent_files)}
    directories |= {
        parent
        for start_directory in directories
        for parent in start_directory.parents
        if parent.is_relative_to(project_root)
    }
    directories |= {path for path in project_root.glob("*/") if path.name != "node_modules"}
    paths = {parent / ".env" for parent in project_root.parents}
    for directory in directories:
        with suppress(OSError):
            paths.update(directory / name for name in os.listdir(directory) if _DOTENV_NAME.fullmatch(name))  # noqa: PTH208
    return set(filter(os.path.isfile, paths))
