"""Bedrock's InvokeModel, with the bodies of Anthropic's models and of Titan's and Cohere's embedding models."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from evallanes.gateway.protocols.anthropic import AnthropicMessages
from evallanes.gateway.protocols.bedrock.base import BedrockProtocol
from evallanes.gateway.protocols.bedrock.framing import InvokeFraming
from evallanes.gateway.protocols.body_fields import get_token_count
from evallanes.gateway.protocols.embeddings import build_scripted_vectors
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, BilledUsage, Json, MissingReplyError, Reply, RouteMatch
from evallanes.results.trial import Usage

# An application inference profile or a provisioned model does not name its vendor.
_ANTHROPIC_MODEL = re.compile(r"anthropic\.|claude|:(application-inference-profile|provisioned-model)/")
_EMBEDDING_MODEL = re.compile(r"(amazon\.titan|cohere\.)-?embed")
_FORWARDED_HEADERS = tuple(f"x-amzn-bedrock-{name}" for name in ("guardrailidentifier", "guardrailversion", "trace"))
_INPUT_COUNT_HEADER = "x-amzn-bedrock-input-token-count"


class BedrockAnthropic(BedrockProtocol, AnthropicMessages):
    """InvokeModel and InvokeModelWithResponseStream, with Anthropic's Messages bodies and events."""

    name = "bedrock-anthropic"
    operations = ("invoke", "invoke-with-response-stream")
    forwarded_headers = _FORWARDED_HEADERS
    framing = InvokeFraming
    usage_keys = ()  # A production log's usage is parsed by the base protocol.

    def has_model(self, model: str) -> bool:
        return bool(_ANTHROPIC_MODEL.search(model))

    def build_http_response(self, status: int, body: Json) -> tuple[int, Json, dict[str, str]]:
        status, body, headers = super().build_http_response(status, body)
        with suppress(*MALFORMED_ERRORS):  # LangChain reads the usage from these headers.
            headers[_INPUT_COUNT_HEADER] = str(int(body["usage"]["input_tokens"]))
            headers["x-amzn-bedrock-output-token-count"] = str(int(body["usage"]["output_tokens"]))
        return status, body, headers


class BedrockEmbeddings(BedrockProtocol):
    """InvokeModel for Titan, which embeds `inputText`, and for Cohere, which embeds `texts`."""

    name = "bedrock-embeddings"
    operations = ("invoke",)
    history_field = "texts"

    def has_model(self, model: str) -> bool:
        return bool(_EMBEDDING_MODEL.search(model))

    def is_model_request(self, body: Json, match: RouteMatch) -> bool:
        return True

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        return 0

    def has_web_search(self, body: Json) -> bool:
        return False

    def read_reply(self, body: Json) -> Reply:
        if not body.keys() & {"embedding", "embeddingsByType", "embeddings"}:
            raise MissingReplyError("an embedding is missing")
        return Reply("", [])

    def read_usage(self, body: Json) -> BilledUsage:
        return BilledUsage(Usage(get_token_count(body, "inputTextTokenCount", required=True)))

    def read_header_usage(self, headers: Mapping[str, str]) -> BilledUsage | None:
        count = headers.get(_INPUT_COUNT_HEADER, "")
        return BilledUsage(Usage(int(count))) if re.fullmatch(r"[1-9][0-9]{0,8}", count) else None

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        return {"embedding": [], "inputTextTokenCount": 0}

    def write_side_reply(self, body: Json) -> Json:
        """Return unit vectors that depend only on the inputs in `body`."""
        model = body["model"]
        has_long_vectors = re.search(r"titan-embed-(text-v1|g1)|cohere\.embed-v4", model)
        dimensions = (
            get_token_count(body, "dimensions")
            or get_token_count(body, "output_dimension")
            or get_token_count(body.get("embeddingConfig"), "outputEmbeddingLength")
            or (1536 if has_long_vectors else 1024)
        )
        if "cohere" not in model:
            (vector,) = build_scripted_vectors([body.get("inputText") or body["inputImage"]], dimensions)
            return {"embedding": vector, "embeddingsByType": {"float": vector}, "inputTextTokenCount": 0}
        vectors = build_scripted_vectors(body.get("texts") or body.get("images") or body["inputs"], dimensions)
        is_by_type = body.get("embedding_types") or "embed-v4" in model
        return {
            "id": "scripted",
            "response_type": "embeddings_by_type" if is_by_type else "embeddings_floats",
            "embeddings": {"float": vectors} if is_by_type else vectors,
            "texts": body.get("texts") or [],
        }

    def assemble_stream(self, events: Iterable[Json]) -> Json:
        raise MissingReplyError("embeddings are never streamed")

    def write_stream(self, body: Json) -> bytes:
        raise ValueError("embeddings are never streamed")

    def write_recorded_stream(self, events: list[Json], request_body: Json) -> bytes:
        raise ValueError("embeddings are never streamed")


BEDROCK_ANTHROPIC = BedrockAnthropic()
BEDROCK_EMBEDDINGS = BedrockEmbeddings()
