"""Checks on the number of events, runs, attempts and replies."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from evallanes.checks.base import Check, CheckContext, Evidence, Missed
from evallanes.checks.matching import Pattern, format_events
from evallanes.checks.possible_calls import check_count_determined, find_possible_matches
from evallanes.common.errors import InvalidSettingError, suggest_name
from evallanes.config.base import Name, create_validation_error
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Event

FINAL_MESSAGE = "final_message"
_RESTART_DURING_RUN = ("restart", "running")


class _CountCheck(Check):
    exactly: int | None = Field(None, ge=0)
    at_least: int | None = Field(None, gt=0)
    at_most: int | None = Field(None, ge=0)
    after: Pattern | None = Field(None, description="Count only after the first such event, which must occur.")

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.exactly is not None and (self.at_least or self.at_most is not None):
            raise create_validation_error("has both 'exactly' and another bound", "Keep one.")
        if self.at_most is not None and (self.at_least or 0) > self.at_most:
            raise create_validation_error("has 'at_least' above 'at_most'", "Swap them.")
        if all(getattr(self, key) is None for key in type(self).model_fields if key not in ("of", "after")):
            raise create_validation_error(
                "has no bound, so it tests nothing", "Add 'exactly', 'at_least' or 'at_most'."
            )
        return self

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        if self.after:
            self.after.reject_unknown_names(context.scenario)
        return ()

    async def grade(self, evidence: Evidence) -> Missed | None:
        events = evidence.observation.events
        if self.after:
            start = next(
                (index for index, event in enumerate(events) if self.after.find_match_end(event) is not None), None
            )
            if start is None:
                return Missed(CheckFailureCode.NO_STARTING_EVENT, (), str(self.after), format_events(events))
            events = events[start + 1 :]
        return self._grade_events(events)

    @abstractmethod
    def _grade_events(self, events: Sequence[Event]) -> Missed | None: ...

    def _check_bounds(self, events: Sequence[Event], description: str) -> Missed | None:
        count = len(events)
        if self.exactly is not None and count != self.exactly:
            return Missed(
                CheckFailureCode.OTHER_COUNT,
                (count, self.exactly),
                f"{self.exactly} x {description}",
                format_events(events),
            )
        if self.at_least and count < self.at_least:
            return Missed(
                CheckFailureCode.TOO_FEW,
                (count, self.at_least),
                f"at least {self.at_least} x {description}",
                format_events(events),
            )
        if self.at_most is not None and count > self.at_most:
            return Missed(
                CheckFailureCode.TOO_MANY,
                (count, self.at_most),
                f"at most {self.at_most} x {description}",
                format_events(events),
            )
        return None


class Count(_CountCheck):
    """The number of matching events is within these bounds."""

    dimension = "continuation"
    is_negative = True

    of: Pattern

    @property
    def requires_output(self) -> bool:
        return bool(self.exactly or self.at_least)

    @property
    def forbids_text(self) -> bool:
        return self.of.is_about_output_text and (self.exactly == 0 or self.at_most is not None)

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        self.of.reject_unknown_names(context.scenario)
        return super().prepare(context)

    def _grade_events(self, events: Sequence[Event]) -> Missed | None:
        if 0 in (self.exactly, self.at_most):
            return self._check_bounds(find_possible_matches(self.of, events), str(self.of))
        failure = check_count_determined(self.of, events) if self.exactly or self.at_most else None
        return failure or self._check_bounds(self.of.filter_events(events), str(self.of))


class Runs(_CountCheck):
    """The number of times that the agent was started or woken is within these bounds."""

    dimension = "lifecycle"

    def _grade_events(self, events: Sequence[Event]) -> Missed | None:
        return self._check_bounds([event for event in events if event.kind == "run_started"], "run")


class Replies(_CountCheck):
    """The number of replies (final messages and tool posts) is in bounds, and each has this source and length."""

    dimension = "presentation"

    source: Name | None = Field(None, alias="from", description="final_message, or a tool that raises `reply`.")
    min_characters: int | None = Field(None, gt=0)

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        sources = [FINAL_MESSAGE, *(tool.name for tool in context.scenario.tools if "reply" in tool.raises)]
        if self.source and self.source not in sources:
            raise InvalidSettingError("'from' names nothing that can post a reply", suggest_name(self.source, sources))
        return super().prepare(context)

    def _grade_events(self, events: Sequence[Event]) -> Missed | None:
        replies = [event for event in events if event.kind == "reply"]
        if failure := self._check_bounds(replies, "reply"):
            return failure
        if not replies and (self.source or self.min_characters):
            return Missed(CheckFailureCode.TOO_FEW, (0, 1), "a reply", "none")
        for number, reply in enumerate(replies, 1):
            if self.source not in (None, source := reply.name or FINAL_MESSAGE):
                return Missed(
                    CheckFailureCode.OTHER_SOURCE, (number,), f"a reply from {self.source}", f"one from {source}"
                )
            if (length := len(reply.text.strip())) < (min_length := self.min_characters or 1):
                return Missed(
                    CheckFailureCode.REPLY_TOO_SHORT,
                    (number, length, min_length),
                    f"{min_length} characters",
                    f"'{reply.text}'",
                )
        return None


class Attempts(_CountCheck):
    """The number of starts is within these bounds: one per run, plus one per restart during a run."""

    dimension = "lifecycle"

    def _grade_events(self, events: Sequence[Event]) -> Missed | None:
        starts = [
            event for event in events if event.kind == "run_started" or (event.kind, event.name) == _RESTART_DURING_RUN
        ]
        return self._check_bounds(starts, "start")
