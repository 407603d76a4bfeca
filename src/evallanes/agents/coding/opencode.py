"""The `opencode` agent."""

import json

from evallanes.agents.coding.headless import HeadlessAgent
from evallanes.agents.coding.settings import TOKEN_VARIABLE, AgentConfigContext, AgentConfigFiles, ProgramProfile
from evallanes.gateway.tool_names import MCP_SERVER

_CONFIG_DIRECTORY = ".config/opencode"
_PACKAGE_BY_API = {"chat": "@ai-sdk/openai-compatible", "responses": "@ai-sdk/openai", "messages": "@ai-sdk/anthropic"}
_DISABLED_FEATURES = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")


def _build_config(context: AgentConfigContext) -> AgentConfigFiles:
    model: dict[str, object] = {
        "limit": {"context": context.context_window, "output": context.candidate.max_output_tokens}
    }
    if effort := context.candidate.effort:
        model["options"] = {"effort" if context.api == "messages" else "reasoningEffort": effort}
    provider = {
        "npm": _PACKAGE_BY_API[context.api],
        "options": {"baseURL": f"{context.gateway_url}/v1", "apiKey": f"{{env:{TOKEN_VARIABLE}}}"},
        "models": {context.model: model},
    }
    config = {
        "model": f"evallanes/{context.model}",
        "small_model": f"evallanes/{context.model}",
        "enabled_providers": ["evallanes"],
        "provider": {"evallanes": provider},
        "instructions": [f"{context.home}/{_CONFIG_DIRECTORY}/instructions.md"] if context.system else [],
        "agent": {"title": {"disable": True}},
        "autoupdate": False,
        "share": "disabled",
        "permission": {"*": "allow", **({"bash": "ask", "edit": "ask"} if context.over_acp else {})},
    }
    if context.mcp_url:
        headers = {"Authorization": f"Bearer {{env:{TOKEN_VARIABLE}}}"}
        config["mcp"] = {MCP_SERVER: {"type": "remote", "url": context.mcp_url, "oauth": False, "headers": headers}}
    files = {
        f"{_CONFIG_DIRECTORY}/opencode.json": json.dumps(config),
        f"{_CONFIG_DIRECTORY}/instructions.md": context.system,
    }
    # OpenCode always starts a background npm install; offline, that fails harmlessly.
    return AgentConfigFiles(
        files, {"npm_config_offline": "true"} | {f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED_FEATURES}
    )


OPENCODE = ProgramProfile(
    "opencode",
    ["chat", "responses", "messages"],
    _build_config,
    helper_programs=["rg"],
    lock_directory=".local/state/opencode/locks",
)


class OpenCodeAgent(HeadlessAgent):
    """Runs `opencode run --format json`."""

    profile = OPENCODE
    default_program = "opencode"

    def build_arguments(self, home: str, session_id: str | None) -> list[str]:
        session = ["--session", session_id] if session_id else ["--title", "evallanes"]
        return ["run", "--pure", "--format", "json", *session, *self.args]
