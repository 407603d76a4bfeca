"""The `pi` agent: the Pi coding agent."""

import json

from evallanes.agents.coding.headless import HeadlessAgent
from evallanes.agents.coding.session import escape_slash_command
from evallanes.agents.coding.settings import TOKEN_VARIABLE, AgentConfigContext, AgentConfigFiles, ProgramProfile

_PI_API_NAMES = {"chat": "openai-completions", "responses": "openai-responses", "messages": "anthropic-messages"}


def _build_config(context: AgentConfigContext) -> AgentConfigFiles:
    effort = context.candidate.effort
    model: dict[str, object] = {
        "id": context.model,
        "contextWindow": context.context_window,
        "maxTokens": context.candidate.max_output_tokens,
    }
    settings = {"defaultProvider": "evallanes", "defaultModel": context.model, "quietStartup": True}
    if effort:
        # Pi lowers any effort that the model is not declared to support.
        model |= {"reasoning": True, "thinkingLevelMap": {effort: effort}}
        settings["defaultThinkingLevel"] = effort
    provider = {
        "baseUrl": context.gateway_url if context.api == "messages" else f"{context.gateway_url}/v1",
        "api": _PI_API_NAMES[context.api],
        "apiKey": f"${TOKEN_VARIABLE}",
        "models": [model],
    }
    files = {
        ".pi/agent/models.json": json.dumps({"providers": {"evallanes": provider}}),
        ".pi/agent/settings.json": json.dumps(settings),
        **({".pi/agent/APPEND_SYSTEM.md": context.system} if context.system else {}),
    }
    return AgentConfigFiles(files, {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"})


PI = ProgramProfile("pi", ["chat", "responses", "messages"], _build_config, helper_programs=["rg"], supports_mcp=False)


class PiAgent(HeadlessAgent):
    """Runs `pi -p --mode json`."""

    profile = PI
    default_program = "pi"

    def build_arguments(self, home: str, session_id: str | None) -> list[str]:
        return ["-p", "--mode", "json", *(["--session", session_id] if session_id else []), *self.args]

    def format_stdin(self, prompt: str) -> str:
        return escape_slash_command(prompt)
