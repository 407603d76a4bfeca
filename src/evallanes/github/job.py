"""Reads the current GitHub Actions job from the runner's environment variables."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evallanes.common.errors import Diagnostic, InputError, SourceLocation


@dataclass(frozen=True, slots=True)
class Job:
    """The job in which this process is a step."""

    summary: Path
    workspace: Path
    run_id: str
    run_url: str
    repository: str
    api_url: str
    pull_request: int | None
    commit: str | None
    """The head of the pull request when this workflow run started."""
    base_commit: str | None = None
    """The head of its base branch."""

    @classmethod
    def from_environment(cls) -> Self:
        """Read the current job. Raises `InputError` outside GitHub Actions."""
        get_variable = os.environ.get
        if not (summary_path := get_variable("GITHUB_STEP_SUMMARY")):
            hint = "Run this as a step of a workflow. Elsewhere, read .evallanes/report/summary.md."
            raise InputError(
                Diagnostic(SourceLocation("GITHUB_STEP_SUMMARY"), "this is not a GitHub Actions job", hint)
            )
        run_id, repository = get_variable("GITHUB_RUN_ID", ""), get_variable("GITHUB_REPOSITORY", "")
        server_url = get_variable("GITHUB_SERVER_URL")
        return cls(
            Path(summary_path),
            Path(get_variable("GITHUB_WORKSPACE") or ".").resolve(),
            run_id,
            f"{server_url}/{repository}/actions/runs/{run_id}" if server_url and repository and run_id else "",
            repository,
            get_variable("GITHUB_API_URL", ""),
            *_read_pull_request(get_variable("GITHUB_EVENT_PATH")),
        )


def _read_pull_request(event_path: str | None) -> tuple[int | None, str | None, str | None]:
    try:
        pull_request = json.loads(Path(event_path).read_bytes()).get("pull_request") if event_path else None
        if not pull_request:
            return None, None, None
        head, base = (pull_request.get(key, {}).get("sha") for key in ("head", "base"))
        return int(pull_request["number"]), head, base
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        hint = "Do not override this environment variable; the runner sets it."
        raise InputError(
            Diagnostic(SourceLocation("GITHUB_EVENT_PATH"), "this is not the path of a readable event file", hint)
        ) from None
