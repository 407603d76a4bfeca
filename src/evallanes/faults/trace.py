"""The faults that damage the attempt's trace."""

from collections.abc import Iterable

from evallanes.agents.base import Assignment
from evallanes.faults.base import Fault, FaultTarget, Invariant, create_inapplicable_error
from evallanes.faults.helpers import require_capabilities
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, UsageMeter
from evallanes.results.causes import Cause


class TraceFault(Fault):
    """A fault that is injected between the first model request and its reply."""

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        require_capabilities(target)
        expect = target.scenario.expect
        checks = expect if isinstance(expect, list) else [expect]
        if any(isinstance(check, dict) and "trace" in check for check in checks):
            raise create_inapplicable_error("the scenario checks the trace itself")
        self._initial_reply_count = 0

    def install_hooks(self, assignment: Assignment) -> None:
        self.trace = assignment.channel.trace
        self._call_log = assignment.channel.call_log

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        if not self.has_fired:
            self._initial_reply_count = len(self._call_log)
            self.inject_fault()
        return await source.serve(request, usage_meter, stream_writer)

    def inject_fault(self) -> None:
        """Damage `self.trace` and set `has_fired`."""
        raise NotImplementedError

    def is_cause_of_mismatch(self, request: Request) -> bool:
        """The agent cannot observe this fault, so a mismatch means that the recording is stale."""
        return False

    def check_reply_delivered(self) -> Invariant:
        """Return the invariant that the agent still got a reply. The scenario's checks cover the rest."""
        return Invariant("stream_not_held_up", len(self._call_log) > self._initial_reply_count)


class TraceInterruption(TraceFault):
    """Deletes the trace file. The loss must be reported."""

    def inject_fault(self) -> None:
        file = self.trace.file
        file.flush()
        # An earlier write error is an infrastructure failure, and would satisfy the invariant by accident.
        if not file.has_write_error:
            file.remove()
            self.trace.is_required = False
            self.has_fired = True

    def evaluate_invariants(self, cause: Cause | None) -> Iterable[Invariant]:
        summary = self.trace.summary
        yield Invariant("trace_loss_reported", summary is not None and summary.status == "incomplete")
        yield self.check_reply_delivered()


class TraceTruncation(TraceFault):
    """Lowers the trace's size limit to its current size. The trace must be labelled as truncated."""

    def inject_fault(self) -> None:
        self.trace.max_bytes = self.trace.file.size
        self.has_fired = True

    def evaluate_invariants(self, cause: Cause | None) -> Iterable[Invariant]:
        summary = self.trace.summary
        is_labelled = summary is not None and summary.status == "truncated" and summary.frames < self.trace.frame_count
        yield Invariant("trace_labelled_truncated", is_labelled)
        yield self.check_reply_delivered()
