"""An Agent Client Protocol client. `AcpReader` validates the messages of both directions."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from evallanes.agents.base import AgentError, Assignment
from evallanes.agents.coding.base import CodingAgent
from evallanes.agents.coding.session import CodingSession, diagnose_stream_error, escape_slash_command
from evallanes.agents.streams import StreamError, StreamErrorKind, StreamResult, create_reader
from evallanes.agents.streams.fields import JsonFields, parse_json
from evallanes.config.steps import AgentCapability, PermissionDecision
from evallanes.gateway.tool_names import MCP_PATH, MCP_SERVER
from evallanes.results.causes import Cause
from evallanes.results.events import TurnInterruptedError

_PROTOCOL_VERSION = 1
_METHOD_NOT_FOUND = -32601
_RESUME_CAPABILITY = "result.agentCapabilities.sessionCapabilities.resume"
_OPTION_KINDS: dict[PermissionDecision, tuple[str, ...]] = {
    "once": ("allow_once", "allow_always"),
    "session": ("allow_always", "allow_once"),
    "deny": ("reject_once", "reject_always"),
}


class AcpSession(CodingSession):
    """One process of `command` and one ACP session for all turns; `allows_tools` is the default permission.

    The client offers no file system or terminal, so the agent uses its built-in tools.
    """

    def __init__(
        self, agent: CodingAgent, assignment: Assignment, command: Sequence[str], *, allows_tools: bool
    ) -> None:
        super().__init__(agent, assignment)
        self._command = command
        self._default_decision: PermissionDecision = "once" if allows_tools else "deny"
        self._reader = create_reader("acp")
        self._initialize_reply = JsonFields({})
        self._request_count = 0
        self._line_count = 0
        self._permission_tasks: dict[int | str, asyncio.Task[None]] = {}
        self._steer_replies: dict[str, asyncio.Future[JsonFields]] = {}

    async def is_unsupported(self, ability: AgentCapability) -> bool:
        if ability not in ("steer", "restart"):
            return False
        if not self._initialize_reply.find_value("result", dict):
            async with self._translate_stream_errors():
                await self._connect_to_agent()
        if ability == "steer":
            return not self._initialize_reply.find_value("result._meta.steering.supported", bool)
        can_load = self._initialize_reply.find_value("result.agentCapabilities.loadSession", bool)
        return not can_load and self._initialize_reply.find_value(_RESUME_CAPABILITY, dict) is None

    async def steer(self, text: str) -> None:
        """Send `text` through the steering extension of the Codex and Claude Code adapters; ACP has no such method."""
        params = self._build_prompt_params(text)
        params["_meta"]["steering"] = {"idleBehavior": "promptRequired"}
        steer_reply = self._steer_replies[self._send_request("_session/steering", params)] = (
            asyncio.get_running_loop().create_future()
        )
        reply = await steer_reply
        if "error" in reply or reply.find_value("result.outcome", str) in (
            "failed",
            "promptRequired",
            "startedNewTurn",
        ):
            reason = reply.find_value("error.message", str) or reply.find_value("result.outcome", str)
            raise AgentError(detail=f"the agent did not add the steering message to its turn: {reason}")

    def request_stop(self) -> bool:
        self._write_message({"method": "session/cancel", "params": {"sessionId": self.session_id}})
        for request_id in list(self._permission_tasks):
            self._permission_tasks.pop(request_id).cancel()
            self._write_message({"id": request_id, "result": {"outcome": {"outcome": "cancelled"}}})
        return True

    async def _run_turn(self, prompt: str) -> StreamResult:
        try:
            async with self._translate_stream_errors():
                if self._process is None:
                    await self._connect_to_agent()
                await self._call_method("session/prompt", self._build_prompt_params(prompt))
                return self._reader.finish()
        finally:
            while self._permission_tasks:
                self._permission_tasks.popitem()[1].cancel()
            for steer_reply in self._steer_replies.values():
                if not steer_reply.done():
                    steer_reply.set_result(JsonFields({"error": {"message": "the turn ended"}}))

    @asynccontextmanager
    async def _translate_stream_errors(self) -> AsyncIterator[None]:
        try:
            yield
        except StreamError as error:
            assert self._process
            raise await diagnose_stream_error(error, self._process) from None

    def _build_prompt_params(self, text: str) -> dict[str, Any]:
        blocks = [{"type": "text", "text": escape_slash_command(text)}]
        return {"sessionId": self.session_id, "prompt": blocks, "_meta": {"messageId": self.message_id}}

    async def _connect_to_agent(self) -> None:
        await self._spawn(self._command)
        self._reader, self._line_count = create_reader("acp"), 0
        self._initialize_reply = await self._call_method(
            "initialize", {"protocolVersion": _PROTOCOL_VERSION, "clientCapabilities": {}}
        )
        if self._initialize_reply.find_value("result.protocolVersion", int) != _PROTOCOL_VERSION:
            raise AgentError(Cause.BAD_STREAM, f"the agent does not support version {_PROTOCOL_VERSION} of ACP")
        method, params = "session/new", {"cwd": self._sandbox.workspace, "mcpServers": self._build_mcp_servers()}
        if self.session_id:
            can_resume = self._initialize_reply.find_value(_RESUME_CAPABILITY, dict) is not None
            method, params["sessionId"] = "session/resume" if can_resume else "session/load", self.session_id
        await self._call_method(method, params)
        self.session_id = self._reader.session_id

    def _build_mcp_servers(self) -> list[dict[str, Any]]:
        if not (self._agent.receives_mcp_server_over_acp and self._assignment.scenario.tools):
            return []
        if not self._initialize_reply.find_value("result.agentCapabilities.mcpCapabilities.http", bool):
            raise AgentError(Cause.NOT_APPLICABLE, "the scenario's tools require the agent's mcpCapabilities.http")
        assert self._assignment.access_token
        headers = [{"name": "Authorization", "value": f"Bearer {self._assignment.access_token.value}"}]
        return [{"type": "http", "name": MCP_SERVER, "url": self._sandbox.gateway_url + MCP_PATH, "headers": headers}]

    def _send_request(self, method: str, params: dict[str, Any]) -> str:
        # A string, so that it cannot collide with the agent's numeric request ids.
        self._request_count += 1
        request_id = f"evallanes-{self._request_count}"
        self._write_message({"id": request_id, "method": method, "params": params})
        return request_id

    async def _call_method(self, method: str, params: dict[str, Any]) -> JsonFields:
        """Send a request for `method` with `params`, and handle the agent's requests until it replies."""
        assert self._process
        request_id = self._send_request(method, params)
        async for line in self._process.stdout:
            if not line.strip():
                continue
            parsed = parse_json(line)
            self._record_message(line, parsed)
            assert isinstance(parsed, dict)
            message = JsonFields(parsed)
            if "method" in message:
                if parsed.get("id") is not None:
                    self._handle_request(parsed["id"], message)
            elif "error" in message and parsed.get("id") in (request_id, None):
                raise AgentError(detail=f"{method}: {message.find_value('error.message', str)}")
            elif parsed.get("id") == request_id:
                return message
            elif (steer_reply := self._steer_replies.get(parsed.get("id", ""))) and not steer_reply.done():
                steer_reply.set_result(message)
        raise StreamError(self._line_count, StreamErrorKind.TRUNCATED)

    def _handle_request(self, request_id: int | str, request: JsonFields) -> None:
        if request.get_text("method") == "session/request_permission":
            # A separate task, because a steer or a cancel needs the read loop to continue.
            self._permission_tasks[request_id] = asyncio.create_task(
                self._answer_permission_request(request_id, request)
            )
        else:
            self._write_message({"id": request_id, "error": {"code": _METHOD_NOT_FOUND, "message": "Method not found"}})

    async def _answer_permission_request(self, request_id: int | str, request: JsonFields) -> None:
        with suppress(TurnInterruptedError):
            decision = await self._assignment.request_permission(self._get_tool_name(request), self._default_decision)
            options = [
                option for option in request.find_value("params.options", list) or () if isinstance(option, dict)
            ]
            matching_options = [
                option for kind in _OPTION_KINDS[decision] for option in options if option.get("kind") == kind
            ]
            outcome = (
                {"outcome": "selected", "optionId": matching_options[0].get("optionId")} if matching_options else None
            )
            self._permission_tasks.pop(request_id, None)
            self._write_message({"id": request_id, "result": {"outcome": outcome or {"outcome": "cancelled"}}})

    def _get_tool_name(self, request: JsonFields) -> str:
        """Return the tool name for the permission `request`: the model's name for it if the call id matches, else its
        title.
        """
        call_id = request.find_value("params.toolCall.toolCallId", str)
        names = (call.name for call in reversed(self._assignment.observation.tool_calls) if call.call_id == call_id)
        return next(names, None) or request.find_value("params.toolCall.title", str) or ""

    def _write_message(self, fields: dict[str, Any]) -> None:
        assert self._process
        message = {"jsonrpc": "2.0", **fields}
        line = json.dumps(message).encode() + b"\n"
        self._record_message(line, message, sent=True)
        self._process.stdin.write(line)

    def _record_message(self, line: bytes, message: object, *, sent: bool = False) -> None:
        self._line_count += 1
        self._reconciler.add_events(
            self._tracer.trace_line(line, lambda _: self._reader.feed_message(message), sent=sent)
        )
