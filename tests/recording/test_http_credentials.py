"""Credentials that are numbers or short, and URLs that are not UTF-8."""

from recording.http_service import run_service
from recording.test_custom_agents import write_agent_suite
from recording.test_replacement import read_recordings

from evallanes.gateway.http_types import HttpRequest
from evallanes.recording.http.capture import encode_request

SOURCE = """
def log_in(prompt):
    password, pin = int("8675" + "309") + bool(IS_SECOND_RUN), int("49" + "17")
    body = json.dumps({"password": password, "card": {"secret": pin}, "credentials": 2, "order": 123456}).encode()
    headers = {"cookie": "sid=" + "q7Zx"[::-1] + "; theme=dark"}
    urllib.request.urlopen(urllib.request.Request(os.environ["SERVICE_URL"] + "/echo", body, headers))
    return call_model(f"Logged in with {password}.")
"""


def test_numeric_credentials_and_short_session_cookies_are_redacted(project, provider):
    write_agent_suite(project, SOURCE, env=["IS_SECOND_RUN", "SERVICE_URL"])
    with run_service() as service:
        assert project.run("--record", env={"SERVICE_URL": service.url}).causes == [None]

    text = "\n".join(read_recordings(project).values())
    assert [secret for secret in ("8675309", ": 4917", '"4917"', "xZ7q") if secret in text] == []
    assert all(value in text for value in ('"credentials": 2', '"order": 123456', '"dark"'))
    assert project.run(env={"SERVICE_URL": service.url, "IS_SECOND_RUN": "1"}).causes == [None]


def test_urls_that_differ_only_in_bytes_that_are_not_utf8_are_different_requests():
    targets = ("/caf%E9", "/caf%E8", "/?q=%E9", "/?q=%E8")
    recorded = {str(encode_request(HttpRequest("GET", f"http://tool.test{target}", []))) for target in targets}
    assert len(recorded) == len(targets)


def test_token_that_a_process_caches_replays_in_any_order(project, provider):
    source = """
        import functools, json, os, urllib.request

        @functools.cache
        def fetch_token():
            form = f"grant_type=client_credentials&scope={os.environ.get('SCOPE')}".encode()
            return json.load(urllib.request.urlopen(os.environ["SERVICE_URL"] + "/oauth", form))["access_token"]

        def run(prompt):
            headers = {"authorization": f"Bearer {fetch_token()}"}
            urllib.request.urlopen(urllib.request.Request(os.environ["SERVICE_URL"] + "/counter", None, headers))
            return "ok"
    """
    project.write("agent.py", source)
    candidate = {"agent": "python", "function": "agent:run", "isolation": "shared", "env": ["SERVICE_URL", "SCOPE"]}
    scenario = {"script": [], "expect": [{"contains": "ok"}, {"model_calls": {"at_most": 0}}]}
    project.write_suite({"id": "first", **scenario}, {"id": "second", **scenario}, candidates=[candidate])
    with run_service() as service:
        project.env["SERVICE_URL"] = service.url
        assert project.run("--record", "--concurrency=1").causes == [None, None]
    assert service.paths.count("/oauth") == 1

    # Exchanging the files reverses the order: the trial that recorded the token request now has a cached token.
    first, second = project.root.glob("evals/suite.recordings/*/model.functions.json")
    contents = first.read_text(), second.read_text()
    second.write_text(contents[0])
    first.write_text(contents[1])
    assert project.run("--concurrency=1").causes == [None, None]

    project.write("agent.py", source.replace("@functools.cache", ""))
    assert set(project.run(env={"SCOPE": "admin"}).causes) == {None, "recording_stale"}
