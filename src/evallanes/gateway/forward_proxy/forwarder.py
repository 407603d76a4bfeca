"""Opens the upstream side of an agent's traffic, with the harness's own proxy and trusted certificates."""

import asyncio
import base64
import ssl

import aiohttp
from yarl import URL

from evallanes.gateway.forward_proxy.streams import Stream
from evallanes.gateway.http_types import Headers, HttpConnectionError, HttpRequest, HttpResponseWriter
from evallanes.gateway.proxy import get_proxy, get_upstream_ssl_context
from evallanes.pyworker.runtime.interception.state import TOKEN_HEADER, is_loopback

CONNECT_TIMEOUT_SECONDS = 30
MAX_HEADER_BYTES = 2**16
# Under the 5 s after which many servers drop an idle connection.
_KEEP_ALIVE_SECONDS = 4
_HOP_BY_HOP_HEADERS = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect", TOKEN_HEADER}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)


def remove_hop_by_hop_headers(headers: Headers) -> Headers:
    """Return `headers` without those that describe one connection (RFC 9110, section 7.6.1)."""
    options = (value for name, value in headers if name.lower() == "connection")
    names = _HOP_BY_HOP_HEADERS.union(name.strip().lower() for value in options for name in value.split(","))
    return [(name, value) for name, value in headers if name.lower() not in names]


class Forwarder:
    """A connection pool that sends requests unchanged: no redirects, cookies, decompression or added headers."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        """Close the pooled connections."""
        if self._session:
            await self._session.close()

    async def forward(self, request: HttpRequest, writer: HttpResponseWriter) -> None:
        """Send `request`, and stream its response to `writer`. Raises `HttpConnectionError`."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        url = URL(request.url, encoded=True)
        try:
            async with self._session.request(
                request.method,
                url,
                headers=request.headers,
                data=request.body or None,
                allow_redirects=False,
                proxy=find_upstream_proxy(url),
                ssl=get_upstream_ssl_context() if url.scheme == "https" else True,
            ) as response:
                await writer.start(response.status, remove_hop_by_hop_headers(list(response.headers.items())))
                while chunk := await response.content.readany():
                    await writer.write(chunk)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # Only the type: the message has the URL, whose query or proxy may contain a credential.
            raise HttpConnectionError(type(error).__name__) from None


def find_upstream_proxy(url: URL) -> str | None:
    """Return the harness's proxy for `url`, or None. A proxy cannot reach this machine's loopback interface."""
    return None if is_loopback(url.host or "") else get_proxy(url)


async def connect_upstream(url: URL, *, is_web_traffic: bool, server_name: str | None = None) -> Stream:
    """Connect to the host and port of `url`, with TLS if `server_name` is given. Raises `OSError`.

    A proxy often permits only HTTP and TLS, so other traffic connects directly if the proxy refuses it.
    """
    loop, stream = asyncio.get_running_loop(), None
    async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
        if proxy := find_upstream_proxy(url):
            try:
                stream = await _open_tunnel(URL(proxy), f"{url.host_subcomponent}:{url.port}")
            except OSError:
                if is_web_traffic:
                    raise
        stream = stream or (await loop.create_connection(Stream, url.raw_host or "", url.port or 0))[1]
        if server_name:
            context = get_upstream_ssl_context()
            transport = await loop.start_tls(stream.transport, stream, context, server_hostname=server_name)
            assert transport
            stream.transport = transport
    return stream


async def _open_tunnel(proxy: URL, authority: str) -> Stream:
    context: ssl.SSLContext | None = get_upstream_ssl_context() if proxy.scheme == "https" else None
    _, stream = await asyncio.get_running_loop().create_connection(
        Stream, proxy.raw_host or "", proxy.port or 0, ssl=context
    )
    try:
        head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n"
        if proxy.user:
            credentials = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
            head += f"Proxy-Authorization: Basic {credentials}\r\n"
        stream.write(f"{head}\r\n".encode())
        if not (await stream.read_until(b"\r\n\r\n")).partition(b" ")[2].startswith(b"2"):
            raise ConnectionRefusedError
    except BaseException:
        stream.transport.close()
        raise
    return stream
