"""The `claude-code` agent: Anthropic's Claude Code."""

import json
import re

from pydantic import Field

from evallanes.agents.coding.headless import HeadlessAgent
from evallanes.agents.coding.settings import (
    TOKEN_VARIABLE,
    AgentConfigContext,
    AgentConfigFiles,
    ProgramCandidate,
    ProgramProfile,
)
from evallanes.gateway.tool_names import MCP_SERVER

_INSTRUCTIONS_PATH = ".claude/instructions.md"
_COMMAND_OR_MENTION = re.compile(r"\A\s*/|(?<!\S)@\S")


def _build_config(context: AgentConfigContext) -> AgentConfigFiles:
    candidate = context.candidate
    env = {
        "ANTHROPIC_MODEL": context.model,
        "CLAUDE_CODE_EFFORT_LEVEL": candidate.effort,
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": candidate.max_output_tokens,
        "CLAUDE_CODE_AUTO_COMPACT_WINDOW": candidate.context_window,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "DISABLE_AUTOUPDATER": 1,
        "DISABLE_TELEMETRY": 1,
        "DISABLE_ERROR_REPORTING": 1,
    }
    # An allowlist, because Claude Code will not skip permissions as root, the user in most images.
    allowed_tools = (
        [] if context.over_acp else ["Bash", "Read", "Edit", "Write", "NotebookEdit", "WebFetch", "Agent", "Skill"]
    )
    if context.mcp_url:
        allowed_tools.append(f"mcp__{MCP_SERVER}")
    permissions: dict[str, object] = {"allow": allowed_tools, "deny": ["WebSearch"]}
    # Its adapter would otherwise start in `auto`, which decides without asking the client.
    permissions["defaultMode"] = "default"
    files = {".claude/settings.json": json.dumps({"permissions": permissions})}
    if context.mcp_url:
        server = {"type": "http", "url": context.mcp_url, "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}}
        files[".claude.json"] = json.dumps({"mcpServers": {MCP_SERVER: server}})
        env["ENABLE_TOOL_SEARCH"] = "false"
    if context.system:
        files[".claude/CLAUDE.md" if context.over_acp else _INSTRUCTIONS_PATH] = context.system
    return AgentConfigFiles(files, {name: str(value) for name, value in env.items() if value})


CLAUDE_CODE = ProgramProfile(
    "claude-code", ["messages"], _build_config, efforts=("low", "medium", "high", "xhigh", "max")
)


class ClaudeCodeCandidate(ProgramCandidate):
    max_output_tokens: int = Field(32_000, gt=0, le=10_000_000, description="The maximum tokens per reply.")


class ClaudeCodeAgent(HeadlessAgent):
    """Runs `claude -p` with stream-json input and output."""

    settings = ClaudeCodeCandidate
    profile = CLAUDE_CODE
    default_program = "claude"

    def build_arguments(self, home: str, session_id: str | None) -> list[str]:
        return [
            *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
            *("--permission-mode", "dontAsk"),
            *(["--append-system-prompt-file", f"{home}/{_INSTRUCTIONS_PATH}"] if self.system else []),
            *(["--resume", session_id] if session_id else []),
            *self.args,
        ]

    def format_stdin(self, prompt: str) -> str:
        message: dict[str, object] = {"type": "user", "message": {"role": "user", "content": prompt}}
        # Set only when needed, because it also omits the context that a turn normally receives.
        if _COMMAND_OR_MENTION.search(prompt):
            message["client_composed"] = True
        return json.dumps(message) + "\n"
