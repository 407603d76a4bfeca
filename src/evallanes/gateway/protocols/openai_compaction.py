"""Compaction in the OpenAI Responses API: a model call that shortens a history."""

from pydantic_core import to_json

from evallanes.gateway.protocols.body_fields import get_required
from evallanes.gateway.protocols.openai_responses import OpenAIResponses, list_input_items
from evallanes.gateway.protocols.types import Json, Reply

MAX_COMPACTION_TOKENS = 128_000
"""The highest output limit of a model that compacts."""


class OpenAICompaction(OpenAIResponses):
    """POST /responses/compact. It is not a turn of the conversation, so it consumes no script step."""

    name = "openai-compaction"
    path = "/responses/compact"
    is_conversational = False
    usage_keys = ()

    def apply_limits(self, body: Json, limit_field: str, limit: int, ceiling: int | None = None) -> int:
        """The API has no output limit. A summary has fewer tokens than the history has bytes."""
        if body.get("previous_response_id"):
            return MAX_COMPACTION_TOKENS
        return min(MAX_COMPACTION_TOKENS, limit + len(to_json(body)))

    def read_reply(self, body: Json) -> Reply:
        super().read_reply({**body, "output": []})
        get_required(body, "output")
        return Reply("", [])

    def write_side_reply(self, body: Json) -> Json:
        user_messages = [item for item in list_input_items(body) if item.get("role") == "user"]
        summary = {"type": "compaction", "id": "cmp_scripted", "encrypted_content": "scripted"}
        return {
            "id": "resp_scripted_compaction",
            "object": "response.compaction",
            "created_at": 0,
            "output": [*({"type": "message", **message} for message in user_messages), summary],
            "usage": self.write_reply(Reply("", []), body["model"])["usage"],
        }


OPENAI_COMPACTION = OpenAICompaction()
