"""The harness's side of the protocol with a container's PID 1, over its standard streams.

A frame is the line `VERB CONNECTION SIZE` followed by SIZE bytes. The container sends `open` with a port; both sides
send `data` and `end`. The harness also sends `kill` and `ping`. The container acknowledges those, and its own start,
with `done`.
"""

import asyncio
import struct
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from evallanes.sandbox.concurrency import CHUNK_BYTES, Stream, create_stream_pair
from evallanes.sandbox.config import SandboxError
from evallanes.sandbox.network import Network

_ACK_TIMEOUT_SECONDS = 30
_STDERR_STREAM_ID = 2


@cache
def build_init_command() -> tuple[str, ...]:
    """Return the argv of a container's PID 1: init.sh, with the source of both relays as arguments."""
    shell, *relays = (
        (Path(__file__).with_name("init") / name).read_text() for name in ("init.sh", "relay.pl", "relay.py")
    )
    return ("/bin/sh", "-c", shell, "init", *relays)


async def demultiplex_output(reader: asyncio.StreamReader) -> AsyncIterator[tuple[bytes, bool]]:
    """Yield `(chunk, is_stderr)` for each frame of Docker's multiplexed output in `reader`."""
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            stream, size = struct.unpack(">BxxxL", await reader.readexactly(8))
            yield await reader.readexactly(size), stream == _STDERR_STREAM_ID


class ControlChannel:
    """Sends requests to PID 1 over `stream`, and passes the container's connections to `network`."""

    def __init__(self, stream: Stream, network: Network, on_broken: Callable[[str], None]) -> None:
        self._reader, self._writer = stream
        self._network = network
        self._on_broken = on_broken
        self._connections: dict[int, asyncio.StreamWriter] = {}
        self._forwarding_tasks: set[asyncio.Task[None]] = set()
        self._started = asyncio.get_running_loop().create_future()
        self._pending_acks: deque[asyncio.Future[None]] = deque([self._started])
        self._failure = "the container has stopped"
        self._reader_task = asyncio.create_task(self._read_frames())

    async def wait_until_started(self) -> None:
        """Wait until PID 1 reports that it has started."""
        await self._wait_for_ack(self._started)

    async def send_request(self, verb: str) -> None:
        """Send `verb` (`kill` or `ping`) and wait for the acknowledgement. Raises `SandboxError` if none arrives."""
        ack = asyncio.get_running_loop().create_future()
        self._pending_acks.append(ack)
        self._send_frame(verb, 0)
        await self._wait_for_ack(ack)

    def close(self) -> None:
        """Close all streams. PID 1 exits at EOF on stdin, as it also does if the harness is killed."""
        self._reader_task.cancel()
        for task in self._forwarding_tasks:
            task.cancel()
        for writer in (self._writer, *self._connections.values()):
            writer.transport.abort()

    async def _wait_for_ack(self, ack: asyncio.Future[None]) -> None:
        await asyncio.wait([ack, self._reader_task], timeout=_ACK_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not ack.done():
            reason = self._failure if self._reader_task.done() else "the container is not responding"
            self._on_broken(reason)
            raise SandboxError(reason)

    def _send_frame(self, verb: str, connection_id: int, data: bytes = b"") -> None:
        if not self._reader_task.done():
            self._writer.write(f"{verb} {connection_id} {len(data)}\n".encode() + data)

    async def _read_frames(self) -> None:
        buffer, stderr_tail = bytearray(), b""
        # A root process in the container can also write to this stream, so a frame may be invalid.
        with suppress(ValueError, LookupError):
            async for chunk, is_stderr in demultiplex_output(self._reader):
                if is_stderr:
                    stderr_tail = (stderr_tail + chunk)[-500:]
                    continue
                buffer += chunk
                while frame := _pop_frame(buffer):
                    await self._handle_frame(*frame)
        if stderr_tail:
            self._failure += f": {stderr_tail.decode(errors='replace').strip()}"
        self._on_broken(self._failure)

    async def _handle_frame(self, verb: bytes, connection_id: int, data: bytes) -> None:
        if verb == b"done":
            self._pending_acks.popleft().set_result(None)
        elif verb == b"open":
            (reader, self._connections[connection_id]), handler_stream = await create_stream_pair()
            self._network.handle_connection(int(data), *handler_stream)
            task = asyncio.create_task(self._forward_to_container(connection_id, reader))
            self._forwarding_tasks.add(task)
            task.add_done_callback(self._forwarding_tasks.discard)
        elif writer := self._connections.get(connection_id):
            with suppress(OSError, RuntimeError):
                if verb == b"end":
                    writer.write_eof()
                else:
                    writer.write(data)
                    await writer.drain()

    async def _forward_to_container(self, connection_id: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK_BYTES):
                self._send_frame("data", connection_id, data)
                await self._writer.drain()
        self._send_frame("end", connection_id)
        self._connections.pop(connection_id).close()


def _pop_frame(buffer: bytearray) -> tuple[bytes, int, bytes] | None:
    if len(buffer) < 64 and b"\n" not in buffer:
        return None
    start = buffer.index(b"\n", 0, 64) + 1
    verb, connection_id, size = bytes(buffer[:start]).split()
    if not 0 <= int(size) <= CHUNK_BYTES:
        raise ValueError(size)
    if len(buffer) < (end := start + int(size)):
        return None
    data = bytes(buffer[start:end])
    del buffer[:end]
    return verb, int(connection_id), data
