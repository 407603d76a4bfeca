"""Opens sockets in a bubblewrap sandbox's network namespace, so that no relay has to run inside it."""

import asyncio
import fcntl
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from evallanes.sandbox.concurrency import wait_until_readable
from evallanes.sandbox.config import SandboxError

_NS_GET_USERNS = 0xB701  # ioctl_ns(2)


class NetworkNamespace:
    """Keeps the network namespace of the process `pid` alive for later commands."""

    def __init__(self, pid: int) -> None:
        self._network_fd = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        # Not the process's own user namespace: bubblewrap nests a second one inside the network's owner.
        self._user_namespace_fd = fcntl.ioctl(self._network_fd, _NS_GET_USERNS)
        self.descriptors = [self._user_namespace_fd, self._network_fd]

    def build_nsenter_command(self) -> list[str]:
        """Return the argv prefix that runs a command in this namespace."""
        nsenter = shutil.which("nsenter")
        if nsenter is None:
            raise SandboxError("nsenter is missing; install util-linux")
        # Paths under the harness's /proc entry, so that the sandbox inherits no descriptor.
        fd_directory = f"/proc/{os.getpid()}/fd"
        return [
            nsenter,
            "--preserve-credentials",
            f"--user={fd_directory}/{self._user_namespace_fd}",
            f"--net={fd_directory}/{self._network_fd}",
        ]

    def close(self) -> None:
        """Close the descriptors that keep the namespace alive."""
        for descriptor in self.descriptors:
            os.close(descriptor)


class ListenerFactory:
    """The client of the `netns_helper` process, which exits when this end closes."""

    def __init__(self) -> None:
        self._request_slots = asyncio.Semaphore(8)  # Below the socket's queue length, so that sending never blocks.
        self._requests, helper_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with helper_end:
            script = str(Path(__file__).with_name("netns_helper.py"))
            self._helper = subprocess.Popen(
                [sys.executable, "-I", "-S", script],
                stdin=helper_end.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    async def create_listeners(self, namespace: NetworkNamespace, ports: list[int]) -> list[socket.socket]:
        """Return a listening loopback socket in `namespace` for each of `ports`."""
        async with self._request_slots:
            reply, helper_end = socket.socketpair()
            with reply:
                with helper_end:
                    request = " ".join(map(str, ports)).encode()
                    socket.send_fds(self._requests, [request], [helper_end.fileno(), *namespace.descriptors])
                await wait_until_readable(reply.fileno())
                message, descriptors, _, _ = socket.recv_fds(reply, 1024, len(ports))
        if len(descriptors) != len(ports):
            raise SandboxError(f"could not listen inside the sandbox's network: {message.decode() or 'no reply'}")
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    def close(self) -> None:
        """Kill the helper process."""
        self._requests.close()
        self._helper.kill()
        self._helper.wait()
