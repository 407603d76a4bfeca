"""Determines which files, classes and names the project and its libraries declare."""

import builtins
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path

from evallanes.pyworker.runtime.exceptions import is_library_file
from evallanes.recording.project_text import walk_project
from evallanes.results.crash import Frame

_MAX_FILE_BYTES = 4 * 2**20
_MAX_TOTAL_LENGTH = 32 * 2**20
_MAX_FILE_COUNT = 5000
_CODE_SUFFIXES = (".py", ".pyi", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_JAVASCRIPT_TYPE = re.compile(
    r"(?:Aggregate|Eval|Range|Reference|Suppressed|Syntax|Type|URI|Assertion)?Error|DOMException"
)
_CLASS_DECLARATION = re.compile(
    r"^[ \t]*(?:export (?:default )?)?class +([\w$]+) *(?:[(:\[{<]|extends\b)"
    r"|^[ \t]*(?:export )?(?:var|let|const) ([\w$]+) = class\b(?: (?!extends)([\w$]+))?",
    re.MULTILINE,
)
_VARIABLE_READ = re.compile(r"""(?:environ\[|environ\.get\(|getenv\(|\benv\[)\s*["'](\w+)["']|process\.env\.(\w+)""")
_SITE_PACKAGES = re.compile(r".*/(?:site|dist)-packages(?=/)")
_NODE_PACKAGE = re.compile(r".*/node_modules/(?:@[^/]+/)?[^/]+(?=/)")


class Declarations:
    """The code of the project at `root`, without the files that changed after the Unix time `started_at`."""

    def __init__(self, root: Path, started_at: float) -> None:
        self.root = root.resolve()
        self._started_at = started_at
        # The project may import other packages of its repository.
        directories = (self.root, *self.root.parents)
        self._repository = next((path for path in directories if (path / ".git").exists()), self.root)
        self.has_match = lru_cache(self._search_code)
        """Returns whether a regular expression matches in `code`."""
        self._read_lines = cache(self._read_file_lines)
        self._find_classes = cache(self._find_declared_classes)

    @cached_property
    def code(self) -> str:
        """The text of the project's source files, followed by a read of each variable in its `.env.example`."""
        example_names = re.findall(r"^\w+(?==)", self._read_text(self.root / ".env.example"), re.MULTILINE)
        example_reads = (f"getenv('{name}')" for name in example_names)
        return "\n".join([*self._iter_texts(self.root), *example_reads])

    @cached_property
    def variable_names(self) -> frozenset[str]:
        """The environment variables that `code` reads."""
        return frozenset(find_variable_reads(self.code))

    def has_name(self, name: str) -> bool:
        """Return whether `name` occurs in `code`, and not as part of a longer word."""
        return self.has_match(rf"{re.escape(name)}(?<!\w{re.escape(name)})(?!\w)")

    def _search_code(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.code))

    def find_frame(self, file: str, line: int) -> Frame | None:
        """Return the frame at `line` of `file`, if that is a line of the user's own code."""
        if is_library_file(file) or "/node_modules/" in file or "\0" in file:
            return None
        for path in (Path(os.path.normpath(self.root / file)), Path(os.path.realpath(self.root / file))):
            if path.is_relative_to(self._repository) and 1 <= line <= len(self._read_lines(path)):
                return Frame(os.path.relpath(path, self.root), line)
        return None

    def get_source_line(self, frame: Frame) -> str:
        """Return the text at `frame`, a result of `find_frame`."""
        return self._read_lines(Path(os.path.normpath(self.root / frame.file)))[frame.line - 1]

    def find_type(self, qualified_names: Iterable[str], frame_files: list[str]) -> str | None:
        """Return the first of `qualified_names` that is declared, without its module.

        `frame_files` are the paths in the exception's traceback, which locate the libraries.
        """
        for qualified_name in qualified_names:
            module, _, name = qualified_name.rpartition(".")
            if name and (_is_builtin_type(module, name) or self._is_class_declared(module, name, frame_files)):
                return name
        return None

    def _is_class_declared(self, module: str, name: str, frame_files: list[str]) -> bool:
        paths = [self.root]
        if (package := module.partition(".")[0]).isidentifier():
            for directory in self._list_library_directories(frame_files):
                module_path = directory / f"{'/'.join(re.findall(r'\w+', module))}.py"
                paths += (module_path, directory / package)
        paths += {Path(match[0]) for file in frame_files if (match := _NODE_PACKAGE.match(file))}
        return any(name in self._find_classes(path) for path in paths)

    def _list_library_directories(self, frame_files: list[str]) -> set[Path]:
        directories = {Path(match[0]) for file in frame_files if (match := _SITE_PACKAGES.match(file))}
        directories.update(self.root.glob(".venv/lib/*/site-packages"))
        return directories | {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")}

    def _find_declared_classes(self, path: Path) -> frozenset[str]:
        """Return the names of the classes in the file or directory `path`."""
        texts = [self.code] if path == self.root else [self._read_text(path), *self._iter_texts(path)]
        return frozenset(name for text in texts for names in _CLASS_DECLARATION.findall(text) for name in names)

    def _iter_texts(self, root: Path) -> Iterator[str]:
        paths = (directory / name for directory, _, names in walk_project(root) for name in names)
        total_length = 0
        for path in islice((path for path in paths if path.suffix in _CODE_SUFFIXES), _MAX_FILE_COUNT):
            yield (text := self._read_text(path))
            if (total_length := total_length + len(text)) > _MAX_TOTAL_LENGTH:
                return

    def _read_file_lines(self, path: Path) -> list[str]:
        return text.removesuffix("\n").split("\n") if (text := self._read_text(path)) else []

    def _read_text(self, path: Path) -> str:
        with suppress(OSError, ValueError):
            file_stat = path.stat()
            # Unlike the modification time, the change time is not preserved by a copy or a rename.
            if path.is_file() and file_stat.st_size <= _MAX_FILE_BYTES and file_stat.st_ctime < self._started_at:
                return path.read_text(encoding="utf-8", errors="replace")
        return ""


def find_variable_reads(code: str) -> list[str]:
    """Return the names of the environment variables that the Python or JavaScript `code` reads."""
    return [quoted_name or attribute for quoted_name, attribute in _VARIABLE_READ.findall(code)]


def _is_builtin_type(module: str, name: str) -> bool:
    """Also covers the classes that the standard library defines in C, such as `sqlite3.OperationalError`."""
    owner = sys.modules.get(module) if module.partition(".")[0] in sys.stdlib_module_names else builtins
    value = vars(owner or builtins).get(name)
    return (isinstance(value, type) and issubclass(value, BaseException)) or bool(_JAVASCRIPT_TYPE.fullmatch(name))
