"""One attempt of a coding agent. A turn's outcome comes from both the program's events and the gateway's log."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Sequence

from evallanes.agents.base import AgentError, Assignment, Session
from evallanes.agents.coding.base import CodingAgent
from evallanes.agents.coding.reconciliation import TurnReconciler
from evallanes.agents.streams import StreamError, StreamErrorKind, StreamReader, StreamResult
from evallanes.results.causes import Cause
from evallanes.sandbox import Process, Result
from evallanes.trace.stream_tracer import StreamTracer

MAX_STREAM_BYTES = 256 * 2**20
_EXIT_TIMEOUT_SECONDS = 5
_SLASH_COMMAND = re.compile(r"\s*/[\w:.-]+(\s|$)")
_WORD_JOINER = "\u2060"


def escape_slash_command(prompt: str) -> str:
    """Prefix `prompt` with an invisible character if the program would run it as a `/command`. Spaces get trimmed."""
    return _WORD_JOINER + prompt if _SLASH_COMMAND.match(prompt) else prompt


class CodingSession(Session):
    """The base session of a coding agent. Subclasses implement `_run_turn`."""

    success_exit_codes: Sequence[int] = (0,)
    _tracer: StreamTracer
    """The stream tracer of the latest process."""

    def __init__(self, agent: CodingAgent, assignment: Assignment) -> None:
        assert assignment.sandbox
        self.session_id: str | None = None
        """The program's session id, once it has reported one."""
        self._agent = agent
        self._assignment = assignment
        self._sandbox = assignment.sandbox
        self._env: dict[str, str] = {}
        self._process: Process | None = None
        self._prompt = self._unsaved_prompt = ""
        self._unannounced_attachments = [path.name for path in assignment.attachments]
        self._was_killed = False
        self._reconciler = TurnReconciler(assignment, agent.profile.failed_command_pattern)

    async def start(self) -> None:
        self._env = await self._agent.write_configuration(self._assignment)

    async def send(self, prompt: str) -> str:
        if names := self._unannounced_attachments:
            prompt += f"\n\nAttached files, in the working directory: {', '.join(names)}"
            self._unannounced_attachments = []
        prompt = self._prompt = self._unsaved_prompt + prompt
        self._unsaved_prompt = ""
        if self._was_killed and (lock_directory := self._agent.profile.lock_directory):
            await self._sandbox.remove(f"{self._sandbox.home}/{lock_directory}")
        self._was_killed = False
        reconciler = self._reconciler = TurnReconciler(self._assignment, self._agent.profile.failed_command_pattern)
        turn = asyncio.create_task(self._run_turn(prompt))
        fatal_error = asyncio.create_task(reconciler.wait_for_fatal_error())
        try:
            await asyncio.wait([turn, fatal_error], return_when=asyncio.FIRST_COMPLETED)
            if not turn.done():
                raise AgentError(detail="the gateway cannot provide a reply")
            return reconciler.verify_answer(turn.result(), relays_replies=self._agent.relays_replies)
        finally:
            turn.cancel()
            fatal_error.cancel()
            await asyncio.wait([turn, fatal_error])
            if turn.cancelled() or turn.exception():
                await self.close()
            reconciler.mark_failed_commands()

    async def restart(self) -> None:
        await self.close()
        if self._has_nothing_to_resume:
            self._unsaved_prompt = f"{self._prompt}\n\n"

    @property
    def _has_nothing_to_resume(self) -> bool:
        """True before the first reply, when a known program may not have saved its session or reported its id."""
        return self._agent.relays_replies and all(call.is_side_call for call in self._assignment.channel.call_log)

    async def close(self) -> None:
        """Kill the program if it still runs. Its session stays on disk, for a later `send` to resume."""
        process, self._process = self._process, None
        if self._has_nothing_to_resume:
            self.session_id = None
        if process and self._sandbox.is_alive:
            self._was_killed = True
            process.kill()
            self._tracer.trace_stderr((await process.wait()).stderr)

    @abstractmethod
    async def _run_turn(self, prompt: str) -> StreamResult: ...

    async def _spawn(self, command: Sequence[str]) -> Process:
        self._tracer = self._assignment.channel.trace.create_stream_tracer(
            "acp" if self._agent.over_acp else self._agent.profile.name
        )
        self._process = await self._sandbox.spawn(command, env=self._env, max_output=MAX_STREAM_BYTES)
        if server := self._assignment.server:  # The harness's slow imports then overlap with the program's start.
            asyncio.get_running_loop().call_soon(server.prepare_http)
        return self._process

    async def _run_to_exit(self, command: Sequence[str], stdin: str, reader: StreamReader) -> StreamResult:
        """Run a turn as one process: start `command`, write `stdin`, and parse its stdout with `reader`."""
        process = await self._spawn(command)
        process.stdin.write(stdin.encode())
        process.stdin.close()
        try:
            async for line in process.stdout:
                self._reconciler.add_events(self._tracer.trace_line(line, reader.feed_line))
                self.session_id = reader.session_id or self.session_id
            result = reader.finish()
        except StreamError as error:
            raise await diagnose_stream_error(error, process) from None
        process_result = await process.wait()
        self._process = None
        self._tracer.trace_stderr(process_result.stderr)
        # Exit code 0 proves nothing, but a failing exit code after a valid stream is still a failure.
        if process_result.exceeded_limit or (
            result.outcome != "error" and process_result.exit_code not in self.success_exit_codes
        ):
            raise create_exit_error(process_result)
        return result


async def diagnose_stream_error(error: StreamError, process: Process) -> AgentError:
    """Convert `error` to an `AgentError`: a crash if `process` died, else a bad stream."""
    if error.kind is StreamErrorKind.TRUNCATED or process.stdout.at_eof():
        try:
            process_result = await asyncio.wait_for(process.wait(), _EXIT_TIMEOUT_SECONDS)
        except TimeoutError:
            pass
        else:
            if not process_result.ok:
                return create_exit_error(process_result)
    return AgentError(Cause.BAD_STREAM, str(error))


def create_exit_error(process_result: Result) -> AgentError:
    """Return the `AgentError` for the failed `process_result`."""
    if process_result.exceeded_limit:
        return AgentError(Cause.LIMIT_EXCEEDED, f"the program exceeded its {process_result.exceeded_limit} limit")
    cause = Cause.PROGRAM_MISSING if process_result.exit_code in (126, 127) else Cause.AGENT_CRASHED
    return AgentError(
        cause, f"exit code {process_result.exit_code}\n{process_result.stderr[-2000:].decode(errors='replace')}".strip()
    )
