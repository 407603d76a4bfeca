"""The check on the number of model calls."""

from typing import Self

from pydantic import Field, model_validator

from evallanes.checks.base import Check, Evidence, Missed
from evallanes.config.base import create_validation_error
from evallanes.results.check_failures import CheckFailureCode


class ModelCalls(Check):
    """The number of model calls, embeddings and titles included, is in bounds. By default a trial needs one."""

    dimension = "efficiency"

    exactly: int | None = Field(None, ge=0, description="0 for a guardrail that answers without the model.")
    at_least: int | None = Field(None, ge=0)
    at_most: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if (self.exactly is None) == (self.at_least is None and self.at_most is None):
            raise create_validation_error(
                "needs one kind of bound", "Set either 'exactly', or 'at_least' and/or 'at_most'."
            )
        if self.at_most is not None and (self.at_least or 0) > self.at_most:
            raise create_validation_error("has 'at_least' above 'at_most'", "Swap them.")
        return self

    async def grade(self, evidence: Evidence) -> Missed | None:
        call_count = len(evidence.model_calls)
        if self.exactly is not None and call_count != self.exactly:
            return Missed(CheckFailureCode.OTHER_COUNT, (call_count, self.exactly))
        if self.at_least is not None and call_count < self.at_least:
            return Missed(CheckFailureCode.TOO_FEW, (call_count, self.at_least))
        if self.at_most is not None and call_count > self.at_most:
            return Missed(CheckFailureCode.TOO_MANY, (call_count, self.at_most))
        return None
