"""Serves a `ToolExecutor` over MCP: streamable HTTP, with no session and one JSON response per request.

An agent connects to `EVALLANES_MCP_URL` with `Authorization: Bearer $EVALLANES_TOKEN`. The `mcp` package is not used,
because importing it takes longer than most runs.
"""

from functools import partial
from typing import Any

from pydantic_core import to_json

from evallanes.gateway.channel import Channel
from evallanes.gateway.protocols.types import Json, ToolCall
from evallanes.gateway.tool_names import MCP_EXTENSION, MCP_SERVER
from evallanes.results.events import TurnInterruptedError
from evallanes.tools.executor import ToolExecutor
from evallanes.version import __version__

_PROTOCOL_VERSIONS = ("2025-03-26", "2025-06-18", "2025-11-25")
_INVALID_REQUEST, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32600, -32601, -32602


class _JsonRpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__()
        self.error = {"code": code, "message": message}


class McpServer:
    """The MCP endpoint of one attempt."""

    def __init__(self, tool_executor: ToolExecutor) -> None:
        self._tool_executor = tool_executor

    def attach(self, channel: Channel) -> None:
        """Register the endpoint on `channel`."""
        channel.extension_handlers = {
            **channel.extension_handlers,
            MCP_EXTENSION: partial(self._handle_and_trace, channel),
        }

    async def _handle_and_trace(self, channel: Channel, message: Json) -> tuple[int, Json]:
        status, reply = await self._handle_message(message)
        trace = channel.trace
        frame = trace.add_frame("gateway", "to_provider", "mcp", "tools", to_json(message))
        if message.get("method") != "tools/call":
            trace.interpret_frame("gateway", frame, "operator_only", "tool_handshake")
        elif "result" not in reply or reply["result"]["isError"]:
            trace.interpret_frame("gateway", frame, "rejected", "refused_call")
        else:
            trace.interpret_frame("gateway", frame, "generic", "tool_call")
        return status, reply

    async def _handle_message(self, message: Json) -> tuple[int, Json]:
        if message.get("jsonrpc") == "2.0" and not ("id" in message and "method" in message):
            return 202, {}  # A notification, or a response.
        envelope = {"jsonrpc": "2.0", "id": message.get("id")}
        try:
            params = message.get("params") or {}
            if message.get("jsonrpc") != "2.0" or not isinstance(params, dict):
                raise _JsonRpcError(_INVALID_REQUEST, "this is not a JSON-RPC 2.0 request with named parameters")
            return 200, {**envelope, "result": await self._dispatch_method(message["method"], params)}
        except _JsonRpcError as rpc_error:
            return 400 if rpc_error.error["code"] == _INVALID_REQUEST else 200, {**envelope, "error": rpc_error.error}

    async def _dispatch_method(self, method: Any, params: Json) -> Json:
        match method:
            case "initialize":
                requested_version = params.get("protocolVersion")
                return {
                    "protocolVersion": requested_version
                    if requested_version in _PROTOCOL_VERSIONS
                    else _PROTOCOL_VERSIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": MCP_SERVER, "version": __version__},
                }
            case "ping":
                return {}
            case "tools/list":
                return {
                    "tools": [
                        {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
                        for tool in self._tool_executor.tools
                    ]
                }
            case "tools/call":
                return await self._call_tool(params.get("name"), params.get("arguments"))
        raise _JsonRpcError(_METHOD_NOT_FOUND, "Method not found")

    async def _call_tool(self, name: Any, arguments: Any) -> Json:
        if not isinstance(name, str):
            raise _JsonRpcError(_INVALID_PARAMS, "the call names no tool")
        if arguments is None:
            arguments = {}
        elif not isinstance(arguments, dict):
            arguments = None  # The executor reports this as invalid arguments.
        try:
            result = await self._tool_executor.call_tool(ToolCall("", name, arguments))
        except TurnInterruptedError:
            return _build_tool_result("evallanes: the turn was stopped.", failed=True)
        if all(tool.name != name for tool in self._tool_executor.tools):
            raise _JsonRpcError(_INVALID_PARAMS, result.text)
        return _build_tool_result(result.text, failed=result.failed)


def _build_tool_result(text: str, *, failed: bool) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": failed}
