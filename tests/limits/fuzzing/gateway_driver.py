"""Runs the gateway's reply sources in process. The provider's connection and the ledger are in memory."""

from collections import deque
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from pydantic_core import from_json, to_json
from yarl import URL

from evallanes.config.candidate import ModelSettings
from evallanes.config.suite import Scenario
from evallanes.gateway.budget import Account, Budget
from evallanes.gateway.call_matching import match_model_call
from evallanes.gateway.channel import Channel
from evallanes.gateway.live import Endpoint, LiveSource
from evallanes.gateway.protocols.sse import split_payloads
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.routing import resolve_route
from evallanes.gateway.upstream import UpstreamClient
from evallanes.recording.context import RecordingContext
from evallanes.recording.masks import Masks
from evallanes.recording.recording_source import RecordingSource
from evallanes.recording.replay_source import ReplaySource
from evallanes.recording.serialization import RecordingEncoder, decode_recording, decode_value
from evallanes.results.events import Observation
from evallanes.trace.sidecar import TraceManager

PICODOLLARS_PER_TOKEN = 10**6
_REDACTOR = SecretRedactor(["dummy-key-for-tests"])


class _Body:
    """The part of `aiohttp.StreamReader` that the gateway uses. Each read returns one of `chunks`."""

    def __init__(self, chunks):
        self._chunks = deque(chunks)

    async def readany(self):
        return self._chunks.popleft() if self._chunks else b""

    def at_eof(self):
        return not self._chunks

    async def wait_eof(self):
        pass


class MemoryProvider(UpstreamClient):
    """Answers every request with `chunks`, and keeps the ledger. It opens no socket."""

    def __init__(self, content_type, chunks):
        self.payloads, self.reservations, self.failure = [], [], None
        self._response = SimpleNamespace(status=200, headers={"content-type": content_type}, content=_Body(chunks))
        self._redactor, self._get_key_redactor = _REDACTOR, lambda secrets: _REDACTOR
        self._resolve_target, self._session = lambda url: (URL(url), None), self

    @asynccontextmanager
    async def request(self, method, url, data, **options):
        self.payloads.append(data)
        yield self._response

    def add_reservation(self, purpose, amount):
        self.reservations.append(amount)

    def add_settlement(self, call_id, amount):
        pass

    async def wait_for_commit(self):
        pass


@dataclass
class CallResult:
    """What an agent received for one call, and what the call was charged."""

    cause: object = None
    reply: object = None
    charged: int = 0
    events: list = field(default_factory=list, compare=False)


@cache
def _resolve_route(model):
    settings = {"model": model, "base_url": "http://provider.invalid", "price": {"input": 1, "output": 1}}
    keys = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK")
    return resolve_route(ModelSettings.model_validate(settings), dict.fromkeys(keys, "dummy-key-for-tests"))


def create_recording_context():
    store = SimpleNamespace(get_display_name=str)
    return RecordingContext(store, Path("recording.json"), {}, Masks((), (), (), is_exact=False), set)


def create_replay_source(recording_source):
    """Return a source that replays what `recording_source` recorded, after it is serialized and parsed."""
    blocks = []

    def serialize_and_parse(document):
        return from_json(to_json(document))

    def store_block(block):
        blocks.append(block)
        return str(len(blocks) - 1)

    def load_block(block_id):
        return decode_value(serialize_and_parse(blocks[int(block_id)]), load_block)

    document = RecordingEncoder(store_block).encode_recording(recording_source.build_recording(_REDACTOR))
    recording = decode_recording(serialize_and_parse(document), load_block, include_streams=True)
    return ReplaySource(create_recording_context(), None, recording)


@asynccontextmanager
async def open_channel(source):
    traces, observation = TraceManager(bytes), Observation()
    trace = traces.create_trace(observation.events)
    try:
        yield Channel(source, 10, Scenario.model_construct(id="case"), observation, lambda request: False, trace)
        await trace.verify()
    finally:
        traces.close()


async def call_model(source, path, content):
    """Send `content` to `path` as the gateway's server does, and return the `CallResult`."""
    call, result = match_model_call("POST", URL(path), {}, content, is_gateway_url=True), CallResult()
    if (request := call.request) is None:
        return CallResult("not a JSON object")
    protocol = request.protocol
    framing = (request.target.match.framing or protocol.framing or type(None))()

    async def write(chunk):
        payloads = list(split_payloads(chunk))
        result.events += map(framing.encode_event, payloads) if framing else payloads

    is_streamed = request.body.get("stream") and protocol.is_conversational
    async with open_channel(source) as channel:
        response = await channel.call_model(request, SimpleNamespace(write=write) if is_streamed else None)
        if response.status != 200 and result.events:
            await write(protocol.write_error_event(response.status, response.body))
        status, body, _ = protocol.build_http_response(response.status, response.body)
        assert type(status) is int and 200 <= status < 600 and to_json(body)
        assert response.reply or channel.error
        result.cause, result.reply = channel.error and channel.error.cause, response.reply
    return result


async def record_call(route, content, provider):
    """Return the `CallResult` of a live call that `provider` answers, and the source that recorded it."""
    budget = Budget(10**40, 0, provider)
    live = LiveSource(_resolve_route(route.model), lambda _: Endpoint(None), provider, budget, Account(""), 0)
    source = RecordingSource(create_recording_context(), live)
    result = await call_model(source, route.path, content)
    result.charged = budget.charged
    return result, source
