"""Checks on an attempt's time, cost and tokens."""

from pydantic import Field

from evallanes.checks.base import Check, Evidence, Missed
from evallanes.results.check_failures import CheckFailureCode


class MaxSeconds(Check):
    """The agent took at most this many seconds, excluding waits for the cap, rate limits and retries."""

    dimension = "efficiency"

    seconds: float = Field(gt=0)

    async def grade(self, evidence: Evidence) -> Missed | None:
        return (
            None
            if evidence.seconds <= self.seconds
            else Missed(CheckFailureCode.TOO_SLOW, (evidence.seconds, self.seconds))
        )


class MaxCost(Check):
    """The agent's model calls cost at most this many US dollars. An unknown cost fails."""

    dimension = "efficiency"

    usd: float = Field(ge=0)

    async def grade(self, evidence: Evidence) -> Missed | None:
        if evidence.cost_usd is None:
            return Missed(CheckFailureCode.COST_UNKNOWN)
        return (
            None
            if evidence.cost_usd <= self.usd
            else Missed(CheckFailureCode.TOO_EXPENSIVE, (evidence.cost_usd, self.usd))
        )


class MaxTokens(Check):
    """The agent's model calls used at most this many input and output tokens. An unknown count fails."""

    dimension = "efficiency"

    tokens: int = Field(gt=0)

    async def grade(self, evidence: Evidence) -> Missed | None:
        usages = [call.usage for call in evidence.model_calls]
        if not usages or None in usages:
            return Missed(CheckFailureCode.TOKENS_UNKNOWN)
        token_count = sum(usage.input + usage.output for usage in usages if usage)
        return (
            None if token_count <= self.tokens else Missed(CheckFailureCode.TOO_MANY_TOKENS, (token_count, self.tokens))
        )
