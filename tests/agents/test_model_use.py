"""A candidate that sets `model` cannot pass without a model reply."""

import pytest
from experiments.helpers import run_experiment
from gateway.client_source import ASK
from support.provider import RawResponse

AGENT = """
    def run(prompt):
        try:
            if prompt != "blocked":
                return ask(prompt if prompt != "buggy" else open("missing.txt").read())
        except OSError:
            pass
        return "Sorry, I cannot help."
"""
AGENT_WITH_EMBEDDING_TRIAL = """
    def run(prompt):
        if prompt != "case 1":
            return ask(prompt)
        body = json.dumps({"model": "text-embedding-3-small", "input": prompt}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/embeddings", body, headers))
        return "ok"
"""
CANDIDATE = {"agent": "python", "function": "agent:run", "workers": 1}
NEGATIVE_CHECKS = [{"not_contains": "secret"}, {"tool_not_called": "refund"}]


@pytest.fixture(autouse=True)
def _write_agent(project):
    project.write("agent.py", ASK + AGENT)


def build_scenario(name, prompt, *checks, **settings):
    return {"id": name, "prompt": prompt, "expect": [*NEGATIVE_CHECKS, *checks], **settings}


def get_causes_by_scenario(result):
    return {trial["scenario"]: trial["cause"] for trial in result.trials}


def test_fallback_answer_fails_in_every_lane_unless_zero_calls_are_expected(project):
    project.write_suite(
        build_scenario("buggy", "buggy"),
        build_scenario("scripted", "buggy", script=[{"say": "ok"}]),
        build_scenario("empty-script", "blocked", script=[]),
        build_scenario("zero-calls", "blocked", {"model_calls": {"exactly": 0}}),
        build_scenario("unguarded", "hello", {"model_calls": {"exactly": 0}}, script=[{"say": "ok"}]),
        candidates=[CANDIDATE],
    )
    expected = {"buggy": "no_model_call", "scripted": "no_model_call", "unguarded": "check_failed"}
    for arguments in (["--lane", "live"], ["--record"], []):
        result = project.run(*arguments)
        assert get_causes_by_scenario(result) == expected | {"empty-script": None, "zero-calls": None}, arguments
    assert result.exit_code == 1
    result = project.run("--lane", "chaos", "--fault", "server_error")
    inapplicable = dict.fromkeys(["empty-script", "zero-calls"], "fault_inapplicable")
    assert get_causes_by_scenario(result) == expected | inapplicable | {"unguarded": None}


def test_live_run_reports_a_candidate_whose_agent_calls_only_another_model(project):
    candidates = [CANDIDATE | {"id": "right"}, CANDIDATE | {"id": "wrong", "model": "openai/other"}]
    project.write_suite(candidates=candidates)
    output = project.run_live().output
    assert "The agent of 'wrong' never called the candidate's `model`, only gpt-test." in output
    assert "'right' never" not in output


def test_experiment_cannot_pass_a_model_that_its_agent_never_called(project):
    project.write("agent.py", ASK.replace("gpt-test", "gpt-4.1-mini") + AGENT_WITH_EMBEDDING_TRIAL)
    candidates = [CANDIDATE | {"id": "old", "model": "openai/gpt-4.1-mini"}, CANDIDATE | {"id": "new"}]
    project.write_suite(project.write_dataset(24), candidates=candidates)
    for _ in range(2):  # The second command has only the stored trials.
        result, record = run_experiment(project, "--repeats", 1, "--margin", 0.5)
        assert (result.exit_code, record["decision"]["verdict"], record["reason"]) == (3, "pass", "model_unused")


def test_gateway_error_suppressed_by_agent_fails_trial(project, provider):
    provider.reply = RawResponse(400)
    project.write_suite(
        build_scenario("unrecorded", "hello"), build_scenario("exhausted", "hello", script=[]), candidates=[CANDIDATE]
    )
    assert project.run().causes == ["recording_missing", "script_exhausted"]
    assert project.run_live().causes == ["invalid_request"] * 2
