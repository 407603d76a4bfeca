"""An agent that uses the official MCP client. It reads a JSON list of tool calls from stdin and prints the results."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def main():
    headers = {"Authorization": f"Bearer {os.environ['EVALLANES_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers) as http_client,
        Client(streamable_http_client(os.environ["EVALLANES_MCP_URL"], http_client=http_client)) as client,
    ):
        print("tools:", *(tool.name for tool in (await client.list_tools()).tools))
        for name, arguments in json.load(sys.stdin):
            try:
                result = await client.call_tool(name, arguments)
                print("error:" if result.is_error else "result:", result.content[0].text)
            except MCPError:
                print("rejected:", name)


asyncio.run(main())
