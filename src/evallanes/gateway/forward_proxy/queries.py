"""Answers an intercepted Python process's questions about a host, whose answers depend on the trial's lane."""

from contextlib import suppress

from aiohttp import web

from evallanes.gateway.forward_proxy.forwarder import find_upstream_proxy
from evallanes.gateway.forward_proxy.tunnels import WEB_PORTS, Tunnel, build_tunnel_url
from evallanes.gateway.tokens import TrialToken
from evallanes.pyworker.runtime.interception.state import ADMISSION_PATH, RESOLVER_PATH


def _should_resolve(tunnel: Tunnel) -> bool:
    if tunnel.port in WEB_PORTS and find_upstream_proxy(build_tunnel_url(tunnel.host, tunnel.port)):
        return False
    channel = tunnel.token.channel
    return tunnel.policy.is_direct(tunnel.host, tunnel.port or None) or bool(channel and channel.is_online)


QUERY_HANDLERS = {RESOLVER_PATH: _should_resolve, ADMISSION_PATH: Tunnel.admit_connection}


def answer_query(http_request: web.BaseRequest, token: TrialToken) -> web.Response:
    """Respond to `http_request`, whose path is in `QUERY_HANDLERS`, with 200 for yes and 204 for no."""
    query, is_affirmed = http_request.query, False
    if token.network_policy:
        with suppress(ValueError):
            tunnel = Tunnel(token, token.network_policy, query.get("host", ""), int(query.get("port") or 0))
            is_affirmed = QUERY_HANDLERS[http_request.path](tunnel)
    return web.Response(status=200 if is_affirmed else 204)
