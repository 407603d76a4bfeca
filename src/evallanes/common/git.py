"""Runs git commands."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
lazy import subprocess

# Git sets these for its hooks, where they would point every command at the hook's repository.
_REPOSITORY_VARIABLES = frozenset(
    {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX"}
)


class GitError(Exception):
    """A git command failed, timed out or could not be started. The message contains no URL's credentials."""


def run_git_binary(
    directory: Path,
    *arguments: str | Path,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> bytes:
    """Run git with `arguments` in `directory` and return its stdout. `env` has additional variables.

    Hooks are disabled, because they would see API keys. Raises `GitError`.
    """
    variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    variables |= {"GIT_TERMINAL_PROMPT": "0", **(env or {})}
    command = ["git", "-C", directory, "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        process = subprocess.run(command, input=stdin, env=variables, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise GitError(f"git timed out after {timeout:g} s") from None
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run ({error})") from None
    if process.returncode:
        message = " ".join(process.stderr.decode(errors="replace").split())
        raise GitError(re.sub(r"//[^/\s]*@", "//", message))
    return process.stdout


def run_git(
    directory: Path,
    *arguments: str | Path,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> str:
    """Like `run_git_binary`, but with text in the encoding of file names, and without stdout's final newline."""
    stdout = run_git_binary(directory, *arguments, stdin=os.fsencode(stdin), env=env, timeout=timeout)
    return os.fsdecode(stdout).removesuffix("\n")


def query_git(directory: Path, *arguments: str | Path) -> str:
    """Like `run_git`, but return "" if git is missing or fails."""
    try:
        return run_git(directory, *arguments)
    except GitError:
        return ""


def find_commit(directory: Path, ref: str) -> str | None:
    """Return the id of the commit that `ref` names in the repository of `directory`, or None."""
    commit = query_git(directory, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return commit if re.fullmatch("[0-9a-f]+", commit) else None
