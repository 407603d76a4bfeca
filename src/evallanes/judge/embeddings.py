"""The embedding model of the `similar` check. It is a judge whose verdict is the cosine similarity of two texts."""

import base64
import math
import struct
from typing import Any

from pydantic_core import to_json

from evallanes.common.errors import InvalidSettingError
from evallanes.config.judge import JudgeSettings
from evallanes.gateway.protocols.registry import get_protocol
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.providers import get_protocol_family, split_model
from evallanes.gateway.types import Request
from evallanes.judge.model import JudgeModel
from evallanes.judge.parsing import InvalidVerdictError, JudgeScore
from evallanes.judge.prompts import JudgePrompt
lazy from evallanes.gateway.live import HIDDEN_INPUT_TOKENS

DEFAULT_EMBEDDING_MODEL = "openai/text-embedding-3-small"
_DEFAULT_MODELS_BY_PROVIDER = {
    "azure": "azure/text-embedding-3-small",
    "gemini": "gemini/gemini-embedding-001",
    "ollama": "ollama/nomic-embed-text",
}
_TEXT_SEPARATOR = "\x1e"
_SCORE_DIGITS = 6
"""Vectors have single precision, and equal texts must score exactly 1."""


def build_similarity_prompt(reference: str, *texts: str) -> JudgePrompt:
    """Return the request to compare each of `texts` with `reference`, for an `EmbeddingModel`."""
    text = _TEXT_SEPARATOR.join(text.replace(_TEXT_SEPARATOR, "") for text in texts)
    return JudgePrompt("embed", reference, text, {}, text)


class EmbeddingModel(JudgeModel):
    """A model that is served by an OpenAI-compatible /embeddings endpoint."""

    def build_request(self, judge_prompt: JudgePrompt) -> Request:
        body = {
            "model": split_model(self.name)[1],
            "encoding_format": "base64",  # A recording is then a quarter of the size.
            **self.settings.params,
            "input": [judge_prompt.instructions, *judge_prompt.text.split(_TEXT_SEPARATOR)],
        }
        return Request(get_protocol("embeddings"), body, purpose=judge_prompt.purpose)

    def compute_max_cost(self, judge_prompt: JudgePrompt, extra_tokens: int = 0) -> int:
        assert self.route
        request_bytes = len(to_json(self.build_request(judge_prompt).body))
        return self.route.pricing.compute_max_cost(request_bytes + HIDDEN_INPUT_TOKENS + extra_tokens, 0)


def select_embedding_settings(override: JudgeSettings | None, judge: JudgeSettings) -> JudgeSettings:
    """Return `override` with the default model, and the connection of `judge` if both have the same provider.

    Raises `InvalidSettingError` if the provider has no OpenAI-compatible API.
    """
    default_model = _DEFAULT_MODELS_BY_PROVIDER.get(split_model(judge.model or "")[0], DEFAULT_EMBEDDING_MODEL)
    settings = JudgeSettings.model_construct(model=(override and override.model) or default_model)
    if settings.model != judge.model:
        settings = settings.merge_with_defaults(judge)
    settings = override.merge_with_defaults(settings) if override else settings
    if get_protocol_family(settings) != "openai":
        hint = f"Set `model` to one such as {DEFAULT_EMBEDDING_MODEL}."
        raise InvalidSettingError(f"'{settings.model}' has no OpenAI-compatible embeddings API", hint, key="model")
    return settings


def parse_similarity(body: Json, judge_prompt: JudgePrompt) -> JudgeScore:
    """Return the mean cosine similarity of the first vector in the response `body` to the others, or 0 if negative.

    Raises `InvalidVerdictError` unless each text of `judge_prompt` has a finite, nonzero vector of the same length.
    """
    text_count = judge_prompt.text.count(_TEXT_SEPARATOR) + 1
    try:
        first, *others = (_decode_vector(item["embedding"]) for item in body["data"])
        cosines = [math.sumprod(first, other) / (math.hypot(*first) * math.hypot(*other)) for other in others]
        similarity = sum(cosines) / text_count if len(cosines) == text_count else math.nan
    except ValueError, TypeError, ArithmeticError, struct.error:
        similarity = math.nan
    if not math.isfinite(similarity):
        raise InvalidVerdictError("the response does not contain a nonzero vector of the same length for each text")
    return JudgeScore(round(min(max(similarity, 0.0), 1.0), _SCORE_DIGITS), False, "")


def _decode_vector(embedding: Any) -> Any:
    """A server may ignore `encoding_format`, and return a list."""
    if not isinstance(embedding, str):
        return embedding
    data = base64.b64decode(embedding)
    return struct.unpack(f"<{len(data) // 4}f", data)
