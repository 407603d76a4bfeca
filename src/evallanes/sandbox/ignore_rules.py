"""Harbor's `.harborignore` files, which have git's syntax and apply to their directory and those below it."""

import stat
from collections.abc import Iterable
from pathlib import PurePosixPath

lazy from pathspec import GitIgnoreSpec

from evallanes.sandbox.file_tree import Entry

IGNORE_FILE = ".harborignore"


def exclude_ignored(entries: Iterable[Entry]) -> list[Entry]:
    """Return `entries` without the ignore files and what they exclude. Raises ValueError for an invalid pattern."""
    entries = list(entries)
    rules = {
        entry.name.parent: GitIgnoreSpec.from_lines(entry.data.decode("utf-8-sig").splitlines())
        for entry in entries
        if entry.name.name == IGNORE_FILE and stat.S_ISREG(entry.mode)
    }
    excluded: set[PurePosixPath] = set()
    for entry in entries:
        if entry.name.name == IGNORE_FILE or entry.name.parent in excluded or _is_ignored(entry, rules):
            excluded.add(entry.name)
    return [entry for entry in entries if entry.name not in excluded]


def _is_ignored(entry: Entry, rules: dict[PurePosixPath, GitIgnoreSpec]) -> bool:
    """Return whether `rules` exclude `entry`. The nearest directory with a matching pattern takes precedence."""
    suffix = "/" if stat.S_ISDIR(entry.mode) else ""
    for directory in filter(rules.__contains__, entry.name.parents):
        is_ignored = rules[directory].check_file(f"{entry.name.relative_to(directory)}{suffix}").include
        if is_ignored is not None:
            return is_ignored
    return False
