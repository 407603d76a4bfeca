"""The requests that a worker accepts: names, numbers and criteria. No field is a path, command, URL or key."""

import re
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from evallanes.config.criteria import MAX_CRITERIA_PER_LIST, Criterion
from evallanes.config.lane import Cap
from evallanes.workspace.capabilities import Digest, Label, Message, WorkspaceLane

REQUEST_ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
NameList = Annotated[list[Label], Field(min_length=1, max_length=500)]


class RunRequest(Message):
    """Runs every scenario of `suites` with each of `candidates`."""

    kind: Literal["run"] = "run"
    worker: Label = Field(description="The worker's id.")
    suites: NameList
    candidates: NameList
    repeats: int = Field(1, ge=1, le=1000)
    lane: WorkspaceLane = "live"
    max_cost_usd: Cap | None = Field(None, description="The cap for all candidates. Default: the worker's limit.")
    check_first: bool = Field(False, description="Spend nothing unless the no-model check passes.")
    digest: Digest | None = Field(None, description="The digest from the preview. Required to submit.")


class SamplingRequest(Message):
    """Scores the latest interactions of an approved `log` against `criteria`."""

    kind: Literal["sample"] = "sample"
    worker: Label = Field(description="The worker's id.")
    log: Label
    latest: int = Field(100, ge=1, le=1000, description="The number of interactions per model.")
    models: list[Label] = Field([], max_length=100, description="Default: every model in the log.")
    criteria: list[Criterion] = Field(
        [], max_length=MAX_CRITERIA_PER_LIST, description="Default: the worker's criteria."
    )
    skip_bad_lines: bool = Field(False, description="Count the lines that cannot be read, and continue.")
    max_cost_usd: Cap | None = Field(None, description="The cap for the judge. Default: the worker's limit.")
    digest: Digest | None = Field(None, description="The digest from the preview. Required to submit.")


class CheckRequest(Message):
    """Runs `evallanes check`, which verifies that oracle passes and nop fails. Only `case` calls a model."""

    kind: Literal["check"] = "check"
    worker: Label = Field(description="The worker's id.")
    candidates: list[Label] = Field([], max_length=500, description="Default: all that are approved.")
    suites: list[Label] = Field([], max_length=500, description="Default: all that are approved.")
    lane: WorkspaceLane = "live"
    case: Label | None = Field(None, description="Also run one real trial of this scenario.")


EvaluationRequest = Annotated[RunRequest | SamplingRequest | CheckRequest, Field(discriminator="kind")]
REQUEST_ADAPTER: TypeAdapter[EvaluationRequest] = TypeAdapter(EvaluationRequest)


def is_valid_id(text: str) -> bool:
    """Return whether `text` is a valid request, worker or log id."""
    return re.fullmatch(REQUEST_ID_PATTERN, text) is not None


class RequestRejectedError(Exception):
    """A request was rejected. `message` gives the fix, and never quotes the request."""

    def __init__(self, kind: Literal["not_found", "conflict", "invalid"], message: str) -> None:
        super().__init__(message)
        self.kind, self.message = kind, message
