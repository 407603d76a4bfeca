"""Decides whether a request to any URL is a model call, and of which protocol."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec import Struct
from yarl import URL

from evallanes.common.json_codec import decode_json
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.registry import list_protocols
from evallanes.gateway.protocols.types import Json, RouteMatch
from evallanes.gateway.providers import PROVIDERS, find_host_provider
from evallanes.gateway.types import CallTarget, Request

_PROVIDER_PATH = re.compile(r"/provider/(\w+)")
"""A path prefix on the gateway's server, for a provider that shares its protocol with others."""
_TOKEN_PREFIX = "evallanes-"
# These describe the agent's connection or the body that it sent, which the gateway replaces.
_CONNECTION_HEADER = re.compile(r"host|connection|keep-alive|te|upgrade|expect|(content|accept|transfer|proxy)-.*")


class ModelCall(Struct):
    """A request that the gateway answers as a model provider."""

    protocol: Protocol | None
    """None for a route that the gateway does not serve."""
    request: Request | None
    """None if there is no `protocol`, or the body is not a JSON object."""


def iter_routes(method: str, url: URL, headers: Mapping[str, str]) -> Iterator[tuple[Protocol, RouteMatch]]:
    """Yield each protocol that has a route for `method` and the path of `url`, with the match."""
    path, query = url.raw_path, url.query
    for protocol in list_protocols():
        if match := protocol.match_route(method, path, query, headers):
            yield protocol, match


def may_be_model_call(method: str, url: URL) -> bool:
    """Return False if a request with `method` and `url` is not a model call, whatever its body."""
    return bool(find_host_provider(url.host or "") or any(iter_routes(method, url, {})))


def match_model_call(
    method: str, url: URL, headers: Mapping[str, str], content: bytes, *, is_gateway_url: bool
) -> ModelCall | None:
    """Return the model call in a request to `url`, or None for other HTTP.

    Every request to the gateway's own URL or to a provider's host is a model call, so that none goes unmetered.
    """
    provider = None if is_gateway_url else find_host_provider(url.host or "")
    is_model_server = is_gateway_url or provider is not None
    if not (routes := list(iter_routes(method, url, headers))):
        return ModelCall(None, None) if is_model_server else None
    body = parse_object(content) if method == "POST" else {}
    route = next((route for route in routes if body is not None and route[0].is_model_request(body, route[1])), None)
    if route is None and not is_model_server:
        return None
    protocol, match = route or routes[0]
    if body is None:
        return ModelCall(protocol, None)
    if is_gateway_url:
        prefix = _PROVIDER_PATH.search(match.base_path)
        target = CallTarget(match, match.provider or (prefix[1] if prefix and prefix[1] in PROVIDERS else None))
    else:
        target = _build_external_target(match, provider or match.provider, url, headers)
    forwarded_headers = {
        name: ",".join(values)
        for name in protocol.forwarded_headers
        if (values := [value for key, value in headers.items() if value and key.lower() == name])
    }
    query = "&".join(filter(None, (match.query, protocol.get_forwarded_query(url.query))))
    return ModelCall(
        protocol, Request(protocol, protocol.read_body(body, match), forwarded_headers, query=query, target=target)
    )


def parse_object(content: bytes) -> Json | None:
    """Return the JSON object in `content`, or None."""
    with suppress(ValueError):
        if isinstance(body := decode_json(content), dict):
            return body
    return None


def _build_external_target(match: RouteMatch, provider: str | None, url: URL, headers: Mapping[str, str]) -> CallTarget:
    """The trial's token is of no use to another server, so it is removed."""
    agent_headers = {
        name.lower(): value
        for name, value in headers.items()
        if not _CONNECTION_HEADER.fullmatch(name.lower()) and _TOKEN_PREFIX not in value
    }
    query = {
        name: value for name, value in url.query.items() if _TOKEN_PREFIX not in value and name not in ("alt", "$alt")
    }
    return CallTarget(match, provider, str(url.origin()), agent_headers, query)
