"""The upstream proxy and the trusted certificates of the harness's own environment."""

import os
import re
import ssl
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from pathlib import Path
lazy from urllib.request import getproxies_environment

from yarl import URL

lazy from evallanes.pyworker.runtime.interception.state import CERTIFICATE_VARIABLES

_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):(\d+)")


def get_proxy(url: URL) -> str | None:
    """Return the proxy for `url`, or None for a direct connection.

    aiohttp's own lookup costs a thread hop per call and reads ~/.netrc; neither it nor urllib matches CIDR ranges.
    """
    if not any(name.lower().endswith("_proxy") for name in os.environ):  # urllib.request is slow to import.
        return None
    proxies = getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or any(_is_url_covered(entry, url) for entry in re.findall(r"[^\s,]+", proxies.get("no", "").lower())):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_url_covered(entry: str, url: URL) -> bool:
    """A NO_PROXY `entry` is `*`, a domain, an address or a CIDR range, with an optional port."""
    if match := _HOST_AND_PORT.fullmatch(entry):
        if int(match[2]) != url.port:
            return False
        entry = match[1]
    host = (url.host or "").rstrip(".")
    with suppress(ValueError):
        return ip_address(host) in ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
    return entry == "*" or f".{host}".endswith("." + entry.removeprefix("*").strip("."))


def list_trusted_files() -> list[Path]:
    """Return the files of the certificate authorities that the harness's environment trusts."""
    names = (ssl.get_default_verify_paths().cafile, *map(os.environ.get, CERTIFICATE_VARIABLES))
    return [Path(name) for name in dict.fromkeys(names) if name and os.access(name, os.R_OK) and Path(name).is_file()]


@cache
def get_upstream_ssl_context() -> ssl.SSLContext:
    """Return the context that verifies servers. It trusts what any of the agent's clients would have trusted."""
    context = ssl.create_default_context()
    for path in list_trusted_files():
        if str(path) != ssl.get_default_verify_paths().cafile:
            with suppress(ssl.SSLError):
                context.load_verify_locations(path)
    return context
