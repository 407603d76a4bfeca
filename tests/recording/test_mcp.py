"""A remote MCP server is recorded and replayed over each transport, with the official SDK at both ends."""

import asyncio
import socket
import threading
from contextlib import contextmanager

from pydantic import BaseModel
from recording.test_custom_agents import write_agent_suite
from recording.test_replacement import read_recordings
from support.project import wait_until

AGENT = """
from mcp import Client, types
from mcp.client.sse import sse_client

async def confirm(context, parameters):
    return types.ElicitResult(action="accept", content={"is_confirmed": True})

async def use_tools(server, mode):
    progress = []

    async def add(client, number):
        async def on_progress(value, *_):
            progress.append((number, value))
        result = await client.call_tool("double", {"number": number}, progress_callback=on_progress)
        return number, result.content[0].text

    async with Client(server, mode=mode, elicitation_callback=confirm) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        # The reverse order gives each call another JSON-RPC id.
        results = sorted(await asyncio.gather(*(add(client, n) for n in (1, 2, 3)[:: -1 if IS_SECOND_RUN else 1])))
        assert results == [(1, "2"), (2, "4"), (3, "6")], results
        assert sorted(progress) == [(1, 1), (2, 2), (3, 3)], progress
        refund = mode == "legacy" and (await client.call_tool("refund", {})).content[0].text
    return call_model(names, results, refund)

def sessions(prompt):
    return asyncio.run(use_tools(os.environ["HTTP_URL"] + "/mcp", "legacy"))

def latest(prompt):
    return asyncio.run(use_tools(os.environ["HTTP_URL"] + "/mcp", "auto"))

def sse(prompt):
    return asyncio.run(use_tools(sse_client(os.environ["SSE_URL"] + "/sse"), "legacy"))
"""


class Confirmation(BaseModel):
    is_confirmed: bool


def build_server():
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("shop", log_level="ERROR")

    @server.tool()
    async def double(number: int, context: Context) -> int:
        await asyncio.sleep(0.2)  # The other calls arrive first, so the latest request is not this notification's.
        await context.report_progress(number)
        await asyncio.sleep(0.01)
        return 2 * number

    @server.tool()
    async def refund(context: Context) -> str:
        return f"refunded: {(await context.elicit('Refund?', Confirmation)).data.is_confirmed}"

    return server


@contextmanager
def serve_application(application):
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(application, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def test_mcp_sessions_replay_with_the_server_stopped(project, provider):
    write_agent_suite(project, AGENT, env=["IS_SECOND_RUN", "HTTP_URL", "SSE_URL"])
    with (
        serve_application(build_server().streamable_http_app()) as http_url,
        serve_application(build_server().sse_app()) as sse_url,
    ):
        environment = {"HTTP_URL": http_url, "SSE_URL": sse_url}
        assert project.run("--record", env=environment).causes == [None] * 3, project.run_cli("show").output
    recordings = read_recordings(project)
    assert '"mcp-session-id": "__secret_1__"' in recordings["suite.recordings/sessions/model.json"]
    assert all("refunded: True" in recordings[f"suite.recordings/{name}/model.json"] for name in ("sessions", "sse"))

    # No request reaches these ports, so it does not matter that they are swapped.
    environment = {"HTTP_URL": sse_url, "SSE_URL": http_url, "IS_SECOND_RUN": "1"}
    assert project.run(env=environment).causes == [None] * 3, project.run_cli("show").output
