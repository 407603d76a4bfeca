"""Fetches one commit of a git repository, on the host."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from evallanes.common.git import GitError, run_git
from evallanes.sandbox.config import Repository, SandboxError

# Agents show the commit to their model, so it must be the same every time for a recording to match.
_FIXED_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "evallanes"), ("EMAIL", "evallanes@localhost"), ("DATE", "2000-01-01T00:00:00Z"))
}


def check_out_repository(repository: Repository, directory: Path, hidden: Sequence[Path], timeout: float) -> None:
    """Check out `repository` into `directory` without the `hidden` paths; `timeout` applies to each git command.

    Keeps no other commit, which could contain the solution, and no remote URL, which could contain a credential.
    """

    def run_command(cwd: Path, *arguments: str) -> str:
        try:
            return run_git(cwd, "-c", "core.logAllRefUpdates=false", *arguments, env=_FIXED_IDENTITY, timeout=timeout)
        except GitError as error:
            raise SandboxError(f"could not check out {repository.ref!r}: {error}") from None

    url, ref = repository.url, repository.ref
    hidden_paths: list[str] = []
    if Path(url).is_dir():
        url = str(Path(url).resolve())
        hidden_paths = [str(path.relative_to(url)) for path in map(Path.resolve, hidden) if Path(url) in path.parents]
        ref = run_command(Path(url), "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    directory.mkdir()
    run_command(directory, "init", "--quiet", "--template=")
    run_command(directory, "fetch", "--quiet", "--depth=1", "--no-tags", "--", url, ref)
    run_command(directory, "checkout", "--quiet", "-B", "main", "FETCH_HEAD")
    (directory / ".git" / "FETCH_HEAD").unlink()
    if hidden_paths and run_command(
        directory, "--literal-pathspecs", "rm", "-r", "--ignore-unmatch", "--", *hidden_paths
    ):
        # The commit still contains the hidden paths, so replace it.
        shutil.rmtree(directory / ".git")
        run_command(directory, "init", "--quiet", "--template=", "--initial-branch=main")
        run_command(directory, "add", "--all", "--force")
        run_command(directory, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message=Initial commit")
