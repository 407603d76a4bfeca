"""A script that opens listening sockets in other network namespaces and passes them to the harness.

Only a single-threaded process may enter a user namespace, and it cannot return, so each request is handled in a fork.
"""

import ctypes
import os
import signal
import socket


def create_listeners(ports: list[int], namespaces: list[int], libc: ctypes.CDLL) -> list[socket.socket]:
    """Enter `namespaces` (file descriptors) through `libc`, and return a loopback listener for each of `ports`."""
    for namespace in namespaces:
        if libc.setns(namespace, 0) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return [socket.create_server(("127.0.0.1", port)) for port in ports]


def main() -> None:
    """Serve requests from the socket on stdin until it closes."""
    libc = ctypes.CDLL(None, use_errno=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while True:
        ports, descriptors, _, _ = socket.recv_fds(requests, 256, 3)
        if not ports:
            return
        if os.fork() == 0:
            reply = socket.socket(fileno=descriptors[0])
            try:
                listeners = create_listeners([int(port) for port in ports.split()], descriptors[1:], libc)
                socket.send_fds(reply, [b"ok"], [listener.fileno() for listener in listeners])
            except OSError as error:
                reply.send(str(error).encode())
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
