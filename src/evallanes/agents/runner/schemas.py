"""A runner's settings, and the schemas of the files that it writes."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, NonNegativeInt, model_validator

from evallanes.config.base import Name, Settings, create_validation_error
from evallanes.config.candidate import ModelName


def _validate_home_path(path: str) -> str:
    if not path.strip("/.") or path.startswith("/") or ".." in path.split("/"):
        raise create_validation_error("has a path outside the home directory", "Write it like .codex/config.toml.")
    return path


class Role(Settings):
    model: ModelName = Field(description="provider/name, of the candidate's provider.")
    effort: str | None = Field(default=None, description="Passed to the runner in request.json.")


class RunnerSettings(Settings):
    directory: str | None = Field(
        None, description="A directory that the runner may read; {runner_dir} in the command."
    )
    roles: dict[Name, Role] = Field({}, description="Each role's model, which its sessions must use.")
    exclude: list[Name] = Field(
        [], description="Patterns, as in .gitignore, of paths that the runner must never commit."
    )
    home: dict[Annotated[str, AfterValidator(_validate_home_path)], str] = Field(
        {}, description="Files to copy into the runner's home directory, as target: source."
    )


class RunnerResult(Settings):
    version: Literal[1]
    outcome: Literal["delivered", "stopped_to_ask", "failed", "void"]
    cause: str | None = None
    void_cause: Literal["session_unavailable", "usage_limit", "rate_limit"] | None = None

    @model_validator(mode="after")
    def _validate_void_cause(self) -> Self:
        if (self.outcome == "void") != (self.void_cause is not None):
            raise ValueError("void_cause must be set if and only if the outcome is void")
        return self


class Tokens(Settings):
    input: NonNegativeInt = Field(0, description="Input tokens, excluding cache reads and writes.")
    cache_read: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0
    output: NonNegativeInt = 0


class Stream(Settings):
    format: Literal["acp", "claude-code", "codex", "opencode", "pi"]
    path: str


class RunnerSession(Settings):
    role: str
    start: AwareDatetime
    end: AwareDatetime
    stream: Stream | None = None
    transcript: str | None = None
    tokens: dict[str, Tokens] | None = Field(None, description="Token counts by model name.")

    @model_validator(mode="after")
    def _validate_usage_source(self) -> Self:
        if (self.stream is None) == (self.tokens is None):
            raise ValueError("a session must have exactly one of 'stream' and 'tokens'")
        return self

    def is_active_at(self, timestamp: float) -> bool:
        """Return whether `timestamp` is between `start` and `end`."""
        return self.start.timestamp() <= timestamp <= _get_end_timestamp(self.end)


class Sessions(Settings):
    version: Literal[1]
    sessions: list[RunnerSession]


def _get_end_timestamp(end: datetime) -> float:
    """Return `end` as a timestamp, plus 1 s if it has no fraction: a clock with 1 s resolution rounds down."""
    return end.timestamp() + (0 if end.microsecond else 1)
