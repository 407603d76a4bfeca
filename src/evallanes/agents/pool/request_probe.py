"""Runs an agent up to its first request to the gateway, which is never sent and so costs nothing."""

import asyncio

from evallanes.gateway.http_types import HttpForwarder, HttpRequest, HttpResponseWriter, HttpSource
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.types import (
    ExtensionHandler,
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
)
from evallanes.results.causes import Cause


class ProbeSource(ReplySource, HttpSource):
    """A reply source that never responds. The first request of any kind proves that the agent started."""

    name = None

    def __init__(self) -> None:
        self.first_request: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def get_extension_handlers(self) -> dict[str, ExtensionHandler]:
        return {"function": self.block_request}

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        await self.block_request({})
        raise TrialError(Cause.CANCELLED)

    async def serve_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        await self.block_request({})

    def admit_connection(self, host: str, port: int) -> None:
        self._record_request()
        raise TrialError(Cause.CANCELLED)

    async def block_request(self, body: Json) -> tuple[int, Json]:
        """Resolve `first_request`, then wait until cancelled."""
        self._record_request()
        await asyncio.Event().wait()
        return 200, {}

    def _record_request(self) -> None:
        if not self.first_request.done():
            self.first_request.set_result(None)
