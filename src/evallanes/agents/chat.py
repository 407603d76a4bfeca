"""The `chat` agent: a model with a system prompt and a tool loop."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from evallanes.agents.base import CAUSE_BY_FINISH_REASON, Agent, AgentError, Assignment, Session, load_system_prompt
from evallanes.common.errors import InvalidSettingError
from evallanes.config.base import Text
from evallanes.config.candidate import Candidate, ModelName
from evallanes.config.messages import Message
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.gateway.protocols.base import ChatProtocol
from evallanes.gateway.protocols.registry import list_apis, select_protocol
from evallanes.gateway.protocols.types import Json, Reply, ToolCall, ToolResult
from evallanes.gateway.providers import get_protocol_family, split_model
from evallanes.gateway.types import Request
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.parsing.system_prompt import render_system_prompt
from evallanes.results.causes import Cause
from evallanes.results.events import Event, create_answer_event
lazy from evallanes.agents.attachment_parts import attach_files

_RESERVED_FIELDS = {
    "model": "model",
    "messages": "prompt",
    "input": "prompt",
    "system": "system",
    "tools": "the scenario's tools",
}
_MAX_RETRIES = 3
_INTERRUPTED_RESULT = "Error: the call was interrupted, and may or may not have had its effect."
_DENIED_RESULT = "Error: permission was denied."


class ChatCandidate(Candidate):
    model: ModelName = Field(description="provider/name, split at the first slash.")
    system: Text | None = None
    system_file: str | None = Field(None, description="A file with the system prompt, relative to this file.")
    stream: bool = Field(False, description="Request streamed replies.")
    api: Literal["chat", "responses"] | None = Field(
        None, description="The OpenAI API. Default: responses for tools on GPT-5.4 and later, otherwise chat."
    )
    asks_before: list[Text] = Field([], description="The tools that require a permission request.")


class ChatAgent(Agent):
    """Calls the candidate's model through the channel, and runs the scenario's tools until the model answers."""

    settings = ChatCandidate
    receives_message_ids = True
    abilities = frozenset({"follow_up", "steer", "cancel", "restart"})

    def __init__(self, candidate: ChatCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        if reserved_field := next((name for name in _RESERVED_FIELDS if name in candidate.params), None):
            raise InvalidSettingError(
                f"'params' sets '{reserved_field}'", f"Set it through {_RESERVED_FIELDS[reserved_field]}.", key="params"
            )
        self._family = get_protocol_family(candidate)
        if candidate.api and candidate.api not in list_apis(self._family):
            message = f"'api' is {candidate.api}, which the {self._family} protocol does not have"
            raise InvalidSettingError(message, "Remove it.", key="api")
        # An Azure deployment's name does not identify its model, but `price.like` may.
        priced_model = candidate.price.like if candidate.price and candidate.model.startswith("azure/") else None
        self._api = candidate.api
        self._base_model = priced_model or candidate.model
        self.request_fields: Json = {"model": split_model(candidate.model)[1], **candidate.params}
        if candidate.stream:
            self.request_fields["stream"] = True
        self.system, self._files = load_system_prompt(candidate.system, candidate.system_file, project, directory)
        self.asks_before = candidate.asks_before
        if self.asks_before:
            self.abilities |= {"permission"}

    def get_protocol(self, *, has_tools: bool) -> ChatProtocol:
        """Return the protocol to use. `has_tools` matters because some models accept tools only over Responses."""
        return select_protocol(self._family, self._api, self._base_model if has_tools else None)

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        self.get_protocol(has_tools=bool(scenario.tools)).build_request(self.system, messages, ())

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        part_types = self.get_protocol(has_tools=bool(scenario.tools)).part_types
        self.validate_messages(attach_files([{"role": "user", "content": ""}], paths, part_types), scenario)

    def get_source_files(self) -> Sequence[Path]:
        return self._files

    def session(self, assignment: Assignment) -> Session:
        return _ChatSession(self, assignment)


class _ChatSession(Session):
    """The history is the entire session state, so a restart loses only the calls in flight."""

    def __init__(self, agent: ChatAgent, assignment: Assignment) -> None:
        self._agent = agent
        self._assignment = assignment
        self._protocol = agent.get_protocol(has_tools=bool(assignment.scenario.tools))
        self._events = assignment.observation.events
        self._body: Json = {}
        self._pending_messages: list[str] = []
        self._received_message_ids: set[str] = set()
        self._approved_tools: set[str] = set()

    async def send(self, prompt: str) -> str:
        agent = self._agent
        if not self._register_message_id():
            return ""
        if self._body:
            self._pending_messages.append(prompt)
        else:
            assignment = self._assignment
            messages = assignment.messages or [{"role": "user", "content": prompt}]
            if assignment.attachments:
                messages = attach_files(messages, assignment.attachments, self._protocol.part_types)
            system = render_system_prompt(agent.system, assignment.variables)
            initial_request = self._protocol.build_request(system, messages, assignment.scenario.tools)
            self._body = self._protocol.apply_params({}, agent.request_fields) | initial_request
        while True:
            self._append_to_history(*map(self._protocol.build_user_message, self._pending_messages))
            self._pending_messages.clear()
            reply = await self._request_reply()
            if reply.tool_calls:
                await self._call_tools(reply.tool_calls)
            elif not self._pending_messages:
                return strip_reasoning(reply.text)

    async def steer(self, text: str) -> None:
        if self._register_message_id():
            self._pending_messages.append(text)

    def _register_message_id(self) -> bool:
        """Record `message_id`, and return False if it is a duplicate."""
        is_new = self.message_id not in self._received_message_ids
        self._received_message_ids.add(self.message_id)
        return is_new

    def _append_to_history(self, *messages: Json) -> None:
        history = self._protocol.history_field
        self._body = {**self._body, history: [*self._body[history], *messages]}

    async def _request_reply(self) -> Reply:
        reply = await self._call_model()
        if text := strip_reasoning(reply.text):
            self._events.append(create_answer_event(text, is_data=_requests_json_schema(self._body)))
        if reply.finish in CAUSE_BY_FINISH_REASON:
            raise AgentError(CAUSE_BY_FINISH_REASON[reply.finish])
        self._append_to_history(*reply.messages)
        return reply

    async def _call_model(self) -> Reply:
        """Call the model. The gateway marks its errors as non-retryable, so only injected faults are retried here."""
        for retry_count in range(_MAX_RETRIES + 1):
            response = await self._assignment.channel.call_model(Request(self._protocol, self._body))
            if response.reply:
                return response.reply
            if response.headers.get("x-should-retry") == "false":
                raise AgentError(Cause.NO_ANSWER)
            if retry_count < _MAX_RETRIES:
                await asyncio.sleep(float(response.headers.get("retry-after-ms", 50 * 2**retry_count)) / 1000)
        raise AgentError(detail="the provider kept failing")

    async def _call_tools(self, calls: Sequence[ToolCall]) -> None:
        # Providers reject a history with an unanswered tool call, so an interrupted turn leaves these placeholders.
        results = [ToolResult(call.id, _INTERRUPTED_RESULT, failed=True) for call in calls]
        try:
            for index, call in enumerate(calls):
                results[index] = await self._call_tool(call)
        finally:
            self._append_to_history(*self._protocol.build_tool_messages(results))

    async def _call_tool(self, call: ToolCall) -> ToolResult:
        if call.name in self._agent.asks_before and call.name not in self._approved_tools:
            decision = await self._assignment.request_permission(call.name, "once")
            if decision == "session":
                self._approved_tools.add(call.name)
            elif decision == "deny":
                self._events += (
                    Event("tool_call", name=call.name, call_id=call.id, arguments=call.arguments),
                    Event("tool_result", _DENIED_RESULT, call.name, call.id, call.arguments, failed=True),
                )
                return ToolResult(call.id, _DENIED_RESULT, failed=True)
        return await self._assignment.tool_executor.call_tool(call)


def _requests_json_schema(body: Json) -> bool:
    """Return whether the request `body` asks for structured output, whose text is data."""
    match body:
        case (
            {"response_format": {"type": "json_schema"}}
            | {"text": {"format": {"type": "json_schema"}}}
            | {"output_config": {"format": {"type": "json_schema"}}}
        ):
            return True
    return False
