"""The agent's side of the Agent Client Protocol, version 1, with the steering extension."""

import asyncio

from .checkpoint import Checkpoint
from .connection import INVALID_PARAMS, Connection, Json, RpcError
from .model import Model
from .session import Session
from .tools import Tools

_INITIALIZE_RESULT = {
    "protocolVersion": 1,
    "agentInfo": {"name": "evallanes-reference", "version": "1"},
    "agentCapabilities": {"mcpCapabilities": {"http": True}, "sessionCapabilities": {"resume": {}}},
    "_meta": {"steering": {"supported": True}},
}


class Server:
    """Handles ACP requests with sessions of `session_type` that share `model`."""

    def __init__(self, model: Model, session_type: type[Session]) -> None:
        self._client = Connection()
        self._model = model
        self._session_type = session_type
        self._sessions: dict[str, Session] = {}
        self._mcp_tasks: list[asyncio.Task[None]] = []

    async def serve(self) -> None:
        """Serve the client until stdin closes."""
        await self._client.serve(
            {
                "initialize": self._handle_initialize,
                "session/new": self._create_session,
                "session/resume": self._resume_session,
                "session/prompt": self._handle_prompt,
                "session/cancel": self._handle_cancel,
                "_session/steering": self._handle_steering,
            }
        )

    async def _handle_initialize(self, _: Json) -> Json:
        return _INITIALIZE_RESULT

    async def _create_session(self, params: Json) -> Json:
        checkpoint = Checkpoint()
        checkpoint.save()
        await self._open_session(checkpoint, params)
        return {"sessionId": checkpoint.session_id}

    async def _resume_session(self, params: Json) -> Json:
        """Load the session. Only a new message starts a turn."""
        try:
            checkpoint = Checkpoint.load(params["sessionId"])
        except OSError, ValueError:
            raise RpcError(INVALID_PARAMS, "There is no such session.") from None
        await self._open_session(checkpoint, params)
        return {}

    async def _open_session(self, checkpoint: Checkpoint, params: Json) -> None:
        tools, connected = Tools(params["cwd"]), asyncio.Event()
        self._mcp_tasks.append(
            mcp_task := asyncio.create_task(tools.maintain_connections(params.get("mcpServers", []), connected))
        )
        mcp_task.add_done_callback(lambda _: connected.set())
        await connected.wait()
        if mcp_task.done():
            mcp_task.result()  # The task ends only by raising.
        self._sessions[checkpoint.session_id] = self._session_type(self._client, checkpoint, self._model, tools)

    async def _handle_prompt(self, params: Json) -> Json:
        session = self._get_session(params)
        session.enqueue_message(*_parse_prompt(params))
        return {"stopReason": await session.process_inbox()}

    async def _handle_steering(self, params: Json) -> Json:
        session = self._get_session(params)
        if not session.is_busy:
            return {"outcome": "promptRequired"}
        session.enqueue_message(*_parse_prompt(params))
        return {"outcome": "injected"}

    async def _handle_cancel(self, params: Json) -> Json:
        self._get_session(params).cancel_turn()
        return {}

    def _get_session(self, params: Json) -> Session:
        if session := self._sessions.get(params["sessionId"]):
            return session
        raise RpcError(INVALID_PARAMS, "There is no such session.")


def _parse_prompt(params: Json) -> tuple[str, str | None]:
    text = "\n".join(block.get("text") or block.get("uri", "") for block in params["prompt"])
    return text, (params.get("_meta") or {}).get("messageId")
