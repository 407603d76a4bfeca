import asyncio
import os
import signal
import subprocess
import sys
import tempfile

import pytest
from sandbox.support import SleepCommands, create_docker_client, wait_until

from evallanes.sandbox import SandboxError, Sandboxes

HARNESS_SCRIPT = """
import asyncio, pathlib, sys
from evallanes.sandbox import Config, Sandboxes

async def main(cache, backend, image, command):
    config = Config(backend=backend, image=image or None, gateway=pathlib.Path(cache, "unused"))
    async with Sandboxes(pathlib.Path(cache)) as sandboxes, sandboxes.open(config) as sandbox:
        await sandbox.run(command)

asyncio.run(main(*sys.argv[1:]))
"""
SERVICE_SCRIPT = """
import os, socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
if os.fork() == 0:
    while True:
        server.accept()[0].sendall(b"served")
"""
CLIENT_SCRIPT = "import socket, sys; print(socket.create_connection(('127.0.0.1', int(sys.argv[1]))).recv(9).decode())"


@pytest.fixture(autouse=True)
def isolated_temp_directory(short_tmp_path, monkeypatch):
    """Use a separate temporary directory, so that stale-run cleanup finds only this test's runs."""
    monkeypatch.setattr(tempfile, "tempdir", str(short_tmp_path))
    monkeypatch.setenv("TMPDIR", str(short_tmp_path))


def list_run_directories(temp_directory):
    return list(temp_directory.glob("evallanes-*/run-*"))


def list_containers(temp_directory):
    scopes = [
        f"evallanes.scope={link.readlink()}" for link in temp_directory.glob("evallanes-*/*") if link.is_symlink()
    ]
    return [
        container
        for scope in scopes
        for container in create_docker_client().containers(all=True, filters={"label": scope})
    ]


async def test_timeout_kills_all_processes_and_sandbox_remains_usable(sandboxes, backend_config):
    sleep_commands = SleepCommands()
    async with sandboxes.open(backend_config()) as sandbox:
        result = await sandbox.run(f"echo partial; {sleep_commands.three_process_command}", timeout=1)
        assert (result.exceeded_limit, result.stdout) == ("time", b"partial\n")
        await wait_until(lambda: sleep_commands.count_processes() == 0)
        assert (await sandbox.run(["true"])).ok


async def test_background_service_runs_until_end_processes(sandboxes, backend_config):
    async with sandboxes.open(backend_config()) as sandbox:
        port = (await sandbox.run(["python3", "-c", SERVICE_SCRIPT])).stdout.decode()
        assert (await sandbox.run(["python3", "-c", CLIENT_SCRIPT, port])).stdout == b"served\n"
        await sandbox.end_processes()
        assert b"ConnectionRefusedError" in (await sandbox.run(["python3", "-c", CLIENT_SCRIPT, port])).stderr


async def test_cancellation_leaves_no_processes_directories_or_containers(sandboxes, backend_config, short_tmp_path):
    sleep_commands = SleepCommands()

    async def run_attempt():
        async with sandboxes.open(backend_config()) as sandbox:
            await sandbox.run(sleep_commands.three_process_command)

    task = asyncio.create_task(run_attempt())
    await wait_until(lambda: sleep_commands.count_processes() == 3)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await sandboxes.close()
    await wait_until(
        lambda: (
            (sleep_commands.count_processes(), list_run_directories(short_tmp_path), list_containers(short_tmp_path))
            == (0, [], [])
        )
    )


async def test_cancellation_during_startup_leaks_no_resources(sandboxes, backend_config, short_tmp_path):
    sleep_commands = SleepCommands()

    async def run_attempt():
        async with sandboxes.open(backend_config(gateway=short_tmp_path / "unused", files={"a": ""})) as sandbox:
            await sandbox.run(sleep_commands.command)

    await sandboxes.select_backend(backend_config())
    for timeout in (0, 0.001, 0.002, 0.004, 0.008, 0.016, 0.1, 0.3):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run_attempt(), timeout)
    await wait_until(lambda: sleep_commands.count_processes() == 0 and not list_containers(short_tmp_path))
    await wait_until(lambda: not list(short_tmp_path.glob("evallanes-*/run-*/[0-9]*")))


async def test_killed_harness_leaves_no_processes_and_next_run_removes_its_directory(
    sandboxes, backend_config, short_tmp_path, tmp_path
):
    sleep_commands, config = SleepCommands(), backend_config()
    async with sandboxes.open(backend_config(files={"marker": "kept"})) as active_sandbox:
        [active_run_directory] = list_run_directories(short_tmp_path)
        arguments = [tmp_path, config.backend, config.image or "", sleep_commands.three_process_command]
        with subprocess.Popen([sys.executable, "-c", HARNESS_SCRIPT, *arguments]) as harness:
            try:
                await wait_until(lambda: sleep_commands.count_processes() == 3)
            finally:
                harness.kill()
        await wait_until(lambda: sleep_commands.count_processes() == 0 and len(list_containers(short_tmp_path)) <= 1)
        assert len(list_run_directories(short_tmp_path)) == 2
        async with Sandboxes(tmp_path) as later_run, later_run.open(config):
            pass
        await wait_until(lambda: list_run_directories(short_tmp_path) == [active_run_directory])
        assert (await active_sandbox.run(["cat", "marker"])).stdout == b"kept"


async def test_unstarted_container_of_dead_run_is_removed(sandboxes, docker_config, short_tmp_path, tmp_path):
    async with sandboxes.open(docker_config()) as active_sandbox:
        [running_container] = list_containers(short_tmp_path)
        labels = running_container["Labels"] | {"evallanes.run": "run-dead"}
        create_docker_client().create_container(docker_config().image, "true", labels=labels)
        async with Sandboxes(tmp_path) as later_run:
            await later_run.select_backend(docker_config())
        assert [container["Id"] for container in list_containers(short_tmp_path)] == [running_container["Id"]]
        assert active_sandbox.is_alive


async def test_externally_killed_container_marks_sandbox_broken(sandboxes, docker_config, short_tmp_path):
    async with sandboxes.open(docker_config()) as sandbox:
        process = await sandbox.spawn(["sleep", "600"])
        create_docker_client().kill(list_containers(short_tmp_path)[0]["Id"])
        with pytest.raises(SandboxError):
            await process.wait()
        await wait_until(lambda: not sandbox.is_alive)
        for operation in (sandbox.run(["true"]), sandbox.read("a"), sandbox.write({"a": ""}), sandbox.end_processes()):
            with pytest.raises(SandboxError, match="stopped"):
                await operation


async def test_externally_killed_bwrap_marks_sandbox_broken(sandboxes, bwrap_config):
    async with sandboxes.open(bwrap_config()) as sandbox:
        process = await sandbox.spawn(["sleep", "600"])
        [child_pid] = subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-x", "bwrap"]).split()
        os.kill(int(child_pid), signal.SIGKILL)
        with pytest.raises(SandboxError, match="killed by an external process"):
            await process.wait()
        assert not sandbox.is_alive
