import os
import shutil
import subprocess
import sys

import pytest
from support.coding_agents import get_causes_by_candidate
from support.project import API_KEY, skip_if_missing

AGENT = """
    import json, os, pathlib, sys, urllib.request
    import constants
    directory = pathlib.Path(__file__).parent
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": sys.stdin.read()}]}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    reply = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    system_prompt = (directory / "prompts" / "system.md").read_text()
    print(reply, constants.WORD, system_prompt, open("task.txt").read(), os.environ["CUSTOM"])
"""


def build_command_candidate(name, arguments, **settings):
    return {"id": name, "agent": "command", "command": arguments, "model": None, "price": None, **settings}


@pytest.mark.parametrize("sandbox", ["none", "bwrap", "docker"])
def test_multi_file_agent_runs_in_sandbox(project, sandbox, request):
    if sandbox == "bwrap":
        request.getfixturevalue("bubblewrap")
    if sandbox == "docker" and "evallanes-engine" not in project.env["DOCKER_HOST"]:
        skip_if_missing("Docker")
    project.write("agent.py", AGENT)
    project.write("constants.py", "WORD = 'module'")
    project.write("prompts/system.md", "prompt")
    project.write("src/bot/__main__.py", "import agent")
    project.write("src/agent.py", "print('ok module prompt task passed')")
    commands = {"list": ["python", "agent.py"], "shell": "cat | python agent.py", "module": ["python", "-m", "bot"]}
    scenario = {
        "files": {"task.txt": "task"},
        "script": [{"say": "ok"}],
        "expect": [{"equals": "ok module prompt task passed"}],
        **({"image": "evallanes-base"} if sandbox == "docker" else {}),
    }
    project.write_suite(
        scenario,
        candidates=[build_command_candidate(*entry, sandbox=sandbox, env=["CUSTOM"]) for entry in commands.items()],
    )
    result = project.run(env={"CUSTOM": "passed"})
    assert get_causes_by_candidate(result) == dict.fromkeys(commands), result.output


def test_answers_and_api_keys_are_hidden_from_sandbox(project, bubblewrap):
    for name in (".env", "kit/.env.local", "evals/answers.csv", "unnamed/answers.txt"):
        project.write(name, "HIDDEN")
    project.write("kit/notes", "ok")
    project.write("evals/dump.sh", f"# .env answers.csv ../.env\nenv; find {project.root} -type f -exec cat {{}} +")
    expect = [{"contains": "ok"}, {"not_contains": "HIDDEN"}, {"not_contains": API_KEY}, {"not_contains": "expect"}]
    project.write_suite(
        {"expect": expect},
        candidates=[build_command_candidate("dump", ["sh", "dump.sh"], mounts=["kit"], sandbox="bwrap")],
    )
    result = project.run()
    assert result.outcomes == ["pass"], result.output


def test_recordings_of_suite_outside_evals_are_hidden_from_mounts(project, bubblewrap):
    project.write("suite.recordings/case/other.json", "HIDDEN")
    project.write("notes", "ok")
    candidate = build_command_candidate(
        "dump", f"find {project.root} -type f -exec cat {{}} +", mounts=["."], sandbox="bwrap"
    )
    project.write_suite({"expect": [{"equals": "ok"}]}, candidates=[candidate]).rename(project.root / "suite.yaml")
    result = project.run("suite.yaml")
    assert result.outcomes == ["pass"], result.output


def test_editable_installs_and_node_modules_are_available_in_sandbox(project, bubblewrap):
    if not (node := shutil.which("node")):
        skip_if_missing("Node.js")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / "env"], check=True)
    (next(project.root.glob("env/lib/*/site-packages")) / "bot.pth").write_text(f"{project.root}/lib\n")
    project.write("lib/bot/__init__.py", "print('ok')")
    project.write("main.py", "import bot")
    project.write("js/main.js", "require('./parts/say')")
    project.write("js/parts/say.js", "console.log(require('word'))")
    project.write("node_modules/word/index.js", "module.exports = 'ok'")
    commands = {"python": ["env/bin/python", "main.py"], "node": ["node", "js/main.js"]}
    project.write_suite(candidates=[build_command_candidate(*entry, sandbox="bwrap") for entry in commands.items()])
    result = project.run(env={"PATH": f"{project.env['PATH']}:{os.path.dirname(node)}"})  # noqa: PTH120
    assert get_causes_by_candidate(result) == dict.fromkeys(commands), result.output


def test_pass_requires_zero_exit_code_and_answer(project):
    project.write("README.md", "original")
    commands = {
        "crashes": ("echo ok; echo PRIVATE >&2; exit 3", "agent_crashed"),
        "silent": (["true"], "no_answer"),
        "absent": (["no-such-program"], "program_missing"),
        "writes": ("echo ok > README.md; echo ok", None),
    }
    project.write_suite(
        candidates=[
            build_command_candidate(name, arguments, sandbox="none") for name, (arguments, _) in commands.items()
        ]
    )
    result = project.run(env={"CI": "1"})
    assert get_causes_by_candidate(result) == {name: cause for name, (_, cause) in commands.items()}
    assert "PRIVATE" not in result.output + project.read_report_text()
    assert (project.root / "README.md").read_text() == "original"


def test_invalid_settings_are_all_reported_together(project):
    project.write(".env", "")
    project.write_suite(
        candidates=[
            build_command_candidate("key", ["true"], env=["OPENAI_API_KEY"]),
            build_command_candidate("alias", ["true"], env=["ALIAS"]),
            build_command_candidate("dotenv", ["node", "--env-file=.env"]),
            build_command_candidate("answers", ["true"], mounts=["evals"]),
            build_command_candidate("typo", ["true"], mounts=["nowhere"]),
        ]
    )
    result = project.run(env={"ALIAS": f"Bearer {API_KEY}"})
    assert result.exit_code == 2 and "5 problems" in result.output and API_KEY not in result.output, result.output


def test_model_call_is_required_only_for_candidates_with_model(project):
    unused_model_settings = {"agent": "command", "command": ["echo", "ok"], "sandbox": "none"}
    project.write_suite(
        candidates=[
            {},
            {"id": "unused-model", **unused_model_settings},
            build_command_candidate("modelless", ["echo", "ok"], sandbox="none"),
        ]
    )
    result = project.run_live()
    assert result.causes == [None, "no_model_call", None]
