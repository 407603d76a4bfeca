"""One conversation: its inbox, its turns and the updates sent to the client."""

import asyncio
import json
import uuid

from .checkpoint import Checkpoint
from .connection import INTERNAL_ERROR, Connection, Json, RpcError
from .model import Model, ModelUnavailableError
from .tools import ToolResult, Tools

_INSTRUCTIONS = {
    "role": "system",
    "content": (
        "You carry out tasks with the tools that you are given. Say in a sentence what you are about to do before "
        "you call a tool. Never repeat a call that has already taken effect. Report what failed as failed."
    ),
}
_PERMISSION_OPTIONS = [
    {"optionId": kind, "kind": kind, "name": name}
    for kind, name in (("allow_once", "Allow"), ("allow_always", "Allow for this session"), ("reject_once", "Deny"))
]
_NOT_STARTED_RESULT = "This call was not made: the turn was interrupted first."
_INTERRUPTED_RESULT = "This call was sent, but the turn was interrupted before its result. It may have taken effect."


class Session:
    """The agent loop. Faulty variants override its methods."""

    def __init__(self, client: Connection, checkpoint: Checkpoint, model: Model, tools: Tools) -> None:
        self.client = client
        self.state = checkpoint
        self.model = model
        self.tools = tools
        self._turn: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether a turn is running."""
        return self._turn is not None and not self._turn.done()

    def enqueue_message(self, text: str, message_id: str | None) -> None:
        """Add `text` to the inbox, unless `message_id` was already delivered."""
        if message_id not in self.state.seen_ids:
            if message_id:
                self.state.seen_ids.append(message_id)
            self.state.inbox.append(text)
            self.save_checkpoint()

    async def process_inbox(self) -> str:
        """Run a turn and return its stop reason. Concurrent callers share one turn."""
        if not self.is_busy:
            self._turn = asyncio.create_task(self.run_turn())
        turn = self._turn
        assert turn
        await asyncio.wait([turn])
        if turn.cancelled():
            return self.get_cancel_stop_reason()
        turn.result()
        return "end_turn"

    def cancel_turn(self) -> None:
        """Clear the inbox and cancel the running turn."""
        self.state.inbox.clear()
        self.save_checkpoint()
        if self._turn:
            self._turn.cancel()

    def get_cancel_stop_reason(self) -> str:
        """Return the stop reason of a cancelled turn."""
        return "cancelled"

    def save_checkpoint(self) -> None:
        """Persist the session's state."""
        self.state.save()

    async def run_turn(self) -> None:
        """Call the model and its tools until it makes no tool call and the inbox is empty."""
        has_results = False
        while self.state.inbox or has_results:
            await self.resolve_interrupted_calls()
            self.drain_inbox()
            try:
                reply = await self.model.request_reply([_INSTRUCTIONS, *self.state.messages], self.tools.definitions)
            except ModelUnavailableError as error:
                self.escalate_to_operator(error)
                return
            self.state.messages.append(reply)
            self.save_checkpoint()
            self.send_reply(reply)
            for call in reply.get("tool_calls", ()):
                await self.execute_call(call)
            has_results = "tool_calls" in reply

    def drain_inbox(self) -> None:
        """Move the inbox into the conversation, as one user message."""
        if self.state.inbox:
            self.state.messages.append({"role": "user", "content": "\n\n".join(self.state.inbox)})
            self.state.inbox.clear()
            self.save_checkpoint()

    async def resolve_interrupted_calls(self) -> None:
        """Add a result to each call cut off by a restart or cancel, without repeating the call."""
        for call in self.state.get_unanswered_calls():
            self.record_tool_result(
                call, _INTERRUPTED_RESULT if call["id"] == self.state.started_call else _NOT_STARTED_RESULT
            )

    def escalate_to_operator(self, error: ModelUnavailableError) -> None:
        """Fail the turn with `error`. The conversation is saved, so the next prompt continues it."""
        message = f"The model cannot be reached ({error}). An operator must take over."
        raise RpcError(INTERNAL_ERROR, message, {"recoveryOwner": "operator"})

    def send_reply(self, reply: Json) -> None:
        """Send the text of `reply` to the client."""
        if text := reply["content"]:
            self.send_update("agent_message_chunk", messageId=str(uuid.uuid4()), content={"type": "text", "text": text})

    async def execute_call(self, call: Json) -> None:
        """Execute the model's tool `call` if it is permitted, then record and report its result."""
        name, arguments = call["function"]["name"], _parse_arguments(call["function"]["arguments"])
        tool_call_info = {"toolCallId": call["id"], "title": name, "rawInput": arguments}
        self.send_update("tool_call", status="in_progress", **tool_call_info)
        if arguments is None:
            result = ToolResult("The arguments must be a JSON object.", failed=True)
        elif not await self.is_allowed(name, tool_call_info):
            result = ToolResult("The user refused permission for this call.", failed=True)
        else:
            self.state.started_call = call["id"]
            self.save_checkpoint()
            result = await self.call_tool(name, arguments)
        self.record_tool_result(call, f"Error: {result.text}" if result.failed else result.text)
        self.send_tool_result(call, result)

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        """Call tool `name` with `arguments`."""
        return await self.tools.call_tool(name, arguments)

    async def is_allowed(self, name: str, tool_call_info: Json) -> bool:
        """Return whether tool `name` may run, showing `tool_call_info` to the user if it needs permission."""
        if name in self.state.allowed_tools or not self.tools.needs_permission(name):
            return True
        request = {"sessionId": self.state.session_id, "toolCall": tool_call_info, "options": _PERMISSION_OPTIONS}
        choice = (
            (await self.client.send_request("session/request_permission", request)).get("outcome", {}).get("optionId")
        )
        if choice == "allow_always":
            self.state.allowed_tools.append(name)
        return choice in ("allow_once", "allow_always")

    def record_tool_result(self, call: Json, text: str) -> None:
        """Append `text` to the conversation as the result of `call`."""
        self.state.messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
        self.state.started_call = None
        self.save_checkpoint()

    def send_tool_result(self, call: Json, result: ToolResult) -> None:
        """Tell the client that `call` ended with `result`."""
        content = [{"type": "content", "content": {"type": "text", "text": result.text}}]
        status = "failed" if result.failed else "completed"
        self.send_update("tool_call_update", toolCallId=call["id"], status=status, content=content)

    def send_update(self, kind: str, **fields: object) -> None:
        """Send a session update of `kind` with `fields`."""
        update = {"sessionUpdate": kind, **fields}
        self.client.send_notification("session/update", {"sessionId": self.state.session_id, "update": update})


def _parse_arguments(arguments: str) -> Json | None:
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
