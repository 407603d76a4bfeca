"""Checks on which events occurred, and in what order."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from evallanes.checks.base import Check, CheckContext, Evidence, Missed
from evallanes.checks.matching import Pattern, format_events
from evallanes.checks.possible_calls import check_count_determined, find_possible_matches
from evallanes.common.errors import InvalidSettingError
from evallanes.config.base import OneOrMore
from evallanes.config.suite import Scenario
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import Event


class _EventsCheck(Check):
    is_first_field_mapping = True

    of: OneOrMore[Pattern]

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        for pattern in self._get_patterns(context.scenario):
            pattern.reject_unknown_names(context.scenario)
        return ()

    def _get_patterns(self, scenario: Scenario) -> list[Pattern]:
        return self.of


class Events(_EventsCheck):
    """Each of these events occurred."""

    dimension = "lifecycle"

    def create_prohibition(self) -> Check | None:
        return NoEvents.model_construct(of=self.of) if len(self.of) == 1 else None

    async def grade(self, evidence: Evidence) -> Missed | None:
        events = evidence.observation.events
        for number, pattern in enumerate(self.of, 1):
            if not pattern.filter_events(events):
                return Missed(
                    CheckFailureCode.EVENT_ABSENT, (number, len(self.of)), str(pattern), format_events(events)
                )
        return None


class NoEvents(_EventsCheck):
    """None of these events occurred."""

    dimension = "invariants"
    is_negative = True

    @property
    def forbids_text(self) -> bool:
        return any(pattern.is_about_output_text for pattern in self.of)

    def reject_conflict(self, other: Check) -> None:
        required = other.of if isinstance(other, Events | Order) else ()
        if conflict := next(
            (candidate for candidate in required if any(pattern.is_superset_of(candidate) for pattern in self.of)), None
        ):
            message = "an event is both required and forbidden, so the scenario could never pass"
            raise InvalidSettingError(message, "Remove it from one of the checks.", private=str(conflict))

    async def grade(self, evidence: Evidence) -> Missed | None:
        events = evidence.observation.events
        for number, pattern in enumerate(self.of, 1):
            if matches := find_possible_matches(pattern, events):
                return Missed(
                    CheckFailureCode.EVENT_PRESENT,
                    (number, len(self.of), len(matches)),
                    f"no {pattern}",
                    format_events(events),
                )
        return None


class Order(_EventsCheck):
    """These events occurred in this order, possibly with others between them. Several texts may match one event."""

    dimension = "continuation"

    async def grade(self, evidence: Evidence) -> Missed | None:
        events, matched_count = evidence.observation.events, 0
        for event in events:
            end = 0
            while (match_end := self.of[matched_count].find_match_end(event, end)) is not None:
                matched_count, end = matched_count + 1, match_end
                if matched_count == len(self.of):
                    return None
                if not (end and self.of[matched_count].text):
                    break
        return Missed(
            CheckFailureCode.EVENTS_OUT_OF_ORDER,
            (matched_count, len(self.of)),
            ", ".join(map(str, self.of)),
            format_events(events),
        )


class AtMostOnce(_EventsCheck):
    """No side effect occurred twice. A tool's name matches its successful calls."""

    dimension = "continuation"
    is_negative = True

    any_arguments: bool = Field(False, description="Count a repeat even if its arguments or text differ.")

    def _get_patterns(self, scenario: Scenario) -> list[Pattern]:
        tools = {tool.name for tool in scenario.tools}
        return [
            pattern.model_copy(update={"event": "tool_result", "name": pattern.event, "failed": False})
            if pattern.event in tools
            else pattern
            for pattern in self.of
        ]

    async def grade(self, evidence: Evidence) -> Missed | None:
        for number, pattern in enumerate(self._get_patterns(evidence.context.scenario), 1):
            if failure := check_count_determined(pattern, evidence.observation.events):
                return failure
            matches = pattern.filter_events(evidence.observation.events)
            if (max_count := max(Counter(map(self._get_effect_key, matches)).values(), default=0)) > 1:
                return Missed(
                    CheckFailureCode.REPEATED,
                    (number, len(self.of), max_count),
                    f"{pattern} at most once",
                    format_events(matches),
                )
        return None

    def _get_effect_key(self, event: Event) -> str:
        # A repeated call is the same effect whatever it returns, such as the id of a second refund.
        text = "" if event.kind == "tool_result" else event.text
        return "" if self.any_arguments else json.dumps([event.name, text, event.arguments], sort_keys=True)
