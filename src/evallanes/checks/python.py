"""The `python` check: a user's function, run in a worker process."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from evallanes.checks.arguments import ARGUMENT_GETTERS, build_arguments, require_logged_arguments
from evallanes.checks.base import (
    Check,
    CheckContext,
    CheckOutcome,
    CheckUnavailableError,
    Evidence,
    GraderError,
    Missed,
)
from evallanes.checks.scores import Threshold, interpret_return_value
from evallanes.config.base import DataMapping
from evallanes.pyworker.pool import WorkerPool
from evallanes.pyworker.process import WorkerError

_SIGNATURE_HINT = (
    "Name an importable function that takes any of answer, output, prompt, messages, context, row, tool_calls, "
    "events, state, trial."
)
Options = Annotated[DataMapping | None, Field(description="Values that the function receives as `options`.")]


class FunctionCheck(Check):
    """A check that calls a user's function in a worker process."""

    reads_context = True

    if TYPE_CHECKING:  # Subclasses declare these fields, because the short form sets the first one.
        function: str | None
        threshold: float | None
        options: dict[str, Any] | None
        timeout: float

    @abstractmethod
    async def call_function(self, evidence: Evidence) -> dict[str, Any]:
        """Return the worker's response: the `returned` value or a failed `assertion`. Raises `GraderError`."""

    async def _call_in_worker(
        self, workers: WorkerPool, target: str, evidence: Evidence, argument_names: Sequence[str] | None = None
    ) -> dict[str, Any]:
        directory = evidence.context.directory
        try:
            names = workers.list_check_parameters(target, directory) if argument_names is None else ()
            require_logged_arguments(evidence, names)
            trial = _build_trial(evidence, argument_names or names)
            if self.options is not None:
                trial["options"] = self.options
            response: dict[str, Any] = await workers.call_function(
                "check", target, directory, self.timeout, trial=trial
            )
        except WorkerError as error:
            raised = evidence.summarize_exceptions(error.exceptions) if evidence.summarize_exceptions else None
            raise GraderError(str(error), raised=raised) from None
        return response

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        response = await self.call_function(evidence)
        if "assertion" in response:
            return Missed(expected=response["assertion"], got=evidence.answer)
        name = self.function or "the expression"
        return interpret_return_value(response["returned"], self.threshold, name, evidence.answer)


class Python(FunctionCheck):
    """This function returns True, or a score of at least `threshold`.

    Parameters: answer, raw_answer, output, prompt, messages, context, row, tool_calls, events, state, options, trial.
    """

    function: str = Field(
        pattern=r"^[^:]+:\w+$", description="file.py:name, relative to the suite file, or module:name."
    )
    threshold: Threshold = None
    options: Options = None
    timeout: float = Field(60, gt=0, le=86_400, description="The timeout in seconds.")

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        workers = context.resources.get_or_create(WorkerPool)
        files = workers.locate_function("check", self.function, context.directory, _SIGNATURE_HINT)
        if self.threshold is None:
            hint = "It is annotated to return a score, so add `threshold`."
            workers.locate_function("check", self.function, context.directory, hint, needs_verdict=True)
        workers.list_check_parameters(self.function, context.directory)  # Cached, so that grading does not block.
        return files

    async def call_function(self, evidence: Evidence) -> dict[str, Any]:
        return await self._call_in_worker(evidence.context.resources.get_or_create(WorkerPool), self.function, evidence)


def _build_trial(evidence: Evidence, parameter_names: Sequence[str | None]) -> dict[str, Any]:
    """Return the values in `evidence` that a function with `parameter_names` can read."""
    takes_trial = "trial" in parameter_names
    trial = build_arguments(
        evidence, [name for name in ARGUMENT_GETTERS if name in parameter_names or (takes_trial and name != "context")]
    )
    if takes_trial:
        with suppress(CheckUnavailableError):  # In a regrade, a missing context matters only if it is read.
            trial |= build_arguments(evidence, ["context"])
        for name in evidence.unlogged_arguments:  # The worker raises if the function reads an absent attribute.
            trial.pop(name, None)
    if raw_evidence := evidence.raw_output.evidence if evidence.raw_output else evidence:
        trial["raw_answer"] = raw_evidence.answer
    return trial
