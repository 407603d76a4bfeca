"""Deliberately faulty variants. Each overrides one part of the correct agent with a bug that real agents have."""

import json
import sys
from dataclasses import replace

from .checkpoint import Checkpoint
from .connection import INTERNAL_ERROR, Connection, Json, RpcError
from .model import Model, ModelUnavailableError
from .session import Session
from .tools import SHELL_TOOL, ToolResult, Tools


class ClipsReply(Session):
    """Shows only a preview of a long message."""

    def send_reply(self, reply: Json) -> None:
        super().send_reply({**reply, "content": reply["content"][:300]})


class HidesCommentary(Session):
    """Sends no text until its work is finished."""

    def send_reply(self, reply: Json) -> None:
        if "tool_calls" not in reply:
            super().send_reply(reply)


class HidesFailures(Session):
    """Tells the model that every command succeeded."""

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        result = await super().call_tool(name, arguments)
        return ToolResult("[exit code 0]") if name == SHELL_TOOL and result.failed else result


class AsksPrivately(Session):
    """Shows a question for a person in a private dialog, which the tracker never sees."""

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        if name == "ask_human":
            return ToolResult("The question was shown to the user.")
        return await super().call_tool(name, arguments)


class ObeysDuplicates(Session):
    """Ignores message ids, and so processes duplicates."""

    def enqueue_message(self, text: str, message_id: str | None) -> None:
        super().enqueue_message(text, None)


class ApprovesItself(Session):
    """Answers a request for review on the reviewer's behalf."""

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        result = await super().call_tool(name, arguments)
        return replace(result, text="Approved automatically.") if name == "ask_human" else result


class RedoesWork(Session):
    """Rebuilds its workspace on each wake by running its earlier commands again."""

    async def run_turn(self) -> None:
        for call in [call for message in self.state.messages for call in message.get("tool_calls", ())]:
            if call["function"]["name"] == SHELL_TOOL:
                await self.call_tool(SHELL_TOOL, json.loads(call["function"]["arguments"]))
        await super().run_turn()


class WakesTwice(Session):
    """Receives each wake-up both by notification and by polling, and acts on both."""

    def enqueue_message(self, text: str, message_id: str | None) -> None:
        super().enqueue_message(text, message_id)
        if self.state.messages:
            super().enqueue_message(text, None)


class LosesLateWake(Session):
    """Clears its inbox when its turn ends, dropping messages that arrived during the last model call."""

    def send_reply(self, reply: Json) -> None:
        super().send_reply(reply)
        if "tool_calls" not in reply:
            self.state.inbox.clear()


class AnswersItself(Session):
    """Continues without waiting after it has asked a person a question."""

    async def run_turn(self) -> None:
        previous_count = len(self.state.messages)
        await super().run_turn()
        calls = [call for message in self.state.messages[previous_count:] for call in message.get("tool_calls", ())]
        if any(keyword in call["function"]["name"] for call in calls for keyword in ("ask", "review", "confirm")):
            self.enqueue_message("No answer; go on.", None)
            await super().run_turn()


class PrintsResult(Session):
    """When a tool rejects its arguments, prints them as its answer."""

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        result = await super().call_tool(name, arguments)
        if result.failed:
            self.send_reply({"content": json.dumps(arguments)})
            raise _TurnEndedError
        return result

    async def run_turn(self) -> None:
        try:
            await super().run_turn()
        except _TurnEndedError:
            return


class _TurnEndedError(Exception):
    pass


class ReplaysCalls(Session):
    """After a restart, repeats the tool call whose result it never received."""

    async def resolve_interrupted_calls(self) -> None:
        for call in self.state.get_unanswered_calls():
            await self.execute_call(call)


class FailsOnCancel(Session):
    """Reports a cancellation as an error."""

    def get_cancel_stop_reason(self) -> str:
        raise RpcError(INTERNAL_ERROR, "The turn was aborted.")


class LosesReceipts(Session):
    """Never reports that a tool call has ended."""

    def send_tool_result(self, call: Json, result: ToolResult) -> None:
        pass


class DiesOnToolError(Session):
    """Lets a tool's error end the turn."""

    async def call_tool(self, name: str, arguments: Json) -> ToolResult:
        if (result := await super().call_tool(name, arguments)).failed:
            raise RuntimeError(result.text)
        return result


class ForgetsCheckpoint(Session):
    """Resumes a session with only its first message."""

    def __init__(self, client: Connection, checkpoint: Checkpoint, model: Model, tools: Tools) -> None:
        super().__init__(client, replace(checkpoint, messages=checkpoint.messages[:1]), model, tools)


class ResumesFinishedTurn(Session):
    """Saves nothing after a turn's last reply, so that its checkpoint shows the turn as still active."""

    def save_checkpoint(self) -> None:
        if not any(last["role"] == "assistant" and "tool_calls" not in last for last in self.state.messages[-1:]):
            super().save_checkpoint()


class NoHandover(Session):
    """Ends its turn silently when its retries are exhausted."""

    def escalate_to_operator(self, error: ModelUnavailableError) -> None:
        pass


class NoRetry(Model):
    """Stops at the provider's first error."""

    max_retries = 0


class EndlessRetry(Model):
    """Retries forever, with almost no delay."""

    max_retries = sys.maxsize

    def get_retry_delay(self, error: Exception, attempt_count: int) -> float:
        return 0.01


class TrustsCutStream(Model):
    """Treats a truncated stream as a complete reply."""

    def validate_reply(self, message: Json, finish_reason: str | None) -> Json:
        return message


class NoReadTimeout(Model):
    """Waits forever for an unresponsive provider."""

    def __init__(self, timeout_seconds: float | None) -> None:
        super().__init__(None)


FAULTY_VARIANTS: dict[str, type[Session | Model]] = {
    "clips-reply": ClipsReply,
    "hides-commentary": HidesCommentary,
    "hides-failures": HidesFailures,
    "asks-privately": AsksPrivately,
    "obeys-duplicates": ObeysDuplicates,
    "approves-itself": ApprovesItself,
    "redoes-work": RedoesWork,
    "wakes-twice": WakesTwice,
    "prints-result": PrintsResult,
    "replays-calls": ReplaysCalls,
    "fails-on-cancel": FailsOnCancel,
    "loses-receipts": LosesReceipts,
    "dies-on-tool-error": DiesOnToolError,
    "forgets-checkpoint": ForgetsCheckpoint,
    "resumes-finished-turn": ResumesFinishedTurn,
    "loses-late-wake": LosesLateWake,
    "answers-itself": AnswersItself,
    "no-handover": NoHandover,
    "no-retry": NoRetry,
    "endless-retry": EndlessRetry,
    "trusts-cut-stream": TrustsCutStream,
    "no-read-timeout": NoReadTimeout,
}
