"""The keys of an `http` candidate."""

import re
from typing import Literal

from pydantic import Field

from evallanes.agents.command_line import Command
from evallanes.agents.http.reply import ReplyPaths
from evallanes.agents.pool.agent import PooledCandidate
from evallanes.config.base import Data
from evallanes.config.candidate import TextWithVariables

PORT_PLACEHOLDER = re.compile(r"\{\{\s*port\s*\}\}")
SERVICE_KEYS = ("ready", "start_timeout", "reset", "isolation", "workers", "env", "allow_hosts")
"""The keys that apply only with `start`."""


class HttpCandidate(PooledCandidate):
    url: TextWithVariables = Field(
        description="The URL to post to; ${NAME} reads an environment variable. With `start`, its port is {{ port }}."
    )
    body: Data = Field(
        {"prompt": "{{ prompt }}"},
        description="Sent as JSON; a template of prompt (or input), messages, session, attachments and row.",
    )
    answer: str | None = Field(None, description="The answer's path in the reply or its events, such as data.0.text.")
    tool_calls: str | None = Field(None, description="The path of the list of tool calls; default tool_calls.")
    cost_usd: str | None = Field(None, description="The path of the reported cost; default cost_usd.")
    start: Command | None = Field(
        None, description="The command that runs the service on {{ port }} or $PORT: a list, or a string for the shell."
    )
    ready: str | None = Field(
        None, pattern=r"^/([^/\\].*)?$", description="A path that has a 2xx status once the started service is ready."
    )
    start_timeout: float = Field(120, gt=0, le=86_400, description="The seconds that the service has to become ready.")
    reset: Command | None = Field(
        None, description="A command that resets files or databases before each trial. The trials then run serially."
    )
    isolation: Literal["trial", "shared"] = Field(
        "trial", description="`trial` starts the service for each trial; `shared` reuses it, for one trial at a time."
    )

    @property
    def reply_paths(self) -> ReplyPaths:
        """The configured paths into a reply."""
        return ReplyPaths(self.answer, self.tool_calls, self.cost_usd)
