"""The session state that another process needs to resume a session."""

import json
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from .connection import Json


def _get_checkpoint_path(session_id: str) -> Path:
    return Path.home() / ".reference-agent" / f"{uuid.UUID(session_id)}.json"


@dataclass
class Checkpoint:
    """A session's persistent state, stored as JSON in the home directory."""

    session_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    messages: list[Json] = field(default_factory=list)
    """The conversation, as sent to the model."""
    inbox: list[str] = field(default_factory=list)
    """Accepted messages that have not been sent to the model yet."""
    seen_ids: list[str] = field(default_factory=list)
    allowed_tools: list[str] = field(default_factory=list)
    """The tools that the user has allowed for the entire session."""
    started_call: str | None = None
    """The id of the running tool call. Saved first, so that a resume knows that the call may have taken effect."""

    @classmethod
    def load(cls, session_id: str) -> Self:
        """Read the checkpoint of `session_id`."""
        return cls(**json.loads(_get_checkpoint_path(session_id).read_text()))

    def save(self) -> None:
        """Write the checkpoint atomically."""
        path = _get_checkpoint_path(self.session_id)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        temp_path = path.with_suffix(".tmp")
        temp_path.write_text(json.dumps(asdict(self)))
        temp_path.replace(path)

    def get_unanswered_calls(self) -> list[Json]:
        """Return the tool calls of the last reply that have no result."""
        answered_ids = set()
        for message in reversed(self.messages):
            if message["role"] != "tool":
                return [call for call in message.get("tool_calls", ()) if call["id"] not in answered_ids]
            answered_ids.add(message["tool_call_id"])
        return []
