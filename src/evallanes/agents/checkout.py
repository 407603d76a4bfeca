"""The project at another git ref. An agent from that ref must never run the current checkout's code."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from evallanes.agents.source_files import iter_editable_roots
from evallanes.config.project import Project
lazy from evallanes.pyworker.runtime.interception.child_processes import STARTUP_DIRECTORY

IMPORT_GUARD_DIRECTORY = Path(__file__).with_name("import_guard")


@dataclass(slots=True, kw_only=True)
class Checkout(Project):
    """A project in `worktree`, a checkout of another ref of the `current` project."""

    worktree: Path
    repository: Path
    """The root of the current checkout."""
    current: Project

    @property
    def environment_roots(self) -> list[Path]:
        return [self.root, self.current.root]

    def to_worktree_path(self, path: Path) -> Path:
        """Map `path` from the current checkout to `worktree`. Any other path is returned unchanged."""
        return self.worktree / path.relative_to(self.repository) if self.is_in_current_checkout(path) else path

    def is_in_current_checkout(self, path: Path) -> bool:
        """Return whether `path` is in the current checkout, and not in an environment that is installed there."""
        is_inside = path.is_relative_to(self.repository) and not path.is_relative_to(self.worktree)
        return is_inside and not is_installed(path)

    def find_import_roots(self, prefixes: Sequence[Path]) -> list[Path]:
        """Return the `worktree` equivalents of the sources that the Python environments at `prefixes` installed."""
        sources = iter_installed_sources(prefixes)
        roots = [
            *(self.to_worktree_path(path) for path in sources if self.is_in_current_checkout(path)),
            self.root / "src",
        ]
        return [root for root in dict.fromkeys(roots) if root.is_dir()]

    def redirect_imports(self, variables: dict[str, str], prefixes: Sequence[Path]) -> dict[str, str]:
        """Return the environment `variables`, changed so that the Pythons at `prefixes` import from `worktree`."""
        python_path = [
            self.to_worktree_path(Path(entry))
            for entry in variables.get("PYTHONPATH", "").split(":")
            if entry not in ("", STARTUP_DIRECTORY)
        ]
        # Python runs only the first `sitecustomize`. The interception's also runs the next, which is the guard's.
        first_entries = [STARTUP_DIRECTORY, IMPORT_GUARD_DIRECTORY]
        entries = map(str, [*first_entries, *python_path, *self.find_import_roots(prefixes)])
        return variables | {
            "PYTHONPATH": ":".join(dict.fromkeys(entries)),
            "EVALLANES_CHECKOUTS": json.dumps([str(self.repository), str(self.worktree)]),
        }


def is_installed(path: Path) -> bool:
    """Return whether `path` is inside a virtual environment, a conda environment or node_modules."""
    markers = ("pyvenv.cfg", "conda-meta")
    return "node_modules" in path.parts or any(
        (directory / marker).exists() for directory in (path, *path.parents) for marker in markers
    )


def find_shared_program(name: str, project: Project) -> Path | None:
    """Return the current checkout's installed program `name` if `project` is a `Checkout` without it, else None.

    Git does not track environments, so another ref usually has none.
    """
    if isinstance(project, Checkout) and not (project.root / name).exists():
        path = project.current.root / name
        return path if path.is_file() and is_installed(path) else None
    return None


def iter_installed_sources(prefixes: Sequence[Path]) -> Iterator[Path]:
    """Yield the directories that the Python environments at `prefixes` installed packages from, editable or not."""
    yield from map(Path.resolve, iter_editable_roots(prefixes))
    for prefix in prefixes:
        for record in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
            if "dir_info" in (origin := json.loads(record.read_bytes())):
                directory = Path(unquote(urlsplit(origin["url"]).path)).resolve()
                yield from (directory / "src", directory)
