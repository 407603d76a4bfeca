"""The client of `cli_server.py`. As a script, it runs a command in a fork on behalf of a shell:

python -IS cli_client.py SOCKET PROGRAM ARGUMENT...
"""

import json
import os
import select
import signal
import socket
import sys


class ForkHandle:
    """A fork of the server at `socket_path` that runs `command`, with `outputs` as its stdout and stderr."""

    def __init__(self, socket_path, command, cwd, env, outputs):
        self.returncode = None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.connect(socket_path)
        socket.send_fds(self._socket, [json.dumps([command, cwd, env], default=str).encode()], outputs)
        self.pid = int(self._socket.recv(32))

    def poll(self, timeout=0):
        """Return the exit code, or None if the process is still running after `timeout` seconds."""
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._socket, select.POLLIN)
            if poller.poll(timeout and timeout * 1000):
                self.returncode = int(self._socket.recv(32))
                self._socket.close()
        return self.returncode


if __name__ == "__main__":
    fork = ForkHandle(sys.argv[1], sys.argv[2:], os.getcwd(), dict(os.environ), [1, 2])  # noqa: PTH109
    for forwarded_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(forwarded_signal, lambda signal_number, _: os.kill(fork.pid, signal_number))
    exit_code = fork.poll(timeout=None)
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)
