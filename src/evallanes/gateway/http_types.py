"""An agent's HTTP requests other than model calls, and the interface of a source that serves them."""

import time
import typing
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from msgspec import Struct

from evallanes.gateway.credentials import is_random_looking
from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause
from evallanes.results.transcript import HttpCall
from evallanes.results.trial import RecordingMismatch

Headers = list[tuple[str, str]]
"""In wire order. A name may repeat, as Set-Cookie does."""


class HttpRequest(Struct):
    """A request as the agent sent it, without hop-by-hop headers."""

    method: str
    url: str
    """Absolute and percent-encoded."""
    headers: Headers
    body: bytes = b""


class HttpResponseWriter(typing.Protocol):
    """Receives a response as it arrives."""

    async def start(self, status: int, headers: Headers) -> None:
        """Send `status` and `headers`. Called once, before `write`."""

    async def write(self, chunk: bytes) -> None:
        """Send `chunk`, which is encoded as the Content-Encoding header states."""


class LoggingResponseWriter:
    """Describes `request` and its response in `call`, and passes the response to `writer`."""

    def __init__(self, request: HttpRequest, writer: HttpResponseWriter) -> None:
        url = urlsplit(request.url)
        host, segments = url.netloc.rpartition("@")[2], url.path.partition(";")[0].split("/")
        # Such a segment may be a token that an earlier response issued, which no redactor knows.
        path = "/".join("[id]" if is_random_looking(segment) else segment for segment in segments)
        self.call = HttpCall(request.method, f"{url.scheme}://{host}{path}", time.time())
        self._writer = writer

    async def start(self, status: int, headers: Headers) -> None:
        """Log `status`, and send it with `headers`."""
        self.call.status, self.call.seconds = status, round(time.time() - self.call.at, 4)
        await self._writer.start(status, headers)

    async def write(self, chunk: bytes) -> None:
        """Send `chunk`."""
        await self._writer.write(chunk)


HttpForwarder = Callable[[HttpRequest, HttpResponseWriter], Awaitable[None]]
"""Sends a request to its server, and returns at the end of the response. Raises `HttpConnectionError`."""


class HttpConnectionError(Exception):
    """The server was unreachable, or the connection broke before the end of the response. The trial continues."""


class HostError(TrialError):
    """A request or connection to `host` that the trial may not make. `host` may be model text."""

    def __init__(self, cause: Cause, detail: str, host: str, mismatch: RecordingMismatch | None = None) -> None:
        super().__init__(cause, detail, mismatch=mismatch)
        self.host = host


class HttpSource(ABC):
    """Implemented by a reply source that also handles its agent's other traffic. Any other source blocks it."""

    is_online = False
    """Whether requests may be forwarded to their servers."""

    @abstractmethod
    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        """Write the response to `request` to `writer`. Raises `TrialError` or `HttpConnectionError`."""

    def has_recorded_loopback_port(self, port: int) -> bool:
        """Return whether the source replays an HTTP server that had the loopback `port`."""
        return False

    @abstractmethod
    def admit_connection(self, host: str, port: int) -> None:
        """Raise `TrialError` if the agent may not open a TCP connection to `host` that is not HTTP."""


def build_blocked_error(host: str, port: int) -> HostError:
    """Return the error for a connection to `host` and `port` in a trial that is offline."""
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    detail = f"the connection to {address} cannot be replayed; add it to the candidate's allow_hosts"
    return HostError(Cause.CONNECTION_BLOCKED, detail, host)
