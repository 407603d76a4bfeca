import asyncio
import os

import pytest

from evallanes.sandbox import Result, SandboxError


async def test_run_passes_stdin_env_and_cwd_and_returns_result(sandboxes, backend_config):
    async with sandboxes.open(backend_config(env={"A": "1", "B": "1"})) as sandbox:
        result = await sandbox.run('cat; echo "$A$B" >&2; exit 3', stdin=b"\xff\0in", env={"B": "two\nlines"})
        assert result == Result(3, b"\xff\0in", b"1two\nlines\n")
        assert (await sandbox.run(["pwd"])).stdout.decode() == f"{sandbox.workspace}\n"
        assert (await sandbox.run(["pwd"], cwd=sandbox.home)).stdout.decode() == f"{sandbox.home}\n"


async def test_large_stdin_is_delivered_or_left_unread(sandboxes, backend_config):
    data = os.urandom(3_000_000)
    async with sandboxes.open(backend_config()) as sandbox:
        assert (await sandbox.run(["cat"], stdin=data)).stdout == data
        assert (await sandbox.run(["true"], stdin=data)).ok


async def test_command_failure_does_not_break_sandbox(sandboxes, backend_config):
    async with sandboxes.open(backend_config()) as sandbox:
        missing_program_result = await sandbox.run(["no-such-program"])
        assert (missing_program_result.exit_code, b"no-such-program" in missing_program_result.stderr) == (127, True)
        assert await sandbox.run("kill -9 $$") == Result(137, b"", b"")
        assert (await sandbox.run("kill -9 0")).exit_code == 137
        assert (await sandbox.run("kill -INT 0")).exit_code == 130
        assert sandbox.is_alive
        assert (await sandbox.run(["true"])).ok
    assert not sandbox.is_alive
    with pytest.raises(SandboxError, match="closed"):
        await sandbox.run(["true"])


async def test_host_environment_is_not_inherited(sandboxes, backend_config, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", "dummy-secret")
    async with sandboxes.open(backend_config()) as sandbox:
        result = await sandbox.run(["env"])
    assert f"HOME={sandbox.home}\n".encode() in result.stdout
    assert b"dummy-secret" not in result.stdout


async def test_spawned_process_streams_while_other_commands_run(sandboxes, backend_config):
    async with sandboxes.open(backend_config()) as sandbox:
        process = await sandbox.spawn(["cat"])
        for line in (b"one\n", b"x" * 200_000 + b"\n"):
            process.stdin.write(line)
            await process.stdin.drain()
            assert await process.stdout.readline() == line
            assert (await sandbox.run(["true"])).ok
        process.stdin.close()
        assert await process.wait() == Result(0, b"", b"")


async def test_spawned_process_can_be_killed(sandboxes, backend_config):
    async with sandboxes.open(backend_config()) as sandbox:
        process = await sandbox.spawn(["sleep", "600"])
        process.kill()
        assert await process.wait() == Result(137, b"", b"")


async def test_max_output_is_enforced(sandboxes, backend_config):
    async with sandboxes.open(backend_config()) as sandbox:
        result = await sandbox.run(["yes"], max_output=1000)
        assert (result.exceeded_limit, result.stdout) == ("output", b"y\n" * 500)
        assert (await sandbox.run(["echo", "abc"], max_output=4)).ok


async def test_memory_limit_applies_to_resident_memory_not_address_space(sandboxes, backend_config):
    async with sandboxes.open(backend_config(memory_mb=100)) as sandbox:
        reserve_address_space = "import mmap, time; m = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE); time.sleep(0.3)"
        assert (await sandbox.run(["python3", "-c", reserve_address_space])).ok
        result = await sandbox.run(["python3", "-c", "import time; b = b'x' * 200_000_000; time.sleep(600)"])
        assert result.exceeded_limit == "memory"
        assert (await sandbox.run(["true"])).ok


async def test_command_runs_as_specified_user(sandboxes, isolated_config):
    async with sandboxes.open(isolated_config(user="1234", files={"sub/a": ""})) as sandbox:
        assert (await sandbox.run("id -u && touch new sub/a sub/b ~/new")).stdout == b"1234\n"
        assert (await sandbox.run("touch new sub/a sub/b ~/new")).ok
        assert (await sandbox.run(["id", "-u"], user="root")).stdout == b"0\n"
        with pytest.raises(SandboxError, match="unknown_user"):
            await sandbox.run(["true"], user="unknown_user")


async def test_concurrent_sandboxes_have_separate_workspaces(sandboxes, backend_config):
    async def list_workspace(index):
        async with sandboxes.open(backend_config(files={f"file{index}": ""})) as sandbox:
            return (await sandbox.run(["ls"])).stdout.decode()

    assert await asyncio.gather(*map(list_workspace, range(4))) == [f"file{index}\n" for index in range(4)]
