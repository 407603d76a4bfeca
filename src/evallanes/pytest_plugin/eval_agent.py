"""The object that the `eval_agent` fixture gives a test."""

import copy
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from subprocess import CompletedProcess
from typing import Any, Literal

from evallanes.common.errors import suggest_name
from evallanes.common.text import to_text
from evallanes.config.messages import Message, find_messages, format_messages
from evallanes.config.steps import AwaitedEvent, Step, When
from evallanes.execution.attempt_context import AttemptContext
from evallanes.execution.conversation import Conversation
from evallanes.gateway.types import TrialError
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.pytest_plugin.thread_bridge import ThreadBridge
from evallanes.results.causes import Cause
from evallanes.results.events import Event, parse_output
lazy from evallanes.sandbox import FileTooLargeError, Sandbox

__tracebackhide__ = True


class EvalAgent:
    """One candidate in one trial.

    Each step method takes the same extra keys as in YAML (such as `when`, `times` and `sets`), runs the agent until
    it is idle, and returns its reply. With `wait=False` it returns "" immediately, and the agent stays paused until
    the next call.
    """

    def __init__(self, bridge: ThreadBridge) -> None:
        self._bridge = bridge
        self._assignment = bridge.conversation.assignment
        self.candidate = bridge.trial.candidate.id
        self.repeat = bridge.trial.repeat

    def say(self, text: str | list[Any] | dict[str, Any], **keys: Any) -> str:
        """Send `text` as a user message. The first may be a message list, or JSON data as for `input`.

        If the scenario has a `user`, that user continues after the first message, and the last reply is returned.
        """
        if isinstance(text, list | dict):
            text = self._set_first_input(text)
        if (user_handler := self._bridge.conversation.user_handler) and not self._bridge.has_sent_prompt:
            if not keys.pop("wait", True):
                raise ValueError("wait=False is not supported for the first message of a scenario with `user`")
            self._run_step(say=text, wait=False, **keys)
            self._bridge.run_job(user_handler)
            return self.settle()
        return self._run_step(say=text, **keys)

    def _set_first_input(self, value: Any) -> str:
        """Give `value` to the agent in place of its text form, which is returned."""
        if self._bridge.has_sent_prompt:
            raise ValueError("only the first message can be a message list or JSON data; pass text")
        data = json.loads(json.dumps(value, allow_nan=False))
        if messages := find_messages(data):
            candidate = self._bridge.trial.candidate
            candidate.agent.validate_messages(messages, self._assignment.scenario)
            self._assignment.messages = messages
            return format_messages(messages)
        self._assignment.input_data = data
        return to_text(data)

    def steer(self, text: str, **keys: Any) -> str:
        """Send `text` into the running turn."""
        return self._run_step(steer=text, **keys)

    def answer(self, answer: object, **keys: Any) -> str:
        """Reply to the oldest open question with `answer`."""
        return self._run_step(answer=answer, **keys)

    def approve(self, comment: str = "", **keys: Any) -> str:
        """Approve the oldest open review, with an optional `comment`."""
        return self._run_step(approve=comment, **keys)

    def reject(self, comment: str = "", **keys: Any) -> str:
        """Reject the oldest open review, with an optional `comment`."""
        return self._run_step(reject=comment, **keys)

    def complete(self, result: str = "", **keys: Any) -> str:
        """Complete the oldest open child task with `result`."""
        return self._run_step(complete=result, **keys)

    def allow(self, scope: Literal["once", "session"] = "once", **keys: Any) -> str:
        """Grant the oldest open permission request for `scope`."""
        return self._run_step(allow=scope, **keys)

    def deny(self, **keys: Any) -> str:
        """Deny the oldest open permission request."""
        return self._run_step(deny="", **keys)

    def cancel(self, **keys: Any) -> str:
        """Cancel the running turn."""
        return self._run_step(cancel="", **keys)

    def restart(self, message: str = "", **keys: Any) -> str:
        """Kill the agent and resume its session, with an optional `message`."""
        return self._run_step(restart=message, **keys)

    def wait_for(self, event: AwaitedEvent, name: str | None = None, *, nth: int = 1) -> None:
        """Run the agent until the `nth` `event` named `name` since the previous step, and pause it there."""
        when = When(event=event, name=name, nth=nth)
        self._bridge.run_job(lambda conversation: conversation.wait_for(when))

    def settle(self) -> str:
        """Run the agent until it is idle, and return its last reply."""
        return self._bridge.run_job(_wait_for_reply)

    @property
    def events(self) -> list[Event]:
        """All events so far, in order."""
        return list(self._assignment.observation.strip_reasoning().events)

    @property
    def raw_reply(self) -> str:
        """The last reply as the agent returned it, inline reasoning included."""
        replies = [event.text for event in self._assignment.observation.filter_events("reply") if not event.name]
        return replies[-1] if replies else ""

    @property
    def output(self) -> Any:
        """The data that the agent last returned, else its last reply parsed as JSON, else that text."""
        return parse_output(strip_reasoning(self.raw_reply))

    @property
    def messages(self) -> list[Message]:
        """The conversation so far, with `role` and `content`."""
        return self._assignment.observation.strip_reasoning().list_messages(self._assignment.messages)

    @property
    def context(self) -> list[str]:
        """The tool results and retrieved passages that the agent has given its model so far."""
        assignment = self._assignment
        model_calls = list(assignment.channel.call_log)
        context = AttemptContext(self._bridge.trial, assignment.variables, assignment.observation, model_calls)
        return context.compute_texts(strip_reasoning(self.raw_reply), assignment.messages)

    def calls(self, tool: str) -> list[dict[str, Any] | None]:
        """Return the arguments of each call to `tool` so far."""
        # A call that nested code may have made is included, so that `calls(tool) == []` cannot pass wrongly.
        return [event.arguments for event in self._assignment.observation.tool_calls if event.name in (tool, "*")]

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state that the scenario's tools share."""
        return copy.deepcopy(self._assignment.tool_executor.state)

    def on_call(self, tool: str, function: Callable[..., object]) -> None:
        """Handle the declared `tool` with `function(**arguments)`. The step in progress raises its exceptions."""
        if tool not in (declared_tools := [definition.name for definition in self._assignment.scenario.tools]):
            raise ValueError(f"eval_scenario declares no tool '{tool}'. {suggest_name(tool, declared_tools)}")
        self._assignment.tool_executor.handlers[tool] = partial(self._bridge.call_tool, function)

    def read(self, path: str) -> str:
        """Return the text of the workspace file `path`. A missing or oversized file fails the test."""

        async def read_file(sandbox: Sandbox) -> bytes | str:
            try:
                data = await sandbox.read(path)
            except FileTooLargeError as error:
                return str(error)
            return f"the workspace has no file {path}" if data is None else data

        if isinstance(content := self._run_in_sandbox(read_file), str):
            raise AssertionError(content)
        return content.decode(errors="replace")

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """Write `files`, a mapping of paths to contents, into the agent's workspace."""
        self._run_in_sandbox(lambda sandbox: sandbox.write(files))

    def run(self, command: str | Sequence[str], *, timeout: float = 60) -> CompletedProcess[str]:
        """Run `command` in the agent's sandbox for at most `timeout` seconds. A string is run by the shell."""
        result = self._run_in_sandbox(lambda sandbox: sandbox.run(command, timeout=timeout))
        stdout, stderr = (stream.decode(errors="replace") for stream in (result.stdout, result.stderr))
        return CompletedProcess(command, result.exit_code, stdout, stderr)

    def _run_step(self, *, wait: bool = True, **keys: Any) -> str:
        step = Step.model_validate(keys)
        if step.kind != "say" and not self._bridge.has_sent_prompt:
            raise ValueError("the first step must be say")
        self._bridge.has_sent_prompt = True
        self._bridge.run_job(lambda conversation: conversation.take_step(step))
        return self.settle() if wait else ""

    def _run_in_sandbox[ValueT](self, operation: Callable[[Sandbox], Awaitable[ValueT]]) -> ValueT:
        async def run_operation(conversation: Conversation) -> ValueT:
            if not (sandbox := conversation.assignment.sandbox):
                raise TrialError(
                    Cause.NOT_APPLICABLE, "the test uses files, and this agent does not run in the sandbox"
                )
            meter = conversation.assignment.channel.usage_meter
            meter.begin_wait()
            try:
                return await operation(sandbox)
            finally:
                meter.end_wait()

        return self._bridge.run_job(run_operation)


async def _wait_for_reply(conversation: Conversation) -> str:
    reply = await conversation.wait_until_idle()
    # An agent may return its provider's error as its reply, which the test must not grade.
    if error := conversation.assignment.channel.error:
        raise error
    return strip_reasoning(reply)
