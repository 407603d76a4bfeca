"""The per-run state of the gateway: the budget, the endpoints, the HTTP client and the server."""

import asyncio
from collections.abc import Hashable

from evallanes.config.lane import Lane
from evallanes.gateway.budget import Account, Budget
from evallanes.gateway.health import RateLimiter
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.routing import Route
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.results.causes import Cause

# Lazy, so that an offline run never loads the code that can reach a network.
lazy from evallanes.gateway.live import Endpoint, LiveSource
lazy from evallanes.gateway.server import GatewayServer
lazy from evallanes.gateway.upstream import UpstreamClient


class Gateway:
    """Creates each trial's live reply source, and owns the resources that the trials share."""

    def __init__(self, lane: Lane, budget: Budget, redactor: SecretRedactor) -> None:
        self.budget = budget
        self.redactor = redactor
        self.is_circuit_breaker_enabled = True
        """Whether consecutive failures mark an endpoint as down."""
        self._lane = lane
        self._rate_limiters = {name: RateLimiter(limits.requests_per_minute) for name, limits in lane.providers.items()}
        self._endpoints: dict[Hashable, Endpoint] = {}
        self._upstream: UpstreamClient | None = None
        self._server: GatewayServer | None = None
        self._server_lock = asyncio.Lock()

    def create_live_source(self, route: Route, account: Account) -> ReplySource:
        """Return a source for `route`. Raises `TrialError` if no reply is possible, so that no agent is started."""
        if route.missing_variables:
            raise TrialError(Cause.NO_CREDENTIALS, f"not set: {', '.join(route.missing_variables)}")
        self._get_endpoint(route).circuit_breaker.raise_if_open()
        if not account.is_admitted and self.budget.is_insufficient_for(account.kind):
            raise TrialError(Cause.BUDGET)
        if self._upstream is None:
            self._upstream = UpstreamClient(self.redactor)
        return LiveSource(route, self._get_endpoint, self._upstream, self.budget, account, self._lane.retries)

    def _get_endpoint(self, route: Route) -> Endpoint:
        if (endpoint := self._endpoints.get(route.endpoint_key)) is None:
            endpoint = self._endpoints[route.endpoint_key] = Endpoint(self._rate_limiters.get(route.provider))
            endpoint.circuit_breaker.is_enabled = self.is_circuit_breaker_enabled
        return endpoint

    def adopt_server(self, server: GatewayServer) -> None:
        """Use `server`, which is already started. `close` closes it."""
        self._server = server

    async def get_server(self) -> GatewayServer:
        """Return the HTTP server, starting it on first use."""
        async with self._server_lock:
            if self._server is None:
                self._server = GatewayServer()
                await self._server.start()
        return self._server

    def list_notices(self) -> list[str]:
        """Return the notices for the end of the run's output."""
        return self._server.agent_network.list_notices() if self._server else []

    async def close(self) -> None:
        """Close the server and the HTTP client."""
        if self._server:
            await self._server.close()
        if self._upstream:
            await self._upstream.close()


class NoModelSource(ReplySource):
    """The source for a candidate without a model. Its agent may need none, so only a call is an error."""

    name = None

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        raise TrialError(Cause.NO_MODEL)
