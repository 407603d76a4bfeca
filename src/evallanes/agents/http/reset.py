"""Runs the `reset` command of a started service."""

import asyncio
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evallanes.agents.base import AgentError
from evallanes.agents.http.process import MAX_OUTPUT_BYTES
from evallanes.common.temp_directories import create_anonymous_file
from evallanes.pyworker.process import IMPORT_TIMEOUT_SECONDS
from evallanes.results.causes import Cause
from evallanes.sandbox import process_scan
from evallanes.sandbox.process_reaper import ProcessReaper


async def run_reset_command(
    command: Sequence[str],
    directory: Path,
    env: Mapping[str, str],
    preexec_function: Callable[[], None] | None,
    reaper: ProcessReaper,
) -> None:
    """Run `command` in `directory`, then kill what has the tag in `env`. Raises `AgentError` unless it exits with 0."""
    # Not a pipe, which a descendant could keep open after the command has exited.
    with create_anonymous_file() as output_file:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=directory,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output_file,
                stderr=output_file,
                start_new_session=True,
                preexec_fn=preexec_function,
            )
            exit_code = await asyncio.wait_for(process.wait(), IMPORT_TIMEOUT_SECONDS)
            failure = f"exited with code {exit_code}" if exit_code else ""
        except TimeoutError:
            failure = f"timed out after {IMPORT_TIMEOUT_SECONDS} s"
        except OSError as error:
            failure = f"cannot be run: {error.strerror}"
        finally:
            await reaper.kill_processes(env[process_scan.TAG_VARIABLE])
        if failure:
            output_file.seek(max(0, output_file.tell() - MAX_OUTPUT_BYTES))
            raise AgentError(Cause.RESET_ERROR, f"'reset' {failure}\n{output_file.read().decode(errors='replace')}")
