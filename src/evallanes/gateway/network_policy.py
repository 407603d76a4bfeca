"""Which hosts an agent may reach, and which of them bypass metering and recording."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from yarl import URL

from evallanes.gateway.providers import find_other_vendor, is_provider_host
from evallanes.pyworker.runtime.interception.state import is_host_allowed, is_loopback

# The billed routes of OpenAI, Azure and Bedrock that the gateway cannot meter, and that other servers copy.
_UNMETERED_PATH = re.compile(
    r"(?:/v1|/openai/deployments/[^/]+)"
    r"/(?:completions|images/(?:generations|edits|variations)|audio/(?:speech|transcriptions|translations))$"
    r"|/model/[^/.]+\.[^/]+/invoke(?:-with-response-stream)?$"
)


def is_vendor_host(host: str) -> bool:
    """Return whether `host` bills for model calls, so that no request may reach it unmetered."""
    return is_provider_host(host) or find_other_vendor(host) is not None


@dataclass(frozen=True, slots=True)
class NetworkPolicy:
    """The rules for the traffic of one candidate's agent."""

    allowed_hosts: Sequence[str] = ()
    """The candidate's `allow_hosts`."""
    model_url: URL | None = None
    """The base URL of the candidate's model."""
    reachable_hosts: Sequence[str] | None = None
    """The scenario's `network`, if it restricts the agent."""
    sandbox_gateway_port: int | None = None
    """The loopback port at which a sandboxed agent reaches the gateway."""

    def is_reachable(self, host: str, port: int | None) -> bool:
        """Return whether the agent may send anything but model calls to `host` and `port`."""
        return self.reachable_hosts is None or is_host_allowed(self.reachable_hosts, host, port)

    def is_direct(self, host: str, port: int | None) -> bool:
        """Return whether traffic to `host` and `port` is relayed in every lane, without being read."""
        rules = self.allowed_hosts
        if rules and self.is_model_server(host, port):
            rules = [rule for rule in rules if not rule.startswith("*")]
        return is_host_allowed(rules, host, port) and self.is_reachable(host, port) and not is_provider_host(host)

    def is_model_server(self, host: str, port: int | None) -> bool:
        """Return whether `host` and `port` are a known provider's or those of `model_url`."""
        url = self.model_url
        if url and url.port == port and (url.raw_host == host or (is_loopback(host) and is_loopback(url.host or ""))):
            return True
        return is_vendor_host(host)

    def is_model_api(self, url: URL) -> bool:
        """Return whether `url` is a vendor's, is under `model_url`, or is a remote server's copy of a billed route."""
        host, base_path = url.raw_host or "", self.model_url.path.rstrip("/") if self.model_url else ""
        is_under_model_url = self.is_model_server(host, url.port or 0) and url.path.startswith(f"{base_path}/")
        is_billed_route = not is_loopback(host) and bool(_UNMETERED_PATH.search(url.raw_path))
        return is_under_model_url or is_billed_route or is_vendor_host(host)
