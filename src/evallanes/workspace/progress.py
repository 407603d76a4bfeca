"""The progress that a worker reports for a child. No field can contain a prompt, output or exception text."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from evallanes.workspace.capabilities import Count, Message, Problem, Usd

MAX_EVENTS = 200
MAX_PROBLEMS = 10
FinalState = Literal["completed", "failed", "cancelled", "interrupted"]
EventKind = Literal["started", "running", "pass", "fail", "infra", "skip", "stopping", "ended"]


class Event(Message):
    """A change in the state of a child or of one of its trials."""

    sequence: Count
    at: Annotated[float, Field(ge=0, le=2**35)]
    kind: EventKind
    trial: Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")] | None = None
    """The trial's name, as in the report. None for an event about the child itself."""


class Snapshot(Message):
    """A child's outcome counts, spend and latest events. A higher `sequence` is newer."""

    sequence: Count = 0
    passed: Count = 0
    failed: Count = 0
    infra: Count = 0
    skipped: Count = 0
    not_applicable: Count = 0
    """The skipped trials that could never have run."""
    charged_usd: Usd = 0
    problems: Annotated[list[Problem], Field(max_length=MAX_PROBLEMS)] = []
    """The errors in a sampling's log, criteria and model names."""
    events: Annotated[list[Event], Field(max_length=MAX_EVENTS)] = []


class Reason(StrEnum):
    """Why a child did not complete."""

    description: str

    def __new__(cls, value: str, description: str) -> Reason:
        member = str.__new__(cls, value)
        member._value_, member.description = value, description
        return member

    NOT_APPROVED = "not_approved", "The worker's operator has not approved this. Nothing was spent."
    STALE = "stale", "The files changed after submission. Nothing was spent: start the evaluation again."
    BAD_INPUT = "bad_input", "The worker's configuration has errors. Nothing was spent: run the check."
    CHECK_FAILED = "check_failed", "The no-model check failed. Nothing was spent."
    CAP_SPENT = "cap_spent", "Earlier child runs used the entire cap."
    CAPPED = "capped", "The run reached its share of the cap. Finished trials are kept."
    NO_SAMPLES = "no_samples", "The log contains no interaction to score."
    UNKNOWN_MODEL = "unknown_model", "The log has none of the selected models."
    BAD_SAMPLING_INPUT = "bad_sampling_input", "The log or its criteria have errors. Nothing was spent."
    CRASHED = "crashed", "The run crashed. Its log is on the worker, in .evallanes/worker/."
    LOST = "lost", "The run's process or machine was lost. Finished trials are kept."
    STOPPED = "stopped", "The run was stopped on the worker's machine. Finished trials are kept."
    REVOKED = "revoked", "The worker was revoked."
    BAD_RECORD = "bad_record", "The worker's results do not match the approved request, and were discarded."
