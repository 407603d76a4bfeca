"""Steps with custom agents, including agents that violate the protocol."""

import pytest
from execution.steps.scenario_builders import load_transcripts, make_step_scenario, summarize_events
from support.project import skip_if_missing

MODEL_CLIENT = """
    import json, os, urllib.request

    def call_model(text):
        body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""
STATEFUL_AGENT = """
    import pathlib, sys
    from model import call_model

    with (history := pathlib.Path.home() / "history").open("a") as file:
        file.write(sys.stdin.read())
    print(call_model(history.read_text()), end="")
"""
CANCEL_IGNORING_AGENT = """
    import json, sys
    from model import call_model

    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            call_model("Go.")
        result = {"protocolVersion": 1, "sessionId": "s"}
        result = {"stopReason": "end_turn"} if request["method"] == "session/prompt" else result
        print(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result}), flush=True)
"""


@pytest.mark.parametrize("sandbox", ["none", "docker"])
def test_command_agent_keeps_home_directory_on_restart_and_can_be_cancelled(project, sandbox):
    if sandbox == "docker" and "evallanes-engine" not in project.env["DOCKER_HOST"]:
        skip_if_missing("Docker")
    project.write("model.py", MODEL_CLIENT)
    project.write("agent.py", STATEFUL_AGENT)
    steps = [{"restart": None, "when": "model_request"}, {"say": "More."}, "cancel"]
    image = {"image": "evallanes-base"} if sandbox == "docker" else {}
    candidate = {"agent": "command", "command": ["python3", "agent.py"], "keeps_session": True, "sandbox": sandbox}
    project.write_suite(
        make_step_scenario("case", steps, [{"if": "Go.", "say": "ok"}], **image), candidates=[candidate]
    )

    result = project.run()

    assert result.exit_code == 0, result.output
    event_summary = summarize_events(load_transcripts(project)["case", "model"])
    assert event_summary == "restart:running reply:ok run_ended:finished cancel run_ended:cancelled"


def test_agent_that_ignores_cancel_is_not_reported_as_cancelled(project):
    project.write("model.py", MODEL_CLIENT)
    project.write("agent.py", CANCEL_IGNORING_AGENT)
    candidate = {"agent": "acp", "command": ["python", "agent.py"], "sandbox": "none"}
    project.write_suite(
        make_step_scenario("case", ["cancel"], [{"say": "ok"}]) | {"expect": [{"events": "cancel"}]},
        candidates=[candidate],
    )

    trial = project.run().trial
    assert (trial["cause"], trial["step"]) == ("step_not_reached", "cancel")
    assert summarize_events(load_transcripts(project)["case", "model"]) == "cancel run_ended:overran"


def test_agent_that_never_reports_capabilities_times_out(project):
    candidate = {"agent": "acp", "command": ["sleep", "600"], "sandbox": "none"}
    project.write_suite(make_step_scenario("case", ["restart"], [], timeout=0.5), candidates=[candidate])

    assert project.run().causes == ["timeout"]
