"""The digest that proves that shards on different machines ran the same files."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evallanes.common.git import GitError, run_git_binary
from evallanes.config.salt import Salt, load_salt
from evallanes.results.digests import get_salt_id
from evallanes.results.run import RunSummary

FILES_PART = "version of the project's files"


def hash_files_digest(project_root: Path, files_digest: str) -> str:
    """Return `files_digest` hashed with the salt of `project_root`.

    With no shared salt, the commit object is the key: every shard has it, and nothing published contains it.
    """
    salt = load_salt(project_root)
    if not salt.is_shared:
        with suppress(GitError):
            commit = run_git_binary(project_root, "cat-file", "commit", "HEAD")
            return f"commit.{Salt(commit, is_shared=True).hash_digest(files_digest)}"
    return salt.hash_with_id(files_digest)


def align_files_digests(runs: Iterable[RunSummary]) -> None:
    """Make each salt's most common digest equal, so that a merge compares shards only under the same salt."""
    groups: dict[str, list[dict[str, str]]] = defaultdict(list)
    for run in runs:
        if run.shard and FILES_PART in run.shard.agreed:
            groups[get_salt_id(run.shard.agreed[FILES_PART])].append(run.shard.agreed)
    if len(groups) == 1:
        return
    for group in groups.values():
        ((most_common, _),) = Counter(agreed[FILES_PART] for agreed in group).most_common(1)
        for agreed in group:
            if agreed[FILES_PART] == most_common:
                agreed[FILES_PART] = ""
