"""An agent's HTTP requests are recorded without their credentials, and replayed without the server."""

import contextlib
import json
from pathlib import Path

from recording.http_service import run_service
from recording.test_custom_agents import CLIENT, write_agent_suite
from recording.test_replacement import read_recordings
from support.network import ECHO_PORT, MockNetwork

PRELUDE = """
import concurrent.futures, gzip, hashlib, socket, requests
URL, KEY = os.environ["SERVICE_URL"], os.environ.get("SEARCH_API_KEY")

def get(path, **options):
    return requests.get(URL + path, **options)

def post(path, **options):
    return requests.post(URL + path, **options)
"""
ENV_NAMES = ["IS_SECOND_RUN", "SERVICE_URL", "SEARCH_API_KEY"]
TRAFFIC = """
def bodies(prompt):
    raw_gzip = gzip.decompress(urllib.request.urlopen(URL + "/gzip").read())
    digest = hashlib.sha256(get("/image").content).hexdigest()
    return call_model(raw_gzip, get("/deflate").text, get("/latin").text, digest, get("/events").text)

def uploads(prompt):
    files = {"scan": ("scän.png", bytes(range(256))), "note": ("note.txt", "line 1\\nline 2")}
    compressed = post("/echo", data=gzip.compress(b'{"a": 1}'), headers={"content-encoding": "gzip"})
    return call_model(post("/echo", files=files, data={"kind": "receipt"}).text, compressed.text)

def volatile(prompt):
    key = secrets.token_hex(8)
    body = {"id": str(uuid.uuid4()), "at": now().isoformat(), "epoch": time.time(), "nonce": secrets.token_hex(4)}
    headers = {"idempotency-key": key, "traceparent": secrets.token_hex(24), "user-agent": f"v{IS_SECOND_RUN}"}
    assert post("/echo", json=body, headers=headers).json()["request_id"] == key
    post("/echo", data={"b": 1, "a": now()} if IS_SECOND_RUN else {"a": now(), "b": 1}, params={"t": int(time.time())})
    return call_model("done")

def repeated(prompt):
    return call_model([get("/counter").json() for _ in range(2)], (response := get("/redirect")).text, response.url)

def parallel(prompt):
    order = range(6)[:: -1 if IS_SECOND_RUN else 1]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return call_model(sorted(pool.map(lambda n: (n, get(f"/item/{n}").text), order)))

def errors(prompt):
    messages = []
    for path in ("/reset", "/truncated"):
        try:
            get(path)
        except requests.RequestException as error:
            messages.append(repr(error))
    assert len(messages) == 2
    return call_model(messages)

def pages(prompt):
    return call_model(get("/page", params={"page_token": get("/page").json()["next_page_token"]}).text)

def oauth(prompt):
    form = {"grant_type": "authorization_code", "code": "".join(["pelican", "code"]), "client_secret": KEY}
    grant = post("/oauth", data=form, auth=("client", KEY or "")).json()
    return call_model(grant, get("/account", headers={"authorization": "Bearer " + grant["access_token"]}).text)

def cookies(prompt):
    session = requests.Session()
    session.post(URL + "/login", json={"user": "ann", "password": "".join(["marma", "lade"])})
    return call_model(session.cookies["sid"], session.get(URL + "/account").text)

def signed(prompt):
    url = get("/link").json()["url"]
    return call_model(url, len(requests.get(url).content), get("/credentials").text)

def keys(prompt):
    headers = {"x-vendor-token": "".join(["gecko", "token"]), "x-api-key": KEY}
    return call_model(get("/echo", params={"q": "x", "key": KEY}, headers=headers).json()["size"])
"""
SECRET_FRAGMENTS = ["Ocelot", "walrus", "heron", "lemur", "pelican", "marmalade", "gecko", "Quartz"]


def test_http_traffic_replays_on_another_port_without_credentials(project, provider):
    write_agent_suite(project, PRELUDE + TRAFFIC, env=ENV_NAMES)
    with run_service() as service:
        environment = {"SERVICE_URL": service.url, "SEARCH_API_KEY": "zebra/Quartz+91&vx"}
        result = project.run("--record", env=environment)
        assert set(result.causes) == {None}, project.run_cli("show").output
        assert "Recorded HTTP requests to: 127.0.0.1" in result.output
        recordings = read_recordings(project)
        text = "\n".join(recordings.values())
        assert [fragment for fragment in SECRET_FRAGMENTS if fragment in text] == []
        for readable_text in ('"max_tokens": 100', "page-2-of-9", "Zürich", '"kind": "receipt"', '"line 2"', "scän"):
            assert readable_text in text
        assert json.loads(recordings["suite.recordings/pages/model.json"])["answers"] == ["ok"]

        service.paths.clear()
        provider.calls.clear()
        environment["SEARCH_API_KEY"] = "dummy"
        assert f"{len(result.trials)} already current" in project.run("--record", env=environment).output
        assert (service.paths, provider.calls, read_recordings(project)) == ([], [], recordings)

        with run_service() as other_service:
            result = project.run(env={"SERVICE_URL": other_service.url, "IS_SECOND_RUN": "1"})
        assert (set(result.causes), other_service.paths) == ({None}, []), project.run_cli("show").output


def test_calls_at_import_have_their_own_file_and_faults_may_repeat_a_read(project, provider):
    code = """
def get(path):
    return urllib.request.urlopen(os.environ["SERVICE_URL"] + path).read()

TOKEN = json.loads(get("/oauth"))["access_token"]
SUMMARY = call_model("at import")

def retry(prompt):
    for _ in range(3):
        try:
            return call_model(TOKEN, SUMMARY, get("/counter"))
        except OSError:
            pass
"""
    project.write("agent.py", CLIENT + code)
    candidate = {"id": "shared", "agent": "python", "function": "agent:run", "model": "openai/gpt-test"}
    project.write("evals/candidates.yaml", [candidate | {"env": ENV_NAMES, "price": {"input": 1, "output": 1}}])
    project.write(
        "evals/suite.yaml", {"scenarios": [{"id": "case", "prompt": "retry", "expect": [{"contains": "ok"}]}]}
    )
    with run_service() as service:
        environment = {"SERVICE_URL": service.url}
        assert project.run("--record", env=environment).exit_code == 0
        recordings = read_recordings(project)
        assert "Ocelot" not in "".join(recordings.values())
        service.paths.clear()
        assert project.run("--lane", "chaos", "--fault", "rate_limit", env=environment).causes == [None]
        assert service.paths == []

    assert "_imports" not in project.run_cli("prune").output
    project.write("evals/candidates.yaml", [candidate | {"id": "renamed"}])
    assert "candidates.recordings/_imports/shared.json" in project.run_cli("prune").output


def test_record_lists_a_connection_that_cannot_be_replayed(project, tmp_path):
    project.write("agent.py", (Path(__file__).parents[1] / "gateway/network_agent.py").read_bytes())
    candidate = {"agent": "python", "function": "agent.py:run"}
    project.write_suite({"prompt": f"echo cache.test:{ECHO_PORT}", "script": [{"say": "ok"}]}, candidates=[candidate])
    with contextlib.closing(MockNetwork(tmp_path)) as network:
        result = project.run("--record", env=network.env)
    assert result.outcomes == ["pass"]
    assert f"not replayable: cache.test:{ECHO_PORT}" in result.output


def test_miss_fails_the_trial_and_publishes_only_declared_hosts(project, provider):
    code = """
def swallow_errors(action):
    try:
        IS_SECOND_RUN and action()
    except OSError:
        pass
    return call_model("done")

def declared(prompt):
    return swallow_errors(lambda: requests.get("http://shop.test/", {"api_key": "".join(["gecko", "123"])}))

def undeclared(prompt):
    return swallow_errors(lambda: requests.get("http://" + "-".join(["private", "name"]) + ".test/"))

def changed(prompt):
    post("/echo", json={"amount": 2 if IS_SECOND_RUN else 1, "password": "".join(["marma", "lade"])})
    return call_model("done")

def header(prompt):
    get("/echo", headers={"x-tenant": "b" if IS_SECOND_RUN else "a"})
    return call_model("done")

def omitted(prompt):
    IS_SECOND_RUN or post("/refund")
    return call_model("done")

def scripted(prompt):
    return call_model(get("/counter").text)
"""
    write_agent_suite(project, PRELUDE + code, env=ENV_NAMES, scenarios={"scripted": {"script": [{"say": "ok"}]}})
    with run_service() as service:
        assert project.run("--record", env={"SERVICE_URL": service.url}).exit_code == 0
        service.paths.clear()
        environment = {"SERVICE_URL": service.url, "HTTP_PROXY": service.url, "IS_SECOND_RUN": "1"}
        result = project.run(env=environment | {"CI": "1"})
        assert result.causes == ["recording_stale"] * 5 + [None]
        assert [trial.get("host") for trial in result.trials] == ["shop.test", None, *["127.0.0.1"] * 3, None]
        assert "HTTP request 1 to shop.test" in result.output
        assert "private-name" not in result.output + project.read_report_text()

        output = project.run(env=environment).output + project.run_cli("show").output
        assert "private-name.test" in output
        assert '"amount": 2' in output
        assert "gecko" not in output and "marmalade" not in output
        assert service.paths == []
