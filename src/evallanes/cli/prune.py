"""`evallanes prune`: deletes obsolete recordings, old transcripts and unused caches."""

import os
import shutil
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from evallanes.cli.arguments import parse_positive_int
from evallanes.common.errors import DiagnosticCollector
from evallanes.common.file_locks import lock_file
from evallanes.common.filesystem import translate_write_errors
from evallanes.common.text import escape_control_characters, format_count
from evallanes.config.project import Project
from evallanes.pruning import sandbox_cache
from evallanes.pruning.hint import ESTIMATE_NAME
from evallanes.pruning.items import Deletion, ObsoleteItem, compute_tree_bytes, format_size
from evallanes.pruning.project import RecordingFinder
from evallanes.pruning.stores import (
    DEFAULT_RETAINED_RUN_COUNT,
    RetentionPolicy,
    find_store_items,
    list_store_directories,
)
from evallanes.store.database import Store
lazy from evallanes.experiments.worktrees import find_unused_worktrees
lazy from evallanes.reporting.transcript_viewer.writer import DIRECTORY_NAME as VIEWER_DIRECTORY


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes prune` to `parser`."""
    parser.add_argument("--dry-run", action="store_true", help="list what would be deleted, and delete nothing")
    parser.add_argument(
        "--keep",
        type=_parse_run_count,
        default=DEFAULT_RETAINED_RUN_COUNT,
        metavar="N",
        help=f"keep the transcripts of the latest N runs and experiments of each lane ({DEFAULT_RETAINED_RUN_COUNT})",
    )
    parser.add_argument("--results", action="store_true", help="also delete the results of the older ones")
    parser.add_argument("--caches", action="store_true", help="also delete the sandbox caches that are still current")
    parser.add_argument(
        "--repeats",
        type=parse_positive_int,
        metavar="N",
        help="also delete the repeats above N that were recorded with `run --repeats`",
    )


def _parse_run_count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("must be 0 or a positive integer")
    return int(text)


def execute(arguments: Namespace) -> int:
    """Delete the obsolete data, or only list it if `arguments.dry_run` is set."""
    project, pruner = Project.discover_from(Path.cwd()), _Pruner(is_dry_run=arguments.dry_run)
    # Files go first: on a full disk, deleting from a store needs the space that they free.
    with translate_write_errors(project.state_directory):
        _prune_files(project, pruner, arguments)
        for directory in list_store_directories(project):
            with Store(directory) as store, lock_file(directory / "locks" / "prune"):
                pruner.prune_items(find_store_items(project, store, RetentionPolicy(arguments.keep, arguments.results)))
        if not arguments.dry_run:
            (project.state_directory / ESTIMATE_NAME).unlink(missing_ok=True)
    print(pruner.format_summary())
    return 0


def _prune_files(project: Project, pruner: _Pruner, arguments: Namespace) -> None:
    with ExitStack() as locks:
        finder, diagnostics = RecordingFinder(locks, arguments.repeats), DiagnosticCollector()
        recordings = list(finder.find_items(project, diagnostics))
        if diagnostics.items:
            print("Nothing was deleted, because the project has files that cannot be loaded.", flush=True)
        diagnostics.raise_if_any()
        pruner.prune_items(recordings)
    if not project.state_directory.is_dir():
        return
    with ExitStack() as locks:
        if sandbox_cache.lock_cache(project, locks):
            reasons = sandbox_cache.find_unused_entries(project, finder.scenario_ids, includes_current=arguments.caches)
            pruner.prune_items(sandbox_cache.iter_cache_items(project, reasons))
            if not arguments.dry_run:
                sandbox_cache.delete_stale_usage(project)
        else:
            print("The sandbox caches were skipped, because a run is using them.")
    pruner.prune_items(find_unused_worktrees(project))
    pruner.prune_items(_find_viewer(project))


def _find_viewer(project: Project) -> Iterator[ObsoleteItem]:
    """Yield the viewer's directory, which has copies of transcripts."""
    directory = project.state_directory / VIEWER_DIRECTORY
    if directory.is_dir() and not directory.is_symlink():
        (project.state_directory / "locks").mkdir(exist_ok=True)
        with lock_file(project.state_directory / "locks" / VIEWER_DIRECTORY):
            name, reason = os.path.relpath(directory, project.root), "`evallanes show --web` writes it again"
            delete = partial(shutil.rmtree, directory)
            yield ObsoleteItem(name, reason, delete, compute_tree_bytes(directory), "transcript viewer")


class _Pruner:
    """Deletes and prints items, and totals them."""

    def __init__(self, *, is_dry_run: bool) -> None:
        self._is_dry_run = is_dry_run
        self._counts: Counter[str] = Counter()
        self._freed_bytes = 0

    def prune_items(self, items: Iterable[ObsoleteItem]) -> None:
        """Delete each of `items` before taking the next, since its generator may hold a lock."""
        for item in items:
            with translate_write_errors(item.name):
                deletion = (None if self._is_dry_run else item.delete()) or Deletion(item.size_bytes)
            size = f" ({format_size(deletion.freed_bytes)})" if item.kind != "file" and deletion.freed_bytes else ""
            note = f". {deletion.note}" if deletion.note else ""
            print(escape_control_characters(f"{item.name}: {item.reason}{size}{note}"), flush=True)
            self._counts[item.kind] += item.count if deletion.is_done else 0
            self._freed_bytes += deletion.freed_bytes

    def format_summary(self) -> str:
        """Return the closing line."""
        if not self._counts:
            return "Nothing to prune."
        phrases = [
            kind.format(f"{count:,}") if "{}" in kind else format_count(count, kind)
            for kind, count in self._counts.items()
            if count
        ]
        deleted = " and ".join([", ".join(phrases[:-1]), phrases[-1]] if len(phrases) > 1 else phrases)
        size = format_size(self._freed_bytes)
        if not self._is_dry_run:
            return f"Deleted {deleted}. Freed {size}." if deleted else f"Freed {size}."
        outcome = f"Would delete {deleted}. That would free about {size}." if deleted else f"Would free about {size}."
        return f"{outcome} Omit --dry-run to delete."
