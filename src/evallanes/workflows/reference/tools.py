"""The agent's tools: a shell in its workspace, and the tools of the client's MCP servers."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import httpx2
from mcp.client.session import ClientSession
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import PaginatedRequestParams, TextContent

from .connection import Json

SHELL_TOOL = "shell"
_SHELL_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_SHELL_TIMEOUT_SECONDS = 600
_MAX_OUTPUT_BYTES = 32_000
_CONNECT_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class ToolResult:
    """The text that the model receives from a tool, and whether the call failed."""

    text: str
    failed: bool = False


class Tools:
    """The tools of one session, whose shell runs in `workspace`."""

    def __init__(self, workspace: str) -> None:
        self.definitions: list[Json] = []
        """The tool definitions that are sent to the model."""
        self._workspace = workspace
        self._servers: dict[str, ClientSession] = {}
        self._register_tool(SHELL_TOOL, "Run a shell command in the workspace.", _SHELL_PARAMETERS)

    async def maintain_connections(self, servers: list[Json], connected: asyncio.Event) -> None:
        """Connect to the MCP `servers`, set `connected`, and wait until cancelled.

        Runs as a separate task, because an MCP client must be closed by the task that opened it.
        """
        async with AsyncExitStack() as stack:
            for server in servers:
                client = await _connect_server(server, stack)
                cursor = None
                while True:
                    page = await client.list_tools(params=PaginatedRequestParams(cursor=cursor))
                    for tool in page.tools:
                        self._servers[tool.name] = client
                        self._register_tool(tool.name, tool.description or "", tool.input_schema)
                    if not (cursor := page.next_cursor):
                        break
            connected.set()
            await asyncio.Future()

    def needs_permission(self, name: str) -> bool:
        """Return whether tool `name` requires the user's permission."""
        return name == SHELL_TOOL and name not in self._servers

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        """Call tool `name` with `arguments`. An error is returned as a result, for the model to handle."""
        if server := self._servers.get(name):
            try:
                result = await server.call_tool(name, arguments)
            except MCPError as error:
                return ToolResult(str(error), failed=True)
            text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
            return ToolResult(text, bool(result.is_error))
        if name != SHELL_TOOL:
            return ToolResult(f"There is no tool named {name}.", failed=True)
        if not isinstance(command := arguments.get("command"), str):
            return ToolResult("'command' must be a string.", failed=True)
        return await self.run_shell(command)

    async def run_shell(self, command: str) -> ToolResult:
        """Run `command`, and return the tail of its output and its exit code."""
        process = await asyncio.create_subprocess_shell(
            command,
            cwd=self._workspace,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            process_group=0,
        )
        assert process.stdout
        tail = b""
        try:
            async with asyncio.timeout(_SHELL_TIMEOUT_SECONDS):
                while output := await process.stdout.read(_MAX_OUTPUT_BYTES):
                    tail = (tail + output)[-_MAX_OUTPUT_BYTES:]
                exit_code = await process.wait()
        except TimeoutError:
            return ToolResult(f"The command was stopped after {_SHELL_TIMEOUT_SECONDS} s.", failed=True)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return ToolResult(f"{tail.decode(errors='replace')}\n[exit code {exit_code}]".lstrip(), failed=exit_code != 0)

    def _register_tool(self, name: str, description: str, parameters: Json) -> None:
        self.definitions = [tool for tool in self.definitions if tool["function"]["name"] != name]
        self.definitions.append(
            {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
        )


async def _connect_server(server: Json, stack: AsyncExitStack) -> ClientSession:
    """Connect to `server`, an ACP description of an MCP server, and register its cleanup on `stack`."""
    if "url" in server:
        # A tool may wait for a person, so there is no limit on reading its result.
        timeout = httpx2.Timeout(_CONNECT_TIMEOUT_SECONDS, read=None)
        http_client = await stack.enter_async_context(
            httpx2.AsyncClient(headers=_parse_name_value_pairs(server["headers"]), timeout=timeout)
        )
        transport = streamable_http_client(server["url"], http_client=http_client, keep_open_on_network_error=True)
    else:
        program = StdioServerParameters(
            command=server["command"], args=server["args"], env=_parse_name_value_pairs(server["env"])
        )
        transport = stdio_client(program)
    client = await stack.enter_async_context(ClientSession(*await stack.enter_async_context(transport)))
    await client.initialize()
    return client


def _parse_name_value_pairs(pairs: list[Json]) -> dict[str, str]:
    return {pair["name"]: pair["value"] for pair in pairs}
