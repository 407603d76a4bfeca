"""The workspace as a git repository. Git runs in the sandbox, because a runner can install hooks and filters."""

import os
from collections.abc import Sequence

from evallanes.agents.base import AgentError
from evallanes.results.causes import Cause
from evallanes.sandbox import Result, Sandbox

BASE_BRANCH, WORK_BRANCH = "main", "work"
_GIT_TIMEOUT_SECONDS = 120
_GLOBAL_CONFIG = "[user]\nname = evallanes\nemail = evallanes@localhost\n[safe]\ndirectory = *\n"
_PREPARE_SCRIPT = f"""
git init -q --template=
git add -A
if ! git rev-parse -q --verify HEAD >/dev/null || ! git diff --cached --quiet; then
    git commit -q --allow-empty --no-verify -m "Initial commit"
fi
git checkout -q -B {BASE_BRANCH}
git checkout -q -B {WORK_BRANCH}
git rev-parse HEAD
git ls-files -z --others --ignored --exclude-standard --directory
"""
# The index is deleted first, because it can mark a changed file as unchanged.
_DISCARD_UNCOMMITTED_SCRIPT = f"""
rm -f .git/index .git/index.lock
git -c core.hooksPath=/dev/null checkout -q --force --ignore-other-worktrees {WORK_BRANCH} --
git clean -ffdxq "$@"
"""


class WorkspaceRepository:
    """The git repository in the workspace of `sandbox`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.base_commit = ""
        self._ignored_at_start: list[str] = []

    async def prepare(self) -> None:
        """Commit the initial workspace to `BASE_BRANCH`, check out `WORK_BRANCH` and set `base_commit`."""
        await self._sandbox.write({".gitconfig": _GLOBAL_CONFIG}, self._sandbox.home)
        result = await self._run_script(_PREPARE_SCRIPT)
        if not result.ok:
            cause = Cause.PROGRAM_MISSING if result.exit_code == 127 else Cause.SANDBOX_ERROR
            raise AgentError(cause, f"a runner needs git in its sandbox: {result.stderr.decode(errors='replace')}")
        self.base_commit, _, ignored = os.fsdecode(result.stdout).partition("\n")
        self._ignored_at_start = ignored.split("\0")[:-1]

    async def reject_excluded_paths(self, patterns: Sequence[str]) -> None:
        """Raise `AgentError` if any commit has a path that matches `patterns`, even one that a later commit removed."""
        globs = [
            pattern.strip("/") if "/" in pattern.rstrip("/") else f"**/{pattern.rstrip('/')}" for pattern in patterns
        ]
        pathspecs = [f":(glob){glob}{suffix}" for glob in globs for suffix in ("", "/**")]
        log_command = "git log --full-history -m --no-renames --diff-filter=d --name-only --format="
        if pathspecs and (
            paths := await self._run_on_work_branch(
                f'{log_command} {self.base_commit}..{WORK_BRANCH} -- "$@"', pathspecs
            )
        ):
            raise AgentError(Cause.EXCLUDED_PATH, "\n".join(dict.fromkeys(paths.splitlines()))[:2000])

    async def discard_uncommitted_changes(self) -> None:
        """Reset the workspace to `WORK_BRANCH`, keeping files that were ignored at the start, such as packages."""
        await self._run_on_work_branch(
            _DISCARD_UNCOMMITTED_SCRIPT, [f"--exclude=/{path}" for path in self._ignored_at_start]
        )

    async def _run_on_work_branch(self, script: str, arguments: Sequence[str]) -> str:
        if not (result := await self._run_script(script, arguments)).ok:
            detail = f"the branch '{WORK_BRANCH}' cannot be read: {result.stderr[-2000:].decode(errors='replace')}"
            raise AgentError(Cause.BAD_RUNNER_RESULT, detail)
        return result.stdout.decode(errors="replace").strip()

    async def _run_script(self, script: str, arguments: Sequence[str] = ()) -> Result:
        workspace = self._sandbox.workspace
        env = {
            # Explicit, so that git never discovers a repository above an unsandboxed workspace.
            "GIT_DIR": f"{workspace}/.git",
            "GIT_WORK_TREE": workspace,
            "GIT_NO_REPLACE_OBJECTS": "1",
            # Agents show the base commit to their model, so it must be the same every time for a recording to match.
            **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z"),
        }
        return await self._sandbox.run(
            ["/bin/sh", "-ec", script, "sh", *arguments], env=env, timeout=_GIT_TIMEOUT_SECONDS
        )
