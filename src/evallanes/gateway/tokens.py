"""The token that attributes an agent's traffic to a trial."""

import asyncio
import base64
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from evallanes.gateway.certificate_authority import CertificateAuthority
from evallanes.gateway.channel import Channel
from evallanes.gateway.model_routes import build_client_environment
from evallanes.gateway.network_policy import NetworkPolicy
from evallanes.gateway.tool_names import MCP_PATH

GRACE_SECONDS = 2


class TrialToken:
    """A bearer token, valid only while it is bound to a trial. A reusable worker keeps one from trial to trial."""

    def __init__(self, authority: CertificateAuthority | None = None) -> None:
        self.value = f"evallanes-{secrets.token_hex(16)}"
        self.authority = authority
        self.network_policy: NetworkPolicy | None = None
        """If None, the token cannot use the gateway as a proxy."""
        self.process_group_id: int | None = None
        """Identifies a forked worker, whose /proc/PID/environ has the fork server's token."""
        self.channel: Channel | None = None
        self.delay_request: Callable[[Callable[[], bool]], Awaitable[None]] | None = None
        """Awaited before a request reaches `channel`, with a function that tells whether its client is connected."""
        self.active_calls: set[asyncio.Task[Any]] = set()
        self.unbind_callbacks: set[Callable[[], object]] = set()
        """Called at the start of `unbind_channel`, for traffic that gets no grace period."""

    def bind_channel(self, channel: Channel) -> None:
        """Route the token's requests to `channel`."""
        self.channel = channel

    async def unbind_channel(self) -> None:
        """End the calls that are still in flight, so that each is settled before its trial is."""
        while self.unbind_callbacks:
            self.unbind_callbacks.pop()()
        channel, self.channel = self.channel, None
        task = asyncio.current_task()
        try:
            if channel:
                channel.mark_agent_ended()
                # An agent may exit on a reply's last text delta, just before the usage arrives.
                if self.active_calls and not channel.has_timed_out and not (task and task.cancelling()):
                    await asyncio.wait(self.active_calls, timeout=GRACE_SECONDS)
        finally:
            for call in self.active_calls:
                call.cancel()
            if self.active_calls:
                await asyncio.wait(self.active_calls)

    def build_environment(self, gateway_url: str, provider_name: str = "") -> dict[str, str]:
        """Return the variables that point SDKs at `gateway_url`, for a candidate of `provider_name`."""
        return build_client_environment(gateway_url, self.value, provider_name) | {
            "EVALLANES_GATEWAY_URL": gateway_url,
            "EVALLANES_MCP_URL": gateway_url + MCP_PATH,
            "EVALLANES_TOKEN": self.value,
        }


def read_proxy_token(authorization: str) -> str | None:
    """Return the password in the Proxy-Authorization value `authorization`, or None."""
    with suppress(ValueError):
        return base64.b64decode(authorization.rpartition(" ")[2]).decode().partition(":")[2] or None
    return None
