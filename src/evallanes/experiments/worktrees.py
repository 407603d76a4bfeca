"""Checks out a git ref under `.evallanes/worktrees`, and runs its setup command once."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from evallanes.agents.checkout import Checkout
from evallanes.common.errors import InvalidSettingError
from evallanes.common.file_locks import lock_file
from evallanes.common.filesystem import StorageWriteError, check_writable
from evallanes.common.git import GitError, find_commit, run_git
from evallanes.config.project import Project
from evallanes.planning.digests import compute_digest
from evallanes.pruning.items import ObsoleteItem, compute_tree_bytes
from evallanes.store.database import Store
from evallanes.store.records import EXPERIMENTS_DIRECTORY

WORKTREES_DIRECTORY = "worktrees"
_SETUP_TIMEOUT_SECONDS = 3600
_MAX_UNUSED_SECONDS = 14 * 24 * 3600
_PRUNED_AFTER_SECONDS = 24 * 3600
_READY_SUFFIX = ".ready"
# The shell's stdin closes when the harness stops waiting or dies. The command's process group is then killed.
_WATCHDOG_SCRIPT = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & exec /bin/sh -ec "$1" 3<&-'
_INSTALLER_VARIABLE_PATTERN = re.compile(
    r"PATH|HOME|USER|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+_HOME|LD_LIBRARY_PATH|SSL_CERT_(FILE|DIR)|(HTTPS?|NO)_PROXY"
    r"|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS|(PIP|UV|NPM_CONFIG)_(?!\w*(TOKEN|PASSWORD|AUTH|KEY|ENVIRONMENT))\w+",
    re.IGNORECASE,
)


def check_out_ref(project: Project, ref: str, setup_command: str | None) -> tuple[Checkout, str]:
    """Return a checkout of `ref` prepared by `setup_command`, and its commit. Raises `InvalidSettingError`."""
    try:
        repository = Path(run_git(project.root, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise InvalidSettingError(
            f"a ref needs a git repository: {error}", "Run it in a clone, or omit the @REF."
        ) from None
    if not (commit := find_commit(repository, ref)):
        raise InvalidSettingError(
            f"git has no commit '{ref[:200]}'", "Check its name. A shallow clone must fetch it first."
        )
    try:
        worktree = _prepare_worktree(project, repository, commit, setup_command)
    except (GitError, OSError) as error:
        if write_error := check_writable(project.state_directory):
            raise StorageWriteError(project.state_directory / WORKTREES_DIRECTORY, write_error) from None
        raise InvalidSettingError(
            f"'{ref}' cannot be checked out: {error}", "Fix that, and rerun the command."
        ) from None
    root = worktree / project.root.relative_to(repository)
    return Checkout(root, worktree=worktree, repository=repository, current=project), commit


def _prepare_worktree(project: Project, repository: Path, commit: str, setup_command: str | None) -> Path:
    """Return a worktree at `commit`. One is reused only if it has a marker, so an interrupted setup never is."""
    with Store(project.state_directory):  # Creates the state directory, which git ignores.
        directory = project.state_directory.resolve() / WORKTREES_DIRECTORY
    directory.mkdir(exist_ok=True)
    name = f"{commit[:12]}-{compute_digest(setup_command)[:6]}"
    with lock_file(project.state_directory / "locks" / WORKTREES_DIRECTORY):
        # pytest skips hidden directories only if the project does not set `norecursedirs`.
        (directory / "conftest.py").write_text('collect_ignore_glob = ["*"]\n')
        reusable_worktree = None
        for worktree in _list_worktrees(directory):
            marker, is_match = worktree.with_suffix(_READY_SUFFIX), worktree.name.startswith(name)
            if marker.exists() and is_match and _is_checked_out_at(worktree, commit):
                marker.touch()
                reusable_worktree = worktree
            elif is_match or not marker.exists() or time.time() - marker.stat().st_mtime > _MAX_UNUSED_SECONDS:
                _remove_worktree(worktree, repository)
        if reusable_worktree:
            return reusable_worktree
        # A new name each time, because the setup command of a killed process may still be writing.
        worktree = directory / f"{name}-{os.urandom(3).hex()}"
        try:
            run_git(repository, "worktree", "add", "--quiet", "--detach", worktree, commit)
            root = worktree / project.root.relative_to(repository)
            if setup_command and root.is_dir():
                _run_setup_command(setup_command, root, commit)
        except BaseException:
            _remove_worktree(worktree, repository)
            raise
        worktree.with_suffix(_READY_SUFFIX).touch()
        return worktree


def find_unused_worktrees(project: Project) -> Iterator[ObsoleteItem]:
    """Yield the worktrees that no recent experiment used, under the lock that their deletion needs."""
    directory = project.state_directory.resolve() / WORKTREES_DIRECTORY
    if not directory.is_dir():
        return
    if (project.state_directory / EXPERIMENTS_DIRECTORY).is_dir():
        with Store(project.state_directory / EXPERIMENTS_DIRECTORY) as store:
            if store.has_claimed_runs():
                return
    with Store(project.state_directory), lock_file(project.state_directory / "locks" / WORKTREES_DIRECTORY):
        for worktree in _list_worktrees(directory):
            marker = worktree.with_suffix(_READY_SUFFIX)
            # An experiment that is still planning has no run yet, but has just touched the marker.
            if not marker.exists() or time.time() - marker.stat().st_mtime > _PRUNED_AFTER_SECONDS:
                reason = "no experiment used it for a day" if marker.exists() else "its setup did not finish"
                delete = partial(_remove_worktree, worktree, project.root)
                name = f"{project.state_directory.name}/{WORKTREES_DIRECTORY}/{worktree.name}"
                yield ObsoleteItem(name, reason, delete, compute_tree_bytes(worktree), "worktree")


def _list_worktrees(directory: Path) -> list[Path]:
    return sorted(filter(Path.is_dir, directory.glob(f"{'[0-9a-f]' * 12}-*")))


def _is_checked_out_at(worktree: Path, commit: str) -> bool:
    """Return whether `worktree` is valid and at `commit`. In a moved or copied project it is not."""
    with suppress(GitError):
        return run_git(worktree, "rev-parse", "--show-toplevel", "HEAD") == f"{worktree}\n{commit}"
    return False


def _remove_worktree(worktree: Path, repository: Path) -> None:
    worktree.with_suffix(_READY_SUFFIX).unlink(missing_ok=True)
    # Git's metadata goes first, because a later run finds it only through the directory.
    # `git worktree remove` fails on a partial worktree.
    with suppress(GitError):  # The project may have been moved out of its repository.
        metadata_directory = repository / run_git(repository, "rev-parse", "--git-common-dir") / "worktrees"
        shutil.rmtree(metadata_directory / worktree.name, ignore_errors=True)
    shutil.rmtree(worktree, ignore_errors=True)


def _run_setup_command(command: str, root: Path, commit: str) -> None:
    print(f"Setting up {commit[:12]}, once.", file=sys.stderr, flush=True)
    env = {name: value for name, value in os.environ.items() if _INSTALLER_VARIABLE_PATTERN.fullmatch(name)}
    try:
        with subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", command],
            cwd=root,
            env=env,
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            start_new_session=True,
        ) as process:
            if exit_code := process.wait(_SETUP_TIMEOUT_SECONDS):
                raise InvalidSettingError(f"--setup exited with code {exit_code}", "Its output is above.")
    except subprocess.TimeoutExpired:
        raise InvalidSettingError(
            f"--setup took more than {_SETUP_TIMEOUT_SECONDS // 60} minutes", "Its output is above."
        ) from None
