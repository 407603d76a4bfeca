"""Blocking calls, file locks and stream helpers that never delay a cancellation."""

import asyncio
import os
import socket
import subprocess
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from evallanes.common.file_locks import try_lock


def run_in_thread[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
    """Run `function` in a new daemon thread.

    Long builds would fill the small pool of `asyncio.to_thread`, whose threads also delay interpreter exit.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return asyncio.wrap_future(future)


async def wait_until_readable(descriptor: int) -> None:
    """Wait until the file `descriptor` is readable."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def reap_child(child: subprocess.Popen[bytes]) -> None:
    """Wait for `child` to exit, using a pidfd instead of a thread where the OS supports it."""
    if child.poll() is not None:
        return
    try:
        descriptor = os.pidfd_open(child.pid)
    except AttributeError, OSError:
        await run_in_thread(child.wait)
        return
    try:
        await wait_until_readable(descriptor)
    finally:
        os.close(descriptor)
    child.wait()


@asynccontextmanager
async def acquire_file_lock(path: Path) -> AsyncIterator[None]:
    """Hold an exclusive lock on `path`, against other tasks and other processes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while not try_lock(file):
            await asyncio.sleep(0.05)
        yield


Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CHUNK_BYTES = 65536


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Copy each chunk from `reader` to `writer` as it arrives, then send EOF."""
    with suppress(OSError):
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()


async def relay_connections(client: Stream, server: Stream) -> None:
    """Relay data between `client` and `server` until `server` sends EOF."""
    upload = asyncio.create_task(copy_stream(client[0], server[1]))
    try:
        await copy_stream(server[0], client[1])
    finally:
        upload.cancel()
        server[1].close()


async def create_stream_pair() -> tuple[Stream, Stream]:
    """Return both ends of a socket pair as asyncio streams."""
    first_socket, second_socket = socket.socketpair()
    return await asyncio.open_connection(sock=first_socket), await asyncio.open_connection(sock=second_socket)
