"""A connection whose first bytes can be inspected before another protocol takes it over."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

MAX_HEAD_BYTES = 2**16


class Stream(asyncio.Protocol):
    """Buffers the received data until `attach` or `forward_to`. `on_connect` is called once it is connected."""

    transport: asyncio.Transport

    def __init__(self, on_connect: Callable[[Stream], None] | None = None) -> None:
        self.buffer = bytearray()
        self.has_ended = False
        self.closed = asyncio.Event()
        self._on_connect = on_connect
        self._changed = asyncio.Event()
        self._peer: Stream | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)
        if self._on_connect:
            self._on_connect(self)

    def data_received(self, data: bytes) -> None:
        if self._peer:
            self._peer.write(data)
            return
        self.buffer += data
        self._changed.set()
        if len(self.buffer) > MAX_HEAD_BYTES:
            self.transport.pause_reading()

    def eof_received(self) -> bool:
        self.has_ended = True
        self._changed.set()
        if self._peer:
            self._peer.write_eof()
        return self.transport.can_write_eof()  # TLS has no half-closed state.

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_ended = True
        self._changed.set()
        self.closed.set()
        if self._peer:
            self._peer.transport.close()

    def pause_writing(self) -> None:
        if self._peer and not self._peer.transport.is_closing():
            self._peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self._peer:
            self._peer.resume_reading()

    def resume_reading(self) -> None:
        """Resume reading, unless the connection has ended."""
        if not (self.has_ended or self.transport.is_closing()):
            self.transport.resume_reading()

    def write(self, data: bytes) -> None:
        """Send `data`, unless the connection is closed."""
        if not self.transport.is_closing():
            self.transport.write(data)

    def write_eof(self) -> None:
        """End the sending direction, and close the connection if the other direction has ended too."""
        if self.has_ended or self.transport.is_closing() or not self.transport.can_write_eof():
            self.transport.close()
        else:
            with suppress(OSError):
                self.transport.write_eof()

    async def wait_until(self, condition: Callable[[bytearray], object], timeout_seconds: float | None = None) -> bool:
        """Return whether `buffer` meets `condition` before EOF, `timeout_seconds` and `MAX_HEAD_BYTES`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while not (condition(self.buffer) or self.has_ended or len(self.buffer) > MAX_HEAD_BYTES):
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition(self.buffer))

    async def read_until(self, separator: bytes) -> bytes:
        """Remove and return the data before `separator`. Raises `ConnectionError` if it does not arrive."""
        if not await self.wait_until(lambda buffer: separator in buffer):
            raise ConnectionResetError
        data, _, self.buffer = self.buffer.partition(separator)
        return bytes(data)

    def attach(self, protocol: asyncio.Protocol) -> None:
        """Pass the connection and the buffered data to `protocol`."""
        if self.transport.is_closing():
            return
        self.resume_reading()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        protocol.data_received(bytes(self.buffer))
        self.buffer.clear()
        if self.has_ended:
            self.transport.close()

    def forward_to(self, peer: Stream) -> None:
        """Send the buffered data, and all that follows, to `peer`."""
        self._peer = peer
        self.resume_reading()
        if self.buffer:
            peer.write(bytes(self.buffer))
            self.buffer.clear()
        if self.closed.is_set():
            peer.transport.close()

    async def start_tls(self, context: ssl.SSLContext) -> Stream:
        """Complete the handshake that `buffer` starts, as its server, and return the decrypted stream.

        `loop.start_tls` cannot be given data that was already read, so the TLS layer is behind a socket pair.
        """
        loop = asyncio.get_running_loop()
        outer_socket, inner_socket = socket.socketpair()
        _, bridge = await loop.create_unix_connection(Stream, sock=outer_socket)
        join_streams(self, bridge)
        return (await loop.connect_accepted_socket(Stream, inner_socket, ssl=context))[1]


def join_streams(first: Stream, second: Stream) -> None:
    """Relay data between `first` and `second` from now on. Closing either closes the other."""
    first.forward_to(second)
    second.forward_to(first)
    for source, destination in ((first, second), (second, first)):
        if source.has_ended:
            destination.write_eof()
