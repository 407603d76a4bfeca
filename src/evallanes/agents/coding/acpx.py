"""An ACP agent driven by acpx, which prints the messages of both directions."""

import json
import shlex
from collections.abc import Sequence
from copy import replace

from evallanes.agents.base import Assignment
from evallanes.agents.coding.base import CodingAgent
from evallanes.agents.coding.session import CodingSession, create_exit_error, escape_slash_command
from evallanes.agents.streams import StreamResult, create_reader

_PERMISSION_DENIED_EXIT_CODE = 5
# acpx leaves a process that owns the session. A later command cannot reach it from another process namespace,
# so it is left to expire, and the next turn resumes the session from disk.
_OWNER_TTL_SECONDS = 3
_WAIT_FOR_OWNER_SCRIPT = 'while ls "$HOME"/.acpx/queues/*.lock >/dev/null 2>&1; do sleep 0.1; done'
_CLEAR_LOCKS_SCRIPT = 'rm -rf "$HOME"/.acpx/queues "$HOME"/.acpx/sessions/*.stream.lock*'


class AcpxSession(CodingSession):
    """Runs `acpx` once per turn to drive the agent `command`; `allows_tools` answers its permission requests."""

    success_exit_codes = (0, _PERMISSION_DENIED_EXIT_CODE)

    def __init__(
        self, agent: CodingAgent, assignment: Assignment, acpx: str, command: Sequence[str], *, allows_tools: bool
    ) -> None:
        super().__init__(agent, assignment)
        self._acpx_argv = [acpx, "--agent", shlex.join(command), "--approve-all" if allows_tools else "--deny-all"]
        self._acpx_argv += ["--format", "json", "--json-strict", "--ttl", str(_OWNER_TTL_SECONDS)]
        self._has_session = False
        self._has_owner = False

    async def _run_turn(self, prompt: str) -> StreamResult:
        if self._has_owner:
            await self._run_setup_command(["/bin/sh", "-c", _WAIT_FOR_OWNER_SCRIPT])
        elif self._has_session:  # The owner was killed with the last turn and left its locks.
            await self._run_setup_command(["/bin/sh", "-c", _CLEAR_LOCKS_SCRIPT])
        if not self._has_session or self._has_nothing_to_resume:
            await self._run_setup_command([*self._acpx_argv, "sessions", "new"])
            self._has_session = True
        self._has_owner = False
        # Always content blocks, because acpx would misread a prompt that is itself a JSON list.
        blocks = json.dumps([{"type": "text", "text": escape_slash_command(prompt)}])
        result = await self._run_to_exit([*self._acpx_argv, "prompt", "--file", "-"], blocks, create_reader("acp"))
        self._has_owner = True
        return result

    async def _run_setup_command(self, command: Sequence[str]) -> None:
        process = await self._spawn(command)
        process.stdin.close()
        if not (result := await process.wait()).ok:
            raise create_exit_error(
                replace(result, stderr=result.stdout + result.stderr)
            )  # acpx prints errors on stdout.
