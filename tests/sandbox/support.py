import asyncio
import os
import random
import subprocess

lazy import docker

BASE_IMAGE = "evallanes-base"


def create_docker_client():
    return docker.APIClient(os.environ["DOCKER_HOST"])


class SleepCommands:
    """`sleep` commands with a unique duration, which identifies them in the process list."""

    def __init__(self):
        self.command = f"sleep 600.{random.randrange(10**9)}"
        detach = "python3 -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
        self.three_process_command = f"{self.command} & {detach} {self.command} & {self.command}"

    def count_processes(self):
        return subprocess.check_output(["ps", "-axo", "command="], text=True).splitlines().count(self.command)


async def wait_until(condition):
    """Poll until `condition()` is true. The test's timeout bounds the wait."""
    while not condition():
        await asyncio.sleep(0.02)
