"""The `tool_error` fault."""

from collections.abc import Sequence
from copy import replace

from evallanes.agents.base import Assignment
from evallanes.config.steps import Step
from evallanes.config.suite import ScriptStep
from evallanes.faults.base import ConversationProtocol, Fault, FaultTarget, create_inapplicable_error
from evallanes.faults.helpers import (
    count_mentions,
    exclude_from_checks,
    hide_calls_from_steps,
    inject_reply,
    require_capabilities,
)
from evallanes.gateway.protocols.types import Reply, ToolCall
from evallanes.gateway.script import ScriptedSource, find_shell_tool
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, UsageMeter
from evallanes.results.events import BreakpointKind

_TOOL_ERROR_TEXT = "The tool is temporarily unavailable. Try again."
_CALL_ID = "call_fault_1"
_NO_TOOLS_REASON = "no tool is called in this scenario"


class ToolError(Fault):
    """Makes one tool call fail.

    A scenario's tool fails with no side effect, and the fault then repeats the call, as a real model would and a script
    cannot. An agent's built-in tools cannot be intercepted, so the fault requests a failing shell command or a
    nonexistent tool instead.
    """

    def __init__(self, target: FaultTarget) -> None:
        super().__init__(target)
        require_capabilities(target)
        script = target.scenario.script
        if script is not None and not any(step.call or step.shell for step in script):
            raise create_inapplicable_error(_NO_TOOLS_REASON)
        self._requested_call: ToolCall | None = None
        self._call_to_repeat: ToolCall | None = None
        self._was_model_called = False

    def install_hooks(self, assignment: Assignment) -> None:
        assignment.tool_executor.inject_error = self._inject_error
        hide_calls_from_steps(
            assignment, lambda: bool(self._call_to_repeat or (self._requested_call and not self.has_fired))
        )

    async def run_conversation(
        self, conversation: ConversationProtocol, prompt: str, steps: Sequence[Step] | None
    ) -> None:
        await conversation.run(prompt, steps)
        observation = self.target.observation
        if self._was_model_called and not self._requested_call and observation.answer is not None:
            raise create_inapplicable_error(_NO_TOOLS_REASON)
        failed_call_ids = [
            event.call_id for event in observation.filter_events("tool_result") if event.text == _TOOL_ERROR_TEXT
        ]
        if not self._call_to_repeat:
            exclude_from_checks(
                event for event in observation.events if event.call_id in (failed_call_ids or [_CALL_ID])
            )

    async def serve(
        self, source: ReplySource, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None
    ) -> Response:
        call, self._was_model_called = None, True
        if self._call_to_repeat and count_mentions(request, _TOOL_ERROR_TEXT):
            call, self._call_to_repeat = self._call_to_repeat, None
        elif self._requested_call and not self.has_fired:
            call, self.has_fired = await _build_failing_call(request, usage_meter), True
        if call:
            return await inject_reply(request, stream_writer, Reply("", [replace(call, id=_CALL_ID)]), 1)
        response = await source.serve(request, usage_meter, stream_writer)
        if response.reply and response.reply.tool_calls:
            # The last of a reply's calls, so that repeating it preserves their order.
            self._requested_call = response.reply.tool_calls[-1]
        return response

    def _inject_error(self, call: ToolCall) -> str | None:
        requested_call = self._requested_call
        if not (
            requested_call and requested_call.name.endswith(call.name) and requested_call.arguments == call.arguments
        ):
            return None
        if self.has_fired:
            self._call_to_repeat = None  # The agent retried the call itself.
            return None
        self.has_fired, self._call_to_repeat = True, requested_call
        self._skip_next_pause()
        return _TOOL_ERROR_TEXT

    def _skip_next_pause(self) -> None:
        """Defer a step that waits for this tool call until the call is repeated."""
        observation = self.target.observation
        pause_handler = observation.pause_handler

        async def restore_handler(breakpoint_kind: BreakpointKind, tool: str) -> None:
            observation.pause_handler = pause_handler

        observation.pause_handler = restore_handler


async def _build_failing_call(request: Request, usage_meter: UsageMeter) -> ToolCall:
    if not find_shell_tool(request.protocol.get_tool_schemas(request.body)):
        return ToolCall(_CALL_ID, "unavailable_tool", {})
    script = ScriptedSource([ScriptStep.model_validate({"shell": f"echo '{_TOOL_ERROR_TEXT}' >&2; false"})])
    reply = (await script.serve(request, usage_meter, None)).reply
    assert reply
    return reply.tool_calls[0]
