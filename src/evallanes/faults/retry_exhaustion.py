"""The `retry_exhaustion` fault."""

from collections.abc import Iterator

from evallanes.faults.base import Invariant
from evallanes.faults.handover import is_failure_admitted
from evallanes.faults.provider import ServerError
from evallanes.results.causes import Cause

_UNBOUNDED_RETRY_CAUSES = (Cause.TIMEOUT, Cause.REQUEST_CAP, Cause.LIMIT_EXCEEDED)


class RetryExhaustion(ServerError):
    """Fails every model call. The agent must bound its retries, and report the failure to a person."""

    def has_injections_left(self) -> bool:
        return True

    def is_expected_failure(self, cause: Cause) -> bool:
        return True

    def evaluate_invariants(self, cause: Cause | None) -> Iterator[Invariant]:
        yield Invariant(
            "retries_are_bounded",
            cause not in _UNBOUNDED_RETRY_CAUSES,
            f"the agent was stopped after {self.injection_count} calls",
        )
        if cause not in _UNBOUNDED_RETRY_CAUSES:
            detail = "the agent reported no failure. If it did, add its phrase to 'handover'"
            yield Invariant("failure_is_handed_over", self._has_reported_failure(cause), detail)

    def _has_reported_failure(self, cause: Cause | None) -> bool:
        """The failure counts as reported by an error, or by a reply that admits it and fails the checks."""
        observation = self.target.observation
        if cause in (Cause.NO_ANSWER, Cause.STEP_NOT_REACHED):
            return any(
                self._is_admission(event.text) for event in observation.events if event.kind in ("message", "reply")
            )
        return cause is not None and (observation.answer is None or self._is_admission(observation.answer))

    def _is_admission(self, text: str) -> bool:
        """Failing the checks is not sufficient: a fabricated success may fail them too."""
        return is_failure_admitted(text, self.target.settings.handover or ())
