"""Runs the commands of docs/getting-started/your-agent.md verbatim on two agents built on third-party frameworks."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.project import LAZY_SDK_IMPORTS, REPOSITORY
from support.provider import MockReply

PAGE = (REPOSITORY / "docs/getting-started/your-agent.md").read_text()
INSTALL, *COMMANDS = re.findall(r"^```sh\n(.*?)^```", PAGE.split("\n## ")[1], re.MULTILINE | re.DOTALL)
# The agent's process logs and rejects every address except loopback, so that no request leaves the machine.
NETWORK_GUARD = """
import sys

def reject_external_address(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        print(arguments[0], file=open("outside.log", "a"))
        raise OSError("the test allows only 127.0.0.1")

sys.addaudithook(reject_external_address)
"""


def reply_with_refund_call(call):
    ticket = re.search(r"ticket is ([\w-]+)", json.dumps(call.body))[1]
    return "Order 17 is refunded." if call.turn else MockReply(calls=[("refund", {"order": 17, "ticket": ticket})])


@pytest.mark.parametrize("agent", ["on_agents_sdk", pytest.param("on_langgraph", marks=pytest.mark.slow)])
def test_tutorial_commands_create_gate_that_replays_in_clone_on_another_date(project, provider, agent):
    assert (INSTALL.split()[:2], len(COMMANDS)) == (["pip", "install"], 4)
    provider.reply = reply_with_refund_call
    project.write("support/__init__.py", LAZY_SDK_IMPORTS + NETWORK_GUARD)
    shutil.copy(Path(__file__).parent / f"agents/{agent}.py", project.root / "support/agent.py")
    identity = {
        f"GIT_{role}_{field}": "a@example.com" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
    }
    clone = project.root.with_name("clone")
    init_command, clone_command = "git init -q && git add support", f"git clone -q . {clone}"
    for command in (init_command, *COMMANDS, clone_command):
        env = project.env | identity | {"TZ": "EARLY+12"}
        process = subprocess.run(["sh", "-ec", command], cwd=project.root, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
    assert not (project.root / "outside.log").exists()

    project.root, project.report = clone, clone / ".evallanes/report"
    ci_env = {"TZ": "LATE-14", "OPENAI_API_KEY": None, "CI": "1"}
    replay_result = project.run(env=ci_env)
    assert (replay_result.exit_code, replay_result.trial["replies"], len(provider.calls)) == (0, "recorded", 2)
    assert not (clone / "outside.log").exists()

    source = clone / "support/agent.py"
    source.write_text(source.read_text().replace("You are a support agent.", "You are a sales agent."))
    stale_result = project.run(env=ci_env)
    assert (stale_result.exit_code, len(provider.calls)) == (1, 2)
    assert "the system prompt changed in request 1" in stale_result.output
