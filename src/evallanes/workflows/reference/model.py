"""Calls the model through the OpenAI SDK, returning a complete reply or raising `ModelUnavailableError`."""

import asyncio
import os
import sys
from collections import defaultdict
from typing import Any

import httpx2
import openai

from .connection import Json

_RETRYABLE_STATUSES = (408, 409, 429)
_INITIAL_RETRY_DELAY_SECONDS = 0.25
_MAX_RETRY_DELAY_SECONDS = 60


class ModelUnavailableError(Exception):
    """The error is not retryable, or the retries are exhausted."""


class _TruncatedStreamError(Exception):
    pass


class Model:
    """A client of the model named by OPENAI_MODEL, with a read timeout of `timeout_seconds`."""

    max_retries = 3

    def __init__(self, timeout_seconds: float | None) -> None:
        # The SDK does not retry a stream that fails after it has started, so all retries are counted here.
        self._client = openai.AsyncOpenAI(max_retries=0, timeout=timeout_seconds)
        self._model_name = os.environ["OPENAI_MODEL"]

    async def request_reply(self, messages: list[Json], tools: list[Json]) -> Json:
        """Return the assistant message for `messages` and `tools`, retrying transient errors."""
        attempt_count = 0
        while True:
            try:
                return await self._stream_reply(messages, tools)
            # A ValueError is a chunk that is not JSON.
            except (openai.APIError, httpx2.TransportError, ValueError, _TruncatedStreamError) as error:
                attempt_count += 1
                print(f"try {attempt_count} failed: {error!r}", file=sys.stderr)
                if attempt_count > self.max_retries or not _is_retryable(error):
                    raise ModelUnavailableError(f"{type(error).__name__} on try {attempt_count}") from error
                await asyncio.sleep(self.get_retry_delay(error, attempt_count))

    def get_retry_delay(self, error: Exception, attempt_count: int) -> float:
        """Return the seconds to wait after `attempt_count` attempts. Honors Retry-After in `error`."""
        seconds: float = _INITIAL_RETRY_DELAY_SECONDS * 2 ** (attempt_count - 1)
        if isinstance(error, openai.APIStatusError):
            for header, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
                if (header_value := error.response.headers.get(header, "")).replace(".", "", 1).isdecimal():
                    seconds = float(header_value) * unit
        return min(seconds, _MAX_RETRY_DELAY_SECONDS)

    def validate_reply(self, message: Json, finish_reason: str | None) -> Json:
        """Return `message`, or raise if the stream ended without a `finish_reason`."""
        if finish_reason is None:
            raise _TruncatedStreamError
        return message

    async def _stream_reply(self, messages: Any, tools: Any) -> Json:
        text, finish_reason = "", None
        calls: defaultdict[int, Json] = defaultdict(
            lambda: {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
        )
        stream = await self._client.chat.completions.create(
            model=self._model_name, messages=messages, tools=tools, stream=True, stream_options={"include_usage": True}
        )
        async with stream:
            async for chunk in stream:
                for choice in chunk.choices or ():
                    finish_reason = choice.finish_reason or finish_reason
                    text += choice.delta.content or ""
                    for delta in choice.delta.tool_calls or ():
                        call = calls[delta.index]
                        call["id"] = delta.id or call["id"]
                        if delta.function:
                            call["function"]["name"] += delta.function.name or ""
                            call["function"]["arguments"] += delta.function.arguments or ""
        message: Json = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = list(calls.values())
        return self.validate_reply(message, finish_reason)


def _is_retryable(error: Exception) -> bool:
    if not isinstance(error, openai.APIStatusError):
        return True
    is_transient = error.status_code in _RETRYABLE_STATUSES or error.status_code >= 500
    return is_transient and error.response.headers.get("x-should-retry") != "false"
