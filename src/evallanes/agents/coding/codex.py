"""The `codex` agent: OpenAI's Codex."""

import json
import re

from evallanes.agents.coding.headless import HeadlessAgent
from evallanes.agents.coding.settings import TOKEN_VARIABLE, AgentConfigContext, AgentConfigFiles, ProgramProfile
from evallanes.gateway.tool_names import MCP_SERVER

_FAILED_COMMAND = re.compile(
    r"Script failed|(?:(?:Chunk ID|Wall time): .*\n)*(?:Process exited with code|Exit code:) -?[1-9]"
)


def _build_config(context: AgentConfigContext) -> AgentConfigFiles:
    config: dict[str, object] = {
        "model": context.model,
        "model_provider": "evallanes",
        "model_reasoning_effort": context.candidate.effort,
        "model_context_window": context.candidate.context_window,
        "developer_instructions": context.system or None,
        "approval_policy": "never",
        "sandbox_mode": "danger-full-access",  # Codex's sandbox cannot start inside another.
        "check_for_update_on_startup": False,
        "web_search": "disabled",
        "analytics.enabled": False,
        "feedback.enabled": False,
        "features.plugins": False,
        "features.apps": False,
        # Otherwise a steer races with the reply, and sometimes drops the request in flight.
        "features.instant_interrupt": False if context.over_acp else None,
        "model_providers.evallanes.name": "evallanes",
        "model_providers.evallanes.base_url": f"{context.gateway_url}/v1",
        "model_providers.evallanes.env_key": TOKEN_VARIABLE,
        "model_providers.evallanes.wire_api": "responses",
    }
    if context.mcp_url:
        server = {"url": context.mcp_url, "bearer_token_env_var": TOKEN_VARIABLE, "required": True}
        server["default_tools_approval_mode"] = "approve"
        # Otherwise newer models get the tools only through a search, or from inside a script.
        server["omit_tools_from"] = ["deferred", "code_mode"]
        config |= {f"mcp_servers.{MCP_SERVER}.{key}": value for key, value in server.items()}
    toml = "".join(f"{key} = {_format_toml_value(value)}\n" for key, value in config.items() if value is not None)
    return AgentConfigFiles(
        {".codex/config.toml": toml}, {"INITIAL_AGENT_MODE": "agent-full-access"} if context.over_acp else {}
    )


def _format_toml_value(value: object) -> str:
    """Format `value` as TOML, whose scalars match JSON's except for surrogate pairs and an unescaped DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


CODEX = ProgramProfile("codex", ["responses"], _build_config, failed_command_pattern=_FAILED_COMMAND)


class CodexAgent(HeadlessAgent):
    """Runs `codex exec --json`."""

    profile = CODEX
    default_program = "codex"

    def build_arguments(self, home: str, session_id: str | None) -> list[str]:
        options = ["--json", "--skip-git-repo-check", *self.args]
        return ["exec", *options, *(["resume", session_id] if session_id else []), "-"]
