"""Pays once for the identical embedding requests of a run, such as those that build an index in every trial."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from hashlib import sha256

from pydantic_core import from_json, to_json

from evallanes.gateway.budget import Account
from evallanes.gateway.routing import Route
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.results.trial import Usage

MAX_CACHED_BYTES = 256 * 2**20


@dataclass(slots=True)
class _Entry:
    payer: Account
    settled: asyncio.Event = field(default_factory=asyncio.Event)
    body: bytes = b""
    """Empty until the reply has arrived."""
    usage: Usage | None = None
    cost: int | None = None


class EmbeddingCache:
    """The embedding replies of one run, and the requests in flight."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}
        """The least recently used first."""
        self._byte_count = 0

    def store_reply(self, entry: _Entry, response: Response) -> None:
        """Put `response` in `entry`, and evict the replies beyond `MAX_CACHED_BYTES`."""
        entry.body, entry.usage, entry.cost = response.to_bytes(), response.usage, response.cost
        self._byte_count += len(entry.body)
        while self._byte_count > MAX_CACHED_BYTES:
            oldest_key = next(key for key, other in self.entries.items() if other.body)
            self._byte_count -= len(self.entries.pop(oldest_key).body)


class SharedEmbeddingSource(ReplySource):
    """Passes calls to `source`, the live source of `route` and `account`, unless `cache` has their reply.

    A cached reply is not charged to the run again, but counts in the trial's own cost, which so does not depend on
    the order of the trials.
    """

    name = "live"

    def __init__(self, source: ReplySource, route: Route, account: Account, cache: EmbeddingCache) -> None:
        self._source = source
        self._route = route
        self._account = account
        self._cache = cache

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        if not request.protocol.name.endswith("embeddings"):
            return await self._source.serve(request, usage_meter, stream_writer)
        entries, key = self._cache.entries, self._compute_key(request)
        while entry := entries.get(key):
            if entry.body:
                entries[key] = entries.pop(key)
                return _restore_response(entry, request, usage_meter)
            # A payer that awaits admission may need this trial's claim on the cap, so waiting could deadlock.
            if self._account.is_admitted and not entry.payer.is_admitted:
                return await self._source.serve(request, usage_meter, stream_writer)
            usage_meter.begin_wait()
            try:
                await entry.settled.wait()
            finally:
                usage_meter.end_wait()
        entry = entries[key] = _Entry(self._account)
        try:
            response = await self._source.serve(request, usage_meter, stream_writer)
            if response.status == 200:
                self._cache.store_reply(entry, response)
            return response
        finally:
            if not entry.body:
                del entries[key]  # A waiting trial sends the request itself.
            entry.settled.set()

    def close(self, error: TrialError | None) -> TrialError | None:
        return self._source.close(error)

    def _compute_key(self, request: Request) -> Hashable:
        route, target = self._route, request.target
        destination = target and [target.origin, target.provider, target.match.base_path, target.match.path]
        digest = sha256(to_json([request.protocol.name, destination, request.query, request.headers, request.body]))
        # The endpoint without its model, since the request names its own.
        return route.provider, route.base_url, route.query, tuple(route.headers.items()), digest.digest()


def _restore_response(entry: _Entry, request: Request, usage_meter: UsageMeter) -> Response:
    if request.tracer:
        request.tracer.record_sent(to_json(request.body), "local")
    if entry.usage:
        usage_meter.usage.add(entry.usage)
    usage_meter.spent += entry.cost or 0
    usage_meter.is_cost_known &= entry.cost is not None
    body = from_json(entry.body)
    return Response(200, body, request.protocol.read_reply(body), entry.cost, usage=entry.usage)
