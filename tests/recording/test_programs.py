"""The real coding agents, replayed in another directory, on another date and on a simulated other platform."""

import json
import os
import re
import shutil

import pytest
from support.coding_agents import AGENTS_BIN, omit_slow_agents
from support.project import skip_if_missing
from support.provider import MockReply

from evallanes.config.project import Project
from evallanes.recording.storage import RecordingStore
from evallanes.recording.types import map_strings

MODELS = {
    "codex": "openai/gpt-5.5",
    "claude-code": "anthropic/claude-sonnet-4-6",
    "opencode": "openai/m",
    "pi": "openai/m",
}
AGENT_NAMES = omit_slow_agents(*MODELS)
NO_CAUSES = [None] * len(AGENT_NAMES)
SHELL_TOOLS = {"exec_command": "cmd", "Bash": "command", "bash": "command"}
PLATFORM_REPLACEMENTS = {
    os.uname().release: "24.1.0",
    "Platform: linux": "Platform: darwin",
    "OS: linux, Shell: bash": "OS: darwin, Shell: zsh",
    "Shell: bash": "Shell: zsh",
    "<shell>bash": "<shell>zsh",
    str(AGENTS_BIN.parent.resolve()): "/opt/other tools",
}
GIT_SETUP_COMMAND = (
    "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm first && date +%N > new"
)


def reply_with_copy_command(call):
    """Call the shell tool to write to the workspace by absolute path, as real models do."""
    tool_names = [tool.get("function", tool).get("name") for tool in call.body["tools"]]
    if call.turn:
        return "ok"
    workspace = re.search(r"(?:<cwd>(?:\\n)?|[wW]orking directory: )(/[\w/.-]+)", json.dumps(call.body))[1]
    name = next(name for name in SHELL_TOOLS if name in tool_names)
    return MockReply(calls=[(name, {SHELL_TOOLS[name]: f"cat notes.txt | tee {workspace}/copy.txt; pwd; date"})])


def write_suite(project, sandbox, notes="blue", **overrides):
    scenario = {"prompt": "Copy the notes.", "files": {"notes.txt": notes}, **overrides}
    candidates = [
        {"id": name, "agent": name, "model": MODELS[name], "sandbox": sandbox, "env": ["TZ"]} for name in AGENT_NAMES
    ]
    return project.write_suite(scenario | {"expect": [{"file_contains": {"copy.txt": notes}}]}, candidates=candidates)


def rewrite_recorded_platform(project, suite):
    def replace_platform_text(text):
        for local_text, replacement in PLATFORM_REPLACEMENTS.items():
            text = text.replace(local_text, replacement)
        return text

    store = RecordingStore(Project(project.root), suite)
    for name in AGENT_NAMES:
        recording = store.read_recording(path := store.get_path("case", None, name, 1))
        original_requests = json.dumps([call.request for call in recording.calls])
        for call in recording.calls:
            call.request = map_strings(call.request, replace_platform_text)
        assert json.dumps([call.request for call in recording.calls]) != original_requests
        store.write_recording(path, recording)


@pytest.fixture
def agents(project, provider):
    if not ((AGENTS_BIN / "pi").exists() and (bwrap := shutil.which("bwrap"))):
        skip_if_missing("bubblewrap" if AGENTS_BIN.exists() else "coding agents")
    project.env["PATH"] = f"{AGENTS_BIN}:{project.env['PATH']}:{bwrap.rpartition('/')[0]}"
    provider.reply = reply_with_copy_command
    return project


def test_host_recording_replays_in_sandbox_on_another_machine(agents, provider):
    suite = write_suite(agents, "none", setup=GIT_SETUP_COMMAND)
    record_result = agents.run("--record", env={"TZ": "Etc/GMT+12"})
    assert record_result.causes == NO_CAUSES, record_result.output
    rewrite_recorded_platform(agents, suite)
    shutil.rmtree(agents.root / ".evallanes")
    agents.root = shutil.move(agents.root, agents.root.with_name("elsewhere"))
    agents.report = agents.root / ".evallanes/report"
    write_suite(agents, "bwrap", setup=GIT_SETUP_COMMAND)
    replay_result = agents.run(env={"TZ": "Etc/GMT-14", "OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None})
    assert (replay_result.causes, len(provider.calls)) == (NO_CAUSES, 2 * len(AGENT_NAMES)), replay_result.output


def test_sandbox_recording_detects_changed_file_when_replayed_on_host(agents):
    write_suite(agents, "bwrap")
    assert agents.run("--record").causes == NO_CAUSES
    write_suite(agents, "none", notes="green")
    changed_result = agents.run()
    mismatches = [
        trial["stale"] and (trial["stale"]["request"], trial["stale"]["part"]) for trial in changed_result.trials
    ]
    assert mismatches == [(2, "message")] * len(AGENT_NAMES), changed_result.output
    assert changed_result.output.count("green") >= len(AGENT_NAMES), changed_result.output
