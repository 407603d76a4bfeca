"""Names a route that the gateway does not serve. A path may contain a key or model text, so only known words remain."""

import re

from evallanes.gateway.types import TrialError
from evallanes.results.causes import Cause

_RESOURCES = frozenset(
    {"completions", "responses", "messages", "embeddings", "images", "audio", "videos", "files", "uploads", "batches"}
    | {"assistants", "threads", "vector_stores", "conversations", "containers", "realtime", "fine_tuning", "skills"}
    | {"cachedContents", "interactions", "fileSearchStores", "predict", "predictLongRunning", "rawPredict"}
    | {"streamRawPredict", "batchGenerateContent", "computeTokens", "rerank", "ocr", "agents", "pull", "complete"}
    | {"guardrail", "async-invoke", "knowledgebases", "invoke", "invoke-with-response-stream", "chat", "embed"}
)
_OTHER_WORDS = frozenset(
    {"v1", "v2", "v1beta", "v1beta1", "api", "openai", "deployments", "models", "model", "publishers", "google"}
    | {"generations", "edits", "speech", "transcriptions", "translations", "upload", "content", "cancel", "runs", "fim"}
    | {"search", "items", "jobs", "projects", "locations", "apply", "retrieve", "create", "delete", "push", "copy"}
)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_GATEWAY_PREFIX = re.compile(r"(?:/token/[^/]+)?(?:/provider/\w+)?")
_TELEMETRY_PATH = re.compile(r"/(?:traces|metrics|logs|telemetry|analytics|event)")
_MAX_SEGMENTS = 12


class UnsupportedRouteError(TrialError):
    """A request with `method` and `path`, which no protocol has."""

    def __init__(self, method: str, path: str) -> None:
        segments = _GATEWAY_PREFIX.sub("", path, count=1).split("/")[1 : _MAX_SEGMENTS + 1]
        words = [segment.split(":", 1) for segment in segments]
        known_words = _RESOURCES | _OTHER_WORDS | {""}
        safe_path = "/".join(":".join(word if word in known_words else "*" for word in group) for group in words)
        self.route = f"{method if method in _METHODS else '*'} /{safe_path}"
        self.is_probe = not any(word in _RESOURCES for group in words for word in group)
        """Whether it is no known API, such as a health check or telemetry, which a client works without."""
        self.is_telemetry = bool(_TELEMETRY_PATH.search(path))
        super().__init__(Cause.UNSUPPORTED_ROUTE, self.route)
