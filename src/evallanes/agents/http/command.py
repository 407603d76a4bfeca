"""The `start` or `reset` command of a service: its program, its arguments and the project files that it runs."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from evallanes.agents.base import AgentError
from evallanes.agents.command_line import CommandLine
from evallanes.agents.http.settings import PORT_PLACEHOLDER
from evallanes.agents.source_files import SourceFiles, find_module
from evallanes.common.errors import InvalidSettingError
from evallanes.config.project import Project
from evallanes.results.causes import Cause

_WORD = re.compile(r"[\w./-]+")
_PACKAGE_MANAGERS = frozenset({"npm", "pnpm", "yarn"})


class ServiceCommand:
    """The `command` under `key`, of a candidate whose file is in `directory`. It runs in the root of `project`."""

    def __init__(self, key: str, command: Sequence[str], project: Project, directory: Path) -> None:
        if any("\0" in argument for argument in command):
            raise InvalidSettingError(f"'{key}' contains a NUL character", "Remove it.", key=key)
        self._command = command
        self._project = project
        self._directory = directory
        command_line = CommandLine(command, project, directory)
        self.name = Path(next(iter(command_line.other_programs), command_line.program)).name

    def build_search_path(self) -> str:
        """Return the service's PATH. The project's environments are on it, whether or not they are activated."""
        roots = self._project.environment_roots
        directories = [root / name for root in roots for name in (".venv/bin", "node_modules/.bin")]
        entries = [*filter(Path.is_dir, directories), os.environ.get("PATH", os.defpath), Path(sys.executable).parent]
        return os.pathsep.join(map(str, entries))

    def build_arguments(self, port: int = 0) -> list[str]:
        """Return the program's path and its arguments for `port`. Raises `AgentError` if the program is missing."""
        command = [PORT_PLACEHOLDER.sub(str(port), argument) for argument in self._command]
        command_line = CommandLine(command, self._project, self._directory)
        if not (program := shutil.which(command_line.program, path=self.build_search_path())):
            raise AgentError(Cause.PROGRAM_MISSING, f"{command[0]} is not an executable file or a program on PATH")
        return [program, *command_line.build_arguments(())]

    def find_source_files(self) -> list[Path]:
        """Return the project's files that the command, or a package.json script that it runs, refers to."""
        root = self._project.root
        words = set(_WORD.findall(" ".join(self._command)))
        if not _PACKAGE_MANAGERS.isdisjoint(words):
            words |= {"package.json", *self._iter_script_words(words)}
        # A word may be a file, a module as in `uvicorn app.main:app`, or a directory as in `--app-dir server`.
        paths = [Path(os.path.normpath(base / word)) for base in (root, self._directory) for word in sorted(words)]
        paths = [path for path in paths if path.is_relative_to(root)]
        roots = list(dict.fromkeys([root, self._directory, root / "src", *filter(os.path.isdir, paths)]))
        modules = [path for word in words if word.replace(".", "").isidentifier() for path in find_module(word, roots)]
        return list(SourceFiles(self._project, [*filter(os.path.isfile, paths), *modules], roots).files)

    def _iter_script_words(self, names: set[str]) -> Iterator[str]:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            for name, script in json.loads((self._project.root / "package.json").read_bytes())["scripts"].items():
                if name in names:
                    yield from _WORD.findall(script)
