"""Parses a user's command to find its programs and files, so that it can run from the sandbox's workspace."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evallanes.agents.checkout import find_shared_program
from evallanes.agents.source_files import CODE_SUFFIXES, find_module
from evallanes.config.base import Text
from evallanes.config.project import Project

_SHELL_TOKEN = re.compile(r"""(?:[^\s|&;<>()'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|[|&;<>()\n]""")
_TOKEN_BEFORE_PROGRAM = re.compile(r"[|&;(\n!]|exec|env|time|if|then|else|do|\w+=.*")
_OPTION = re.compile(r"--?[\w-]+=")


def _to_argv(command: Any) -> Any:
    return ["/bin/sh", "-c", command] if isinstance(command, str) and command.strip() else command


Command = Annotated[list[Text], Field(min_length=1), BeforeValidator(_to_argv, list[str] | str)]
"""A setting that is a program with its arguments, or one string for the shell."""


class CommandLine:
    """A parsed `command`. Relative paths start at the root of `project`, then at `directory`."""

    def __init__(self, command: str | Sequence[str], project: Project, directory: Path) -> None:
        self._argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        self._project = project
        self._base_directories = (project.root, directory)
        self._is_shell = (
            len(self._argv) > 2 and Path(self._argv[0]).name in ("sh", "bash") and self._argv[1] in ("-c", "-ec")
        )
        pairs = list(self._pair_with_previous())
        self.files = [file for previous, argument in pairs if previous != ">" and (file := self._find_file(argument))]
        modules = (
            argument for previous, argument in pairs if previous == "-m" and argument.replace(".", "").isidentifier()
        )
        """The modules that the command runs with `python -m`."""
        self.modules = [
            path for name in modules for path in find_module(name, (*self._base_directories, project.root / "src"))
        ]
        """Of `python -m`."""
        self.program = self._expand_path(self._argv[0], ()) if "/" in self._argv[0] else self._argv[0]
        self.other_programs = [
            self._expand_path(argument, ()) if "/" in argument else argument
            for previous, argument in pairs
            if self._is_shell and _TOKEN_BEFORE_PROGRAM.fullmatch(previous)
        ]

    def build_arguments(self, workspace_files: Collection[str]) -> list[str]:
        """Return the arguments after the program, with absolute paths for project files.

        A name in `workspace_files` stays relative, unless it is a script.
        """
        if not self._is_shell:
            return [self._expand_path(argument, workspace_files) for argument in self._argv[1:]]
        script = self._argv[2]

        def expand_token(token: re.Match[str]) -> str:
            argument = _unquote(token[0])
            is_redirect_target = script[: token.start()].rstrip().endswith(">")
            return (
                token[0]
                if is_redirect_target or (path := self._expand_path(argument, workspace_files)) == argument
                else shlex.quote(path)
            )

        return [self._argv[1], _SHELL_TOKEN.sub(expand_token, script), *self._argv[3:]]

    def _pair_with_previous(self) -> Iterator[tuple[str, str]]:
        arguments = list(map(_unquote, _SHELL_TOKEN.findall(self._argv[2]))) if self._is_shell else self._argv
        return zip([";", *arguments], arguments, strict=False)

    def _find_file(self, argument: str) -> Path | None:
        name = argument[option.end() :] if (option := _OPTION.match(argument)) else argument
        paths = (Path(os.path.normpath(base / name)) for base in self._base_directories)
        file = next(filter(os.path.isfile, paths), None)
        # An absolute path outside the project, such as /etc/hosts, refers to the sandbox's file unless it is a script.
        is_host_file = file and (
            name[0] != "/" or file.suffix in CODE_SUFFIXES or file.is_relative_to(self._base_directories[0])
        )
        return file if is_host_file else None

    def _expand_path(self, argument: str, workspace_files: Collection[str]) -> str:
        file = self._find_file(argument) or find_shared_program(argument, self._project)
        if file is None or (argument in workspace_files and file.suffix not in CODE_SUFFIXES):
            return argument
        return f"{option[0] if (option := _OPTION.match(argument)) else ''}{file}"


def _unquote(token: str) -> str:
    try:
        return "".join(shlex.split(token)) or token
    except ValueError:
        return token
