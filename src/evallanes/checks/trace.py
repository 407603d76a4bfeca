"""The `trace` check."""

from typing import ClassVar

from pydantic import Field

from evallanes.checks.base import Check, Evidence, Missed
from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.scorecard import Dimension
from evallanes.results.trace import ChannelName, Disposition, Lineage


class TraceCheck(Check):
    """The attempt's trace is verified, and contains everything listed."""

    dimension: ClassVar[Dimension] = "trace"

    dispositions: list[Disposition] = Field([], description="Each must be the disposition of at least one frame.")
    lineage: list[Lineage] = Field([], description="The frame-to-event mappings that must occur.")
    channels: list[ChannelName] = Field([], description="The channels that must have frames.")
    receipts: bool = Field(
        False, description="The agent's event stream must report each tool result; SKIP if it has no stream."
    )

    async def grade(self, evidence: Evidence) -> Missed | None:
        trace = evidence.trace
        if trace is None or not trace.verified:
            return Missed(CheckFailureCode.NO_TRACE)
        if self.receipts and "agent" not in trace.channels:
            raise TrialError(Cause.NOT_APPLICABLE, "`receipts` needs an agent that has an event stream")
        present = (*trace.dispositions, *trace.lineage, *trace.channels)
        if missing := [item for item in (*self.dispositions, *self.lineage, *self.channels) if item not in present]:
            return Missed(CheckFailureCode.TRACE_INCOMPLETE, (len(missing),), ", ".join(missing), ", ".join(present))
        result_count = len(evidence.observation.filter_events("tool_result"))
        if self.receipts and trace.receipts < result_count:
            return Missed(
                CheckFailureCode.TOO_FEW,
                (trace.receipts, result_count),
                f"{result_count} receipts",
                str(trace.receipts),
            )
        return None
