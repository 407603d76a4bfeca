"""Canaries in the traffic of fork servers, Node.js workers and started services, and in a simulated conversation."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from privacy.canaries import KEYS, find_keys, find_private_text, read_files
from support.age import RECIPIENTS, create_age_key, decrypt_lines
from support.batch import run_batch
from support.network import MockNetwork
from support.node import add_node
from support.provider import MockReply, RawResponse
from support.workflows import run_git

CANDIDATES = {
    "python": {"agent": "python", "function": "network_agent:run"},
    "javascript": {"agent": "javascript", "function": "network_agent.mjs:run"},
    "service": {"agent": "http", "start": "python network_agent.py {{ port }}", "url": "http://127.0.0.1:{{ port }}/"},
}
USER = {"model": "openai/gpt-user", "price": {"input": 1, "output": 1}, "persona": "canarySystem", "max_turns": 2}


def reply_with_canaries(call):
    if "reject" in json.dumps(call.body):
        return RawResponse(400, {"error": {"message": f"canaryBody {call.headers['authorization']}"}})
    return MockReply("canaryProse" if call.model == "gpt-user" else "canaryAnswer", reasoning="canaryReasoning")


@pytest.fixture
def network(tmp_path):
    with closing(MockNetwork(tmp_path)) as instance:
        yield instance


@pytest.mark.parametrize(
    "agent", [name if name == "python" else pytest.param(name, marks=pytest.mark.slow) for name in CANDIDATES]
)
def test_recording_replay_and_rerecording_publish_no_private_text(project, provider, network, tmp_path, agent):
    add_node(project)
    provider.reply = reply_with_canaries
    agent_paths = [project.write(path.name, path.read_text()) for path in Path(__file__).parent.glob("network_agent.*")]
    project.write_suite(
        {
            "id": "tool",
            "prompt": "canaryPrompt",
            "expect": [{"javascript": {"function": "network_agent.mjs:throwText"}}],
        },
        *({"id": trigger, "prompt": f"canaryPrompt {trigger}"} for trigger in ("crash", "model", "socket")),
        {"id": "user", "prompt": "canaryPrompt", "user": USER | {"goal": "canaryExpected"}},
        {"id": "rejected-user", "prompt": "canaryPrompt", "user": USER | {"goal": "canaryExpected reject"}},
        candidates=[CANDIDATES[agent] | {"env": ["TOOL_TOKEN"]}],
    )
    identity, summary, archive = (
        tmp_path / "key.txt",
        tmp_path / "summary.md",
        project.report.with_name("transcripts.age"),
    )
    project.env |= KEYS | network.env | {"CI": "true", "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    project.env |= {RECIPIENTS: create_age_key(identity), "TOOL_TOKEN": "warblerTool4f1c9a"}

    recorded = project.run_pytest("evals", "--eval-record", "-vv", "-rA", "--showlocals")
    causes = {trial["scenario"]: trial["cause"] for trial in recorded.trials}
    assert (causes["crash"], causes["user"], causes["rejected-user"]) == ("agent_crashed", None, "user_error"), causes
    assert {"canaryanswer.test:443", "canaryanswer.test:6379"} <= {tunnel.lower() for tunnel in network.tunnels}
    plaintext = json.dumps(decrypt_lines(archive, identity))
    assert "canaryProse" in plaintext and "canaryReasoning" not in plaintext and not find_keys(plaintext)
    assert find_private_text(recorded.output + read_files(project.root / ".evallanes")) == []

    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "Record")):
        run_git(project.root, *arguments)
    for path in agent_paths:
        path.write_text(path.read_text().replace('"first"', '"second"'))
    command_results = run_batch(
        project,
        ("run", "--case", "tool,socket,user"),
        ("github",),
        ("run", "--record", "--case", "tool,user"),
        ("diff",),
        ("diff", "--json"),
        ("prune", "--dry-run"),
    )
    assert [output for exit_code, output in command_results if exit_code == 2] == []
    assert "/second/" in (recordings := read_files(project.root / "evals/suite.recordings")) and not find_keys(
        recordings
    )
    output = "\n".join(output for _, output in command_results)
    assert find_private_text(output + read_files(project.root / ".evallanes", summary)) == []
