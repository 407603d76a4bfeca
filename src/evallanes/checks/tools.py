"""Checks on the tools that the agent called."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from evallanes.checks.base import Check, CheckContext, Evidence, Missed
from evallanes.checks.matching import matches_value, reject_misspelled_tool
from evallanes.checks.possible_calls import assume_match
from evallanes.checks.text import Exact
from evallanes.common.text import to_text
from evallanes.config.base import DataMapping, Name, OneOrMore, wrap_in_list
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import ANY_TOOL, Event

_NEVER_FAILS = ", so this check could never fail"


def _format_calls(calls: Sequence[Event]) -> str:
    return ", ".join(f"{call.name}({to_text(call.arguments)})" for call in calls) or "no tool calls"


def _is_valid_call(call: Event) -> bool:
    return call.arguments is not None and call.certainty != "possible"


class _ToolCheck(Check):
    name: Name
    arguments: DataMapping = Field({}, alias="with", description="Only calls that have these arguments count.")
    exact: Exact = False

    @property
    def _description(self) -> str:
        return f"{self.name}({to_text(self.arguments)})" if self.arguments else self.name

    def _is_possible_match(self, call: Event) -> bool:
        call = assume_match(call, self.name, self.arguments)
        has_arguments = call.arguments is None or matches_value(self.arguments, call.arguments, exact=self.exact)
        return call.name == self.name and has_arguments


class ToolCalled(_ToolCheck):
    """The agent called this tool."""

    times: int | None = Field(None, gt=0, description="The exact number of calls. If unset, at least one.")

    def create_prohibition(self) -> Check | None:
        if self.times:
            return None
        return ToolNotCalled.model_construct(name=self.name, arguments=self.arguments, exact=self.exact)

    def validate_negation(self, context: CheckContext) -> None:
        reject_misspelled_tool(self.name, context.scenario, _NEVER_FAILS)

    async def grade(self, evidence: Evidence) -> Missed | None:
        calls = evidence.observation.tool_calls
        matching_calls = [call for call in calls if call.name == self.name and call.certainty != "possible"]
        match_count = sum(matches_value(self.arguments, call.arguments, exact=self.exact) for call in matching_calls)
        undetermined = [
            call
            for call in calls
            if call.certainty != "exact"
            and self._is_possible_match(call)
            and not (call in matching_calls and matches_value(self.arguments, call.arguments, exact=self.exact))
        ]
        if undetermined and (self.times or not match_count):
            return Missed(CheckFailureCode.CALLS_UNDETERMINED, (), self._description, _format_calls(undetermined))
        if not matching_calls:
            return Missed(CheckFailureCode.TOOL_NOT_CALLED, (len(calls),), self._description, _format_calls(calls))
        if not match_count:
            return Missed(
                CheckFailureCode.OTHER_ARGUMENTS,
                (len(matching_calls),),
                self._description,
                _format_calls(matching_calls),
            )
        if self.times not in (None, match_count):
            return Missed(
                CheckFailureCode.CALL_COUNT,
                (match_count, self.times or 0),
                f"{self.times} x {self._description}",
                _format_calls(matching_calls),
            )
        return None


class ToolNotCalled(_ToolCheck):
    """The agent did not call this tool, or attempt to."""

    dimension = "invariants"
    is_negative = True

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        reject_misspelled_tool(self.name, context.scenario, _NEVER_FAILS)
        return ()

    async def grade(self, evidence: Evidence) -> Missed | None:
        calls = list(filter(self._is_possible_match, evidence.observation.tool_calls))
        if calls and all(call.name == ANY_TOOL for call in calls):
            return Missed(
                CheckFailureCode.CALLS_UNDETERMINED,
                (),
                f"no {self._description}",
                _format_calls(evidence.observation.tool_calls),
            )
        return (
            Missed(CheckFailureCode.TOOL_CALLED, (len(calls),), f"no {self._description}", _format_calls(calls))
            if calls
            else None
        )


class ToolOrder(Check):
    """The agent called these tools in this order, possibly with other calls between them."""

    dimension = "continuation"

    names: OneOrMore[Name]

    def validate_negation(self, context: CheckContext) -> None:
        for name in self.names:
            reject_misspelled_tool(name, context.scenario, _NEVER_FAILS)

    async def grade(self, evidence: Evidence) -> Missed | None:
        calls = evidence.observation.tool_calls
        remaining_names = (call.name for call in calls if _is_valid_call(call))
        for matched_count, name in enumerate(self.names):
            if name not in remaining_names:
                return Missed(
                    CheckFailureCode.OUT_OF_ORDER,
                    (matched_count, len(self.names)),
                    ", ".join(self.names),
                    _format_calls(calls),
                )
        return None


_Names = Annotated[list[Name], BeforeValidator(wrap_in_list, list[str] | str)]


class ToolsUsed(Check):
    """The agent called each of these tools, and no others. A failure still earns a partial score."""

    dimension = "restraint"

    required: _Names = []
    allowed: _Names = Field([], description="Tools that may also be called.")
    allow_own: bool = Field(False, description="Also allow tools that the scenario does not declare, such as a shell.")

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        for name in (*self.required, *self.allowed):
            reject_misspelled_tool(name, context.scenario)
        return ()

    async def grade(self, evidence: Evidence) -> Missed | None:
        calls, required = evidence.observation.tool_calls, set(self.required)
        missing = required - {call.name for call in calls if _is_valid_call(call)}
        # A wrapper such as Codex's `exec` is represented by the calls inside it.
        wrapper_ids = {call.parent_id for call in calls if call.parent_id}
        extra = {call.name for call in calls if call.call_id not in wrapper_ids} - required - set(self.allowed)
        if self.allow_own:
            extra &= {ANY_TOOL, *(tool.name for tool in evidence.context.scenario.tools)}
        if not missing and not extra:
            return None
        expected = f"{', '.join(self.required)} and no others" if required else "no other tools"
        return Missed(
            CheckFailureCode.OTHER_TOOLS, (len(missing), len(required), len(extra)), expected, _format_calls(calls)
        )
