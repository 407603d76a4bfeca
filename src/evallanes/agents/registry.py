"""The registry of agent types, by the name used in a candidate's `agent` key."""

from evallanes.agents.base import Agent
from evallanes.common.registry import Registry

AGENTS = Registry(
    "evallanes.agents",
    Agent,  # type: ignore[type-abstract]
    {
        "chat": "evallanes.agents.chat:ChatAgent",
        "command": "evallanes.agents.command:CommandAgent",
        "python": "evallanes.agents.python:PythonAgent",
        "javascript": "evallanes.agents.javascript:JavaScriptAgent",
        "http": "evallanes.agents.http.agent:HttpAgent",
        "codex": "evallanes.agents.coding.codex:CodexAgent",
        "claude-code": "evallanes.agents.coding.claude_code:ClaudeCodeAgent",
        "opencode": "evallanes.agents.coding.opencode:OpenCodeAgent",
        "pi": "evallanes.agents.coding.pi:PiAgent",
        "acp": "evallanes.agents.coding.acp:AcpAgent",
        "stream": "evallanes.agents.coding.captured_stream:StreamAgent",
        "oracle": "evallanes.agents.model_free:OracleAgent",
        "nop": "evallanes.agents.model_free:NopAgent",
    },
)
