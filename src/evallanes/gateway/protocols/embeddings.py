"""The OpenAI Embeddings protocol."""

import base64
import hashlib
import math
import struct
from typing import Any

from pydantic_core import to_json

from evallanes.gateway.protocols.body_fields import get_required, get_token_count
from evallanes.gateway.protocols.openai import OpenAIProtocol
from evallanes.gateway.protocols.types import BilledUsage, InBandError, Json, MissingReplyError, Reply
from evallanes.results.trial import Usage

MAX_SCRIPTED_INPUTS = 2048
MAX_SCRIPTED_DIMENSIONS = 8192
_DEFAULT_DIMENSIONS = 1536
_DIMENSIONS_BY_MODEL = {"text-embedding-3-large": 3072}


class Embeddings(OpenAIProtocol):
    """POST /embeddings."""

    name = "embeddings"
    path = "/embeddings"
    history_field = "input"

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        return 0

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise InBandError(body["error"])
        if not all("embedding" in item for item in get_required(body, "data")):
            raise MissingReplyError("an embedding is missing")
        return Reply("", [])

    def read_usage(self, body: Json) -> BilledUsage:
        usage = body["usage"]
        return BilledUsage(
            Usage(get_token_count(usage, "prompt_tokens") or get_token_count(usage, "total_tokens", required=True))
        )

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        return {"object": "list", "model": model, "data": [], "usage": {"prompt_tokens": 0, "total_tokens": 0}}

    def write_side_reply(self, body: Json) -> Json:
        """Return unit vectors that depend only on the inputs in `body`."""
        model, inputs = body["model"], _list_inputs(body)
        dimensions = get_token_count(body, "dimensions") or _DIMENSIONS_BY_MODEL.get(
            model.rpartition("/")[2], _DEFAULT_DIMENSIONS
        )
        as_base64 = body.get("encoding_format") == "base64"
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(struct.pack(f"<{dimensions}f", *vector)).decode()
                if as_base64
                else vector,
            }
            for index, vector in enumerate(build_scripted_vectors(inputs, dimensions))
        ]
        return {**self.write_reply(Reply("", []), model), "data": data}


def _list_inputs(body: Json) -> list[Any]:
    """Each input is a string or a list of token ids."""
    value = body["input"]
    return value if isinstance(value, list) and not isinstance(value[0], int) else [value]


def build_scripted_vectors(inputs: list[Any], dimensions: int) -> list[list[float]]:
    """Return a unit vector with `dimensions` for each of `inputs`, which depends only on that input."""
    if not 0 < dimensions <= MAX_SCRIPTED_DIMENSIONS or len(inputs) > MAX_SCRIPTED_INPUTS:
        raise ValueError(f"the limits are {MAX_SCRIPTED_INPUTS} inputs and {MAX_SCRIPTED_DIMENSIONS} dimensions")
    return [[*struct.unpack(f"<{dimensions}f", _build_vector(item, dimensions))] for item in inputs]


def _build_vector(item: Any, dimensions: int) -> bytes:
    numbers = [byte - 127.5 for byte in hashlib.shake_128(to_json(item)).digest(dimensions)]
    length = math.hypot(*numbers)
    return struct.pack(f"<{dimensions}f", *(number / length for number in numbers))


EMBEDDINGS = Embeddings()
