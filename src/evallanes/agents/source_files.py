"""Finds a user-defined agent's source files: its entry points, and the files that they import or reference."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evallanes.config.project import Project

MAX_FILES = 20_000
_MAX_SCANNED_BYTES = 2**20
_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx", ".jsx")
CODE_SUFFIXES = (".py", ".sh", ".bash", ".rb", ".pl", *_NODE_SUFFIXES)
_SUITE_SUFFIXES = (".yaml", ".yml", ".csv", ".tsv", ".json", ".jsonl", ".gz")
_PACKAGE_DIRECTORIES = ("node_modules", "site-packages")
_IMPORT = re.compile(r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_PATH = re.compile(r"[\w./-]{3,200}")
_QUOTED_NAME = re.compile(r"""["']([\w-]{1,100})["']""")


def is_private(path: Path, project: Project) -> bool:
    """Return whether `path`, or its symlink target, may contain keys or answers of `project`, and so must be hidden."""
    return any(
        variant.name in (".env", ".envrc", ".git")
        or variant.name.startswith(".env.")
        or variant.suffix == ".env"
        or variant.is_relative_to(project.state_directory)
        or variant == project.evals_directory
        or any(part.endswith(".recordings") for part in variant.parts)
        or (
            variant.is_relative_to(project.evals_directory)
            and (variant.suffix in _SUITE_SUFFIXES or "recordings" in variant.parts)
        )
        for variant in ((path, path.resolve()) if path.is_symlink() else (path,))
    )


def find_module(name: str, roots: Iterable[Path]) -> list[Path]:
    """Return the files or packages under `roots` for the top-level component of the dotted `name`."""
    top_level_name = name.partition(".")[0]
    paths = (path for root in roots for path in (root / f"{top_level_name}.py", root / top_level_name))
    return [path for path in paths if path.is_file() == (path.suffix == ".py") and _contains_python(path)]


def _contains_python(path: Path) -> bool:
    return path.is_file() or any(path.glob("*.py")) or any(path.glob("*/*.py"))


def iter_editable_roots(prefixes: Iterable[Path]) -> Iterator[Path]:
    """Yield the source roots of the editable installs in the Python environments at `prefixes`."""
    for site_packages in (directory for prefix in prefixes for directory in prefix.glob("lib/python*/site-packages")):
        for pth_file in site_packages.glob("*.pth"):
            yield from (Path(line) for line in pth_file.read_text(errors="replace").splitlines() if line[:1] == "/")
        for finder in site_packages.glob("__editable___*_finder.py"):
            yield from (Path(path).parent for path in re.findall(r"': '(/[^']+)'", finder.read_text()))


class SourceFiles:
    """The files reachable from `entry_points`, by static analysis: a name that is computed at run time is missed."""

    def __init__(self, project: Project, entry_points: Iterable[Path], import_roots: Sequence[Path] = ()) -> None:
        self._project = project
        self._import_roots = import_roots
        self.files: set[Path] = set()
        self.mounts: set[Path] = set()
        """`files` and the packages that they need, as entire directories where those contain nothing private."""
        self._visited: set[Path] = set()
        self._pending = list(entry_points)
        while self._pending:
            self.mounts.update(self._visit_path(Path(os.path.normpath(self._pending.pop()))))

    def _visit_path(self, path: Path) -> list[Path]:
        if path in self._visited or is_private(path, self._project) or not os.path.exists(path):  # noqa: PTH110
            return []
        self._visited.add(path)
        if path.name in _PACKAGE_DIRECTORIES or (path / "pyvenv.cfg").exists():
            return [path]
        if not path.is_dir():
            if path.is_file():
                self.files.add(path)
                self._pending += self._iter_references(path)
            return [path]
        if len(self._visited) > MAX_FILES:
            return []
        children = [child for child in path.iterdir() if child.name != "__pycache__"]
        child_mounts = [mount for child in children for mount in self._visit_path(child)]
        return [path] if child_mounts == children else child_mounts

    def _iter_references(self, file: Path) -> Iterator[Path]:
        if file.suffix not in ("", *CODE_SUFFIXES) or file.stat().st_size > _MAX_SCANNED_BYTES:
            return
        text, directory = file.read_text(errors="replace"), file.parent
        if not (file.suffix or text.startswith("#!")):
            return
        if file.suffix in (".py", ""):
            for source, names in set(_IMPORT.findall(text)):
                for name in [source] if source else re.findall(r"(?:^|,)\s*(\w+)", names):
                    yield from find_module(name, [directory, *self._import_roots])
        if file.suffix in _NODE_SUFFIXES:
            for ancestor in (parent for parent in file.parents if parent.is_relative_to(self._project.root)):
                yield from (ancestor / name for name in ("node_modules", "package.json", "tsconfig.json"))
        # A quoted name may be a directory that is joined to a file name: "prompts" / "system.md".
        directories = [
            directory,
            *filter(Path.is_dir, (directory / token for token in set(_QUOTED_NAME.findall(text)))),
        ]
        for token in {token.lstrip("/") for token in _PATH.findall(text) if "." in token}:
            variants = [token]
            if file.suffix in _NODE_SUFFIXES and token.startswith("."):
                stem = token.removesuffix(".js")
                variants += (f"{stem}{index}{suffix}" for index in ("", "/index") for suffix in _NODE_SUFFIXES)
            for path in (os.path.normpath(f"{base}/{variant}") for base in directories for variant in variants):
                if os.path.isfile(path) and Path(path).is_relative_to(self._project.root):  # noqa: PTH113
                    yield Path(path)
