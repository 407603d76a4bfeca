"""The pinned programs as candidates, and a mock model that can drive each of them."""

import json
import os
from pathlib import Path

from support.project import REPOSITORY
from support.provider import MockReply

AGENTS_BIN = Path(os.environ.get("EVALLANES_AGENTS_DIR") or REPOSITORY / ".tools/agents", "bin").resolve()
CLAUDE = "anthropic/claude-sonnet-4-6"
CANDIDATES = {
    "codex": {"agent": "codex"},
    "claude-code": {"agent": "claude-code", "model": CLAUDE},
    "opencode": {"agent": "opencode"},
    "pi": {"agent": "pi", "model": "openai/mock"},
    "acpx": {"agent": "acp", "client": "acpx", "command": ["codex-acp"]},
    "acp-opencode": {"agent": "acp", "command": ["opencode", "acp", "--pure"], "model": CLAUDE},
    "acp-codex": {"agent": "acp", "command": ["codex-acp"]},
    "acp-claude": {"agent": "acp", "command": ["claude-agent-acp"], "model": CLAUDE},
    "acp-pi": {"agent": "acp", "command": ["pi-acp"], "model": CLAUDE},
}
MAIN_AGENTS = ["codex", "claude-code", "opencode", "pi", "acpx"]


def omit_slow_agents(*names):
    """Return `names` without OpenCode, which takes 5 CPU-seconds to start, except under `make test-all`."""
    return [name for name in names if "opencode" not in name or os.environ.get("EVALLANES_TEST_ALL")]


def build_agent_candidates(*names, **kwargs):
    return [{"id": name, "sandbox": "bwrap", **CANDIDATES[name], **kwargs} for name in names]


def get_causes_by_candidate(result):
    return {trial["candidate"]: trial["cause"] for trial in result.trials}


def load_transcripts(project, key="candidate"):
    output = json.loads(project.run_cli("show", "--case", "*", "--json").stdout)
    return {trial["result"][key]: trial["transcript"] for trial in output["trials"]}


def summarize_transcript(transcript):
    """Return the messages and tool events of `transcript`, omitting the program's notices."""
    return [
        event["text"] if event["kind"] == "message" else event["kind"] + (" failed" if event.get("failed") else "")
        for event in transcript["events"]
        if event["kind"] in ("message", "tool_call", "tool_result")
    ]


def make_shell_responder(command, *, text="", reasoning=""):
    """Return a reply function that runs `command` with the available shell tool, then replies "All done."."""

    def reply(call):
        tools = {tool.get("name") or tool.get("function", {}).get("name") for tool in call.body.get("tools") or ()}
        if not tools or call.turn:
            return MockReply("All done.", reasoning=reasoning)
        (name,) = tools & {"exec_command", "Bash", "bash"}
        return MockReply(text, [(name, {"cmd" if name == "exec_command" else "command": command})])

    return reply
