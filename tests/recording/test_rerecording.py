"""`--record` replays a stale trial up to its first difference, so it pays only for what changed."""

from collections import Counter

from recording.http_service import run_service
from recording.test_custom_agents import write_agent_suite
from recording.test_replacement import read_recordings
from support.provider import MockReply

AGENT = """
def get(path):
    return urllib.request.urlopen(os.environ["SERVICE_URL"] + path).read()

@recorded
def charge(name):
    log_side_effect(name)
    return "charged"

def unchanged(prompt):
    return call_model(prompt, get("/unchanged"), charge(prompt))

def late_prompt(prompt):
    call_model(prompt, 1)
    log_side_effect(prompt)
    answer = call_model(prompt, IS_SECOND_RUN)
    return get("/late_prompt") and answer

def after_http(prompt):
    call_model(prompt, 1)
    return call_model(prompt, get("/oauth"), IS_SECOND_RUN)

def after_function(prompt):
    call_model(prompt, charge(prompt))
    return call_model(prompt, IS_SECOND_RUN)

def new_request(prompt):
    call_model(prompt, 1)
    get(f"/new_request?version={IS_SECOND_RUN}")
    return call_model(prompt, 2)

def fewer_calls(prompt):
    log_side_effect(prompt)
    IS_SECOND_RUN or call_model(prompt, 1)
    return call_model(prompt, 2)

def streamed(prompt):
    body = json.dumps({"model": "gpt-test", "stream": True, "messages": [{"role": "user", "content": prompt}]})
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), headers)
    assert b"[DONE]" in urllib.request.urlopen(request).read()
    return call_model(prompt, IS_SECOND_RUN)
"""


def test_only_changed_calls_are_paid_and_no_side_effect_is_repeated(project, provider):
    provider.reply = MockReply("ok", usage=(1000, 0))
    write_agent_suite(project, AGENT, env=["IS_SECOND_RUN", "SERVICE_URL"])
    with run_service() as service:
        environment = {"SERVICE_URL": service.url}
        assert project.run("--record", env=environment).exit_code == 0
        service.paths.clear()
        provider.calls.clear()
        effects_log = project.write("effects.log", "")
        environment["IS_SECOND_RUN"] = "1"
        result = project.run("--record", env=environment)
        assert "6 written; 1 already current" in result.output
        paid_names = ["late_prompt", "after_http", "after_function", "streamed"]
        assert Counter(call.prompt for call in provider.calls) == Counter(paid_names)
        assert {trial["scenario"] for trial in result.trials if trial["cost_usd"] == 0.001} == set(paid_names)
        assert sorted(service.paths) == ["/late_prompt", "/new_request", "/oauth"]
        assert sorted(effects_log.read_text().split()) == ["after_function", "fewer_calls", "late_prompt"]
        assert '"stream"' in read_recordings(project)["suite.recordings/streamed/model.json"]
        assert set(project.run(env=environment).causes) == {None}
