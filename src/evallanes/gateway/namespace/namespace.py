"""The harness's handle on a network namespace that has only a loopback interface."""

import errno
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

lazy from evallanes.gateway.namespace.seccomp import copy_descriptor

DISABLING_VARIABLE = "EVALLANES_NO_NETWORK_NAMESPACE"
_LISTEN_STATE = "0A"


class AgentNamespace:
    """A new namespace, which `helper.py` creates. Raises `OSError`, whose `strerror` says why there can be none."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError(errno.ENOSYS, "it requires Linux")
        if os.environ.get(DISABLING_VARIABLE):
            raise OSError(errno.EPERM, f"{DISABLING_VARIABLE} is set")
        with ExitStack() as resources:
            self._requests, helper_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with helper_end:
                command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("helper.py"))]
                helper = subprocess.Popen(
                    command,
                    stdin=helper_end.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            resources.enter_context(helper)
            resources.callback(helper.kill)
            resources.enter_context(self._requests)
            self.pid = helper.pid
            if (status := self._requests.recv(256)) != b"ok":
                raise OSError(errno.EPERM, status.decode() or "its helper process exited")
            os.close(copy_descriptor(self.pid, 0))  # Yama or a container's policy may deny this.
            self._descriptors = []
            for name in ("user", "net") if os.geteuid() else ("net",):
                self._descriptors.append(descriptor := os.open(f"/proc/{self.pid}/ns/{name}", os.O_RDONLY))
                resources.callback(os.close, descriptor)
            self._resources = resources.pop_all()

    def enter(self) -> None:
        """Move the calling process, which must have one thread, into the namespace."""
        for descriptor in self._descriptors:
            os.setns(descriptor)

    def create_socket(
        self, family: int, kind: int = socket.SOCK_STREAM, host: str = "", port: int = 0
    ) -> socket.socket:
        """Return a non-blocking socket of `family` and `kind` in the namespace, bound to any `host` and `port`."""
        self._requests.send(f"{family:d} {kind:d} {host} {port}".encode())
        status, descriptors, _, _ = socket.recv_fds(self._requests, 16, 1, socket.MSG_CMSG_CLOEXEC)
        if not descriptors:
            raise OSError(error_number := int(status) or errno.EMFILE, os.strerror(error_number))
        created = socket.socket(fileno=descriptors[0])
        created.setblocking(False)
        return created

    def close(self) -> None:
        """Kill the helper process. The namespace ends with its last process."""
        self._resources.close()


def list_listening_ports(pid: int | str = "self") -> set[int]:
    """Return the TCP ports that have a listener in the network namespace of the process `pid`."""
    ports = set()
    for name in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path(f"/proc/{pid}/net/{name}").open("rb", buffering=1024) as table:
            next(table)
            for line in table:
                _, local_address, _, state, *_ = line.decode().split()
                if state != _LISTEN_STATE:  # The table starts with the listeners.
                    break
                ports.add(int(local_address[-4:], 16))
    return ports
