"""One logged model call, independent of the log's format."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from evallanes.config.credential_detection import CREDENTIAL_PATTERN
from evallanes.gateway.protocols.types import BilledUsage
from evallanes.parsing.reasoning import strip_reasoning

UNKNOWN_MODEL = "unknown"
_MODEL_NAME_PATTERN = re.compile(r"(?!.*(?:://|@[\w-]+\.[a-z]{2}))[\w@][\w.:/@+\[\]-]{0,99}", re.ASCII | re.IGNORECASE)


@dataclass(slots=True)
class Interaction:
    """A field is None if the log does not contain it."""

    file: str
    line: int
    time: float | None
    """Unix time in seconds."""
    model: str
    """The requested model. A failed call has no response model."""
    served_by: str | None
    provider: str | None
    prompt: Any
    """Unparsed, because only checks, judges and the export read it."""
    reply: str | None
    calls_tools: bool
    failed: bool | None
    seconds: float | None
    input_tokens: int | None
    output_tokens: int | None
    billed_usage: BilledUsage | None
    cost_usd: float | None
    raw_reply: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    """The unparsed `context` and `tool_calls`, and the entire `record`."""

    def __post_init__(self) -> None:
        self.reply = self.reply and strip_reasoning(self.reply)

    @property
    def has_only_tool_calls(self) -> bool:
        """Whether the call succeeded and its reply has tool calls but no text."""
        return self.calls_tools and not self.failed and not (self.reply or "").strip()


@lru_cache(maxsize=1024)
def get_public_model_name(model: str) -> str:
    """Return `model` if it looks like a model name, and else a hashed name: the field may contain private text."""
    name = model.rpartition("/")[2] if model.startswith(("/", "~", "arn:")) else model
    if not _MODEL_NAME_PATTERN.fullmatch(name) or CREDENTIAL_PATTERN.search(name):
        name = "model"
    return name if name == model else f"{name}-{hashlib.sha256(model.encode(errors='replace')).hexdigest()[:6]}"
