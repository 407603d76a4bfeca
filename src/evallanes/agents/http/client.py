"""The client of an `http` agent. A request is never retried, because the agent may already have acted on it."""

import asyncio
import re
from typing import Any

import aiohttp
from yarl import URL

from evallanes.agents.base import AgentError
from evallanes.agents.http.reply import ReplyPaths, parse_reply
from evallanes.agents.http.stream import assemble_stream
from evallanes.gateway.upstream import CONNECT_TIMEOUT_SECONDS, resolve_url_and_proxy
from evallanes.results.causes import Cause

MAX_REPLY_BYTES = 16 * 2**20
# These statuses come from a proxy or load balancer. Any other error status counts as the agent's crash.
_CAUSE_BY_STATUS = {
    **dict.fromkeys((401, 402, 403, 404, 405, 407, *range(300, 400)), Cause.ACCESS_DENIED),
    429: Cause.RATE_LIMITED,
    502: Cause.OUTAGE,
    503: Cause.OUTAGE,
    504: Cause.TIMEOUT,
}
_EVENT_STREAM = re.compile(r"(event:.*\n)?data:.*\n\r?\n")
_JSON_LINES_TYPES = ("application/x-ndjson", "application/jsonl")
_CONNECTION_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class HttpClient:
    """Posts to `url` with `headers`, using a new connection for each request.

    If `is_deployed`, proxy variables apply, and an error that the network or a proxy causes is not the agent's.
    """

    def __init__(self, url: str, headers: dict[str, str], *, is_deployed: bool) -> None:
        self._url, self._proxy = resolve_url_and_proxy(url, "", "") if is_deployed else (URL(url), None)
        self._is_deployed = is_deployed
        self._session = aiohttp.ClientSession(
            # A keep-alive connection that the server has just closed would look like the agent's crash.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._headers = headers

    async def close(self) -> None:
        """Close the underlying session."""
        await self._session.close()

    async def verify_reachable(self) -> None:
        """Open and close a TCP connection to the endpoint, or to its proxy. No request is sent."""
        address = URL(self._proxy) if self._proxy else self._url
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                _, writer = await asyncio.open_connection(address.raw_host, address.port)
        except OSError as error:
            # Only the error's type: the host may come from a secret variable.
            raise AgentError(Cause.OUTAGE, f"the candidate's 'url' is unreachable ({type(error).__name__})") from None
        writer.close()

    async def is_ready(self, path: str | None) -> bool:
        """Return whether the endpoint accepts a connection and, if `path` is set, a GET for it has a 2xx status."""
        try:
            await self.verify_reachable()
            if path is None:
                return True
            url = self._url.join(URL(path))
            async with self._session.get(url, headers=self._headers, allow_redirects=False) as reply:
                return 200 <= reply.status < 300
        except AgentError, aiohttp.ClientError, OSError:
            return False

    async def post(self, payload: bytes, paths: ReplyPaths) -> Any:
        """Send `payload` and return the decoded body. `paths` apply to the events of a stream.

        Raises `AgentError` unless the response is complete and has a 2xx status.
        """
        content = bytearray()
        try:
            async with self._session.post(
                self._url, data=payload, headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as reply:
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise AgentError(Cause.LIMIT_EXCEEDED, f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
        except (aiohttp.ClientError, OSError) as error:
            # Only the error's type: its message has the URL, whose query or proxy may contain a credential.
            is_outage = self._is_deployed and isinstance(error, _CONNECTION_ERRORS)
            cause = Cause.OUTAGE if is_outage else Cause.AGENT_CRASHED
            raise AgentError(cause, f"the endpoint's reply is incomplete ({type(error).__name__})") from None
        text = content.decode(errors="replace")
        if not 200 <= reply.status < 300:
            cause = (
                _CAUSE_BY_STATUS.get(reply.status, Cause.AGENT_CRASHED) if self._is_deployed else Cause.AGENT_CRASHED
            )
            raise AgentError(cause, f"the endpoint returned {reply.status}: {text[:2000]}")
        is_json_lines = reply.content_type in _JSON_LINES_TYPES
        is_framed = "content-length" in reply.headers or "transfer-encoding" in reply.headers
        # Some servers label a stream as plain text. Read as text, an error event in it could satisfy a check.
        if is_json_lines or reply.content_type == "text/event-stream" or _EVENT_STREAM.match(text):
            return assemble_stream(text, paths, is_json_lines=is_json_lines, is_framed=is_framed)
        body = parse_reply(text)
        # Without Content-Length, HTTP cannot show that a body was cut, and its first part could satisfy a check.
        if not is_framed and body is text and reply.content_type.endswith("json") and text.lstrip()[:1] in ("{", "["):
            raise AgentError(Cause.BAD_STREAM, f"the endpoint's JSON reply is incomplete: {text[:2000]}")
        return body
