"""The container's end of the relay, for images with Python 3 but no Perl. docker_init.py describes the frames."""

import os
import select
import signal
import socket
import sys
from contextlib import suppress


def send_frame(verb: bytes, connection_id: int = 0, data: bytes = b"") -> None:
    """Write one frame with `verb`, `connection_id` and `data` to stdout."""
    sys.stdout.buffer.write(b"%s %d %d\n%s" % (verb, connection_id, len(data), data))
    sys.stdout.buffer.flush()


class Connection:
    """A client connection inside the container."""

    def __init__(self, client_socket: socket.socket, connection_id: int) -> None:
        client_socket.setblocking(False)
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.connection_id, self.fileno = client_socket, connection_id, client_socket.fileno
        self.send_buffer, self.is_reading, self.is_closing = bytearray(), True, False

    def send(self) -> None:
        """Write as much of `send_buffer` as the socket accepts."""
        try:
            del self.send_buffer[: self.socket.send(self.send_buffer)]
        except OSError:
            self.send_buffer.clear()

    def receive(self) -> None:
        """Forward one chunk, or EOF, to the harness."""
        data = b""
        with suppress(OSError):
            data = self.socket.recv(65536)
        self.is_reading = bool(data)
        send_frame(b"data" if data else b"end", self.connection_id, data)


def handle_frames(buffer: bytearray, connections: "dict[int, Connection]") -> None:
    """Remove each complete frame from `buffer` and apply it to `connections`."""
    while b"\n" in buffer:
        start = buffer.index(b"\n") + 1
        verb, connection_id, size = bytes(buffer[:start]).split()
        end = start + int(size)
        if len(buffer) < end:
            return
        if verb in (b"kill", b"ping"):
            if verb == b"kill":
                with suppress(OSError):
                    os.kill(-1, signal.SIGKILL)
            send_frame(b"done")
        elif int(connection_id) in connections:
            connections[int(connection_id)].send_buffer += buffer[start:end]
            connections[int(connection_id)].is_closing = verb == b"end"
        del buffer[:end]


def main() -> None:
    """Listen on the ports in argv, and relay their connections until stdin closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listeners = {port: socket.socket() for port in sys.argv[1:]}
    for port, listener in listeners.items():
        listener.bind(("127.0.0.1", int(port)))
        listener.listen(128)
    send_frame(b"done")
    connections: dict[int, Connection] = {}
    buffer, last_connection_id = bytearray(), 0
    while True:
        reading = [connection for connection in connections.values() if connection.is_reading]
        writing = [connection for connection in connections.values() if connection.send_buffer]
        watched: list[int | socket.socket | Connection] = [0, *listeners.values(), *reading]
        readable, writable, _ = select.select(watched, writing, [])
        for connection in writable:
            connection.send()
        for connection in reading:
            if connection in readable:
                connection.receive()
        for port, listener in listeners.items():
            if listener in readable:
                last_connection_id += 1
                connections[last_connection_id] = Connection(listener.accept()[0], last_connection_id)
                send_frame(b"open", last_connection_id, port.encode())
        if 0 in readable:
            data = os.read(0, 65536)
            if not data:
                return
            buffer += data
            handle_frames(buffer, connections)
        for connection in list(connections.values()):
            if connection.is_closing and not connection.send_buffer:
                connections.pop(connection.connection_id).socket.close()


if __name__ == "__main__":
    main()
