"""The Gemini embeddings protocol."""

from collections.abc import Mapping

from evallanes.gateway.protocols.body_fields import get_token_count
from evallanes.gateway.protocols.embeddings import build_scripted_vectors
from evallanes.gateway.protocols.gemini_base import GeminiProtocol, get_field
from evallanes.gateway.protocols.types import BilledUsage, InBandError, Json, MissingReplyError, Reply, RouteMatch
from evallanes.results.trial import Usage


class GeminiEmbeddings(GeminiProtocol):
    """POST /models/MODEL:embedContent and :batchEmbedContents, and Vertex AI's :predict."""

    name = "gemini-embeddings"
    path = "/models/MODEL:embedContent"
    actions = ("embedContent", "batchEmbedContents", "predict")
    history_field = "requests"

    def match_route(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> RouteMatch | None:
        match = super().match_route(method, path, query, headers)
        # Image models have the same action, and are not billed by the token.
        return None if match and path.endswith("predict") and "embedding" not in match.fields["model"] else match

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        return 0

    def read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise InBandError(body["error"])
        if not (body.get("embedding") or body.get("embeddings") or body.get("predictions")):
            raise MissingReplyError("an embedding is missing")
        return Reply("", [])

    def read_usage(self, body: Json) -> BilledUsage:
        if "predictions" not in body:
            return BilledUsage(Usage(get_token_count(body["usageMetadata"], "promptTokenCount", required=True)))
        return BilledUsage(Usage(sum(map(_read_prediction_tokens, body["predictions"]))))

    def write_reply(self, reply: Reply, model: str, number: int = 0) -> Json:
        return {"usageMetadata": {"promptTokenCount": 0}}

    def write_side_reply(self, body: Json) -> Json:
        items = body.get("requests") or body.get("instances") or [body]
        configs = items[0], get_field(items[0], "embedContentConfig"), body.get("parameters")
        default_dimensions = 3072 if body["model"].startswith("gemini") else 768
        dimensions = next(
            filter(None, (get_field(config, "outputDimensionality") for config in configs)), default_dimensions
        )
        # A query and a document with equal text get equal vectors, whatever their roles and task types.
        inputs = [content if isinstance(content := item["content"], str) else content["parts"] for item in items]
        embeddings = [{"values": vector} for vector in build_scripted_vectors(inputs, dimensions)]
        if "instances" in body:
            statistics = {"token_count": 0, "truncated": False}
            return {"predictions": [{"embeddings": {**item, "statistics": statistics}} for item in embeddings]}
        vectors = {"embeddings": embeddings} if "requests" in body else {"embedding": embeddings[0]}
        return vectors | self.write_reply(Reply("", []), body["model"])


def _read_prediction_tokens(prediction: Json) -> int:
    count = prediction["embeddings"]["statistics"]["token_count"]  # Vertex AI sends a float.
    return get_token_count({"token_count": int(count) if type(count) is float else count}, "token_count", required=True)


GEMINI_EMBEDDINGS = GeminiEmbeddings()
