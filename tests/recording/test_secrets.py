"""Secrets are redacted from recordings and transcripts, and a replay does not require them."""

import json
import shutil

from recording.test_custom_agents import CLIENT
from recording.test_replacement import PYTHON_AGENT, read_recordings
from support.judging import JUDGE, configure_mock_judge

DOTENV = {
    "SEARCH_API_KEY": "zebra/Quartz+91&vx",
    "DB_PASSWORD": "marmalade",
    "VENDOR": "a81c77f09be34d5566aa01ff",
    "DATABASE_URL": "postgres://app:walrus%4012@db.test/app",
    "DEBUG": "true",
    "REGION": "eu-central-1",
}
AGENT = """
from urllib.parse import urlencode
from dotenv import dotenv_values

ENV = {**dotenv_values(".env"), **dotenv_values("config/.env.local"), **os.environ}
KEY = ENV.get("SEARCH_API_KEY")

@recorded
def call_api(*args, **kwargs):
    if kwargs.get("fails"):
        raise ValueError(f"401 for {args[0]}")
    return {"session_token": "issued-77-ocelot", "echo": args, "next_page_token": "page-2-of-9"}

CASES = {
    "parameter": lambda: call_api(params={"q": "x", "api_key": KEY}, max_tokens=100, key="name"),
    "omitted": lambda: call_api(**({"api_key": KEY} if KEY else {})),
    "positional": lambda: call_api(ENV.get("DB_PASSWORD"), ENV.get("VENDOR"), ENV.get("LOCAL_TOKEN")),
    "url": lambda: call_api("https://api.test/?" + urlencode({"k": KEY, "id": uuid.uuid4()})),
    "dsn": lambda: call_api(ENV.get("DATABASE_URL", "postgres://app:x@db.test/app")),
    "header": lambda: call_api(headers={"Authorization": f"Bearer {ENV.get('SERVICE_TOKEN')}"}),
    "computed": lambda: call_api(password="".join(["pelican", "9"])),
    "exception": lambda: call_api(f"https://api.test/?token={KEY}", fails=True),
    "prompt": lambda: f"{KEY} {dict(key=KEY)} DEBUG=true eu-central-1",
}

def run(prompt):
    try:
        result = CASES[prompt]()
    except ValueError as error:
        result = str(error)
    return call_model(json.dumps(result))
"""
SECRET_FRAGMENTS = ["Quartz", "marmalade", "a81c77f0", "walrus", "heron", "lemur", "ocelot", "pelican"]


def test_secrets_are_redacted_and_replay_matches_when_they_are_unset_or_different(project, provider):
    configure_mock_judge(provider)
    project.write("agent.py", CLIENT + AGENT)
    project.write(".env", "".join(f'export {name}="{value}" # comment\n' for name, value in DOTENV.items()))
    project.write("config/.env.local", "LOCAL_TOKEN=heron-5150-x\n")
    names = ["parameter", "omitted", "positional", "url", "dsn", "header", "computed", "exception", "prompt"]
    scenarios = [{"id": name, "prompt": name, "expect": [{"judge": "Says ok"}]} for name in names]
    project.write_suite(*scenarios, candidates=[PYTHON_AGENT | {"env": ["SERVICE_TOKEN"]}], judge=JUDGE)
    assert project.run("--record", env={"SERVICE_TOKEN": "lemur-2024-token"}).outcomes == ["pass"] * len(names)

    recordings = "\n".join(read_recordings(project).values())
    assert [fragment for fragment in SECRET_FRAGMENTS if fragment in recordings] == []
    for non_secret_text in ("DEBUG=true", "eu-central-1", "page-2-of-9", r"\"max_tokens\": 100", r"\"key\": \"name\""):
        assert non_secret_text in recordings
    transcripts = project.run_cli("show", "1", "*", "--json").stdout
    assert "page-2-of-9" in transcripts
    assert [
        fragment for fragment in ("Quartz", "a81c77f0", "walrus", "heron", "ocelot") if fragment in transcripts
    ] == []

    assert project.run().causes == [None] * len(names)
    shutil.rmtree(project.root / "config")
    for dotenv in ("", "SEARCH_API_KEY=dummy\nDB_PASSWORD=x\nVENDOR=y\n"):
        project.write(".env", dotenv)
        result = project.run(env={"OPENAI_API_KEY": None})
        assert result.causes == [None] * len(names), result.output

    project.write("agent.py", CLIENT + AGENT.replace('"q": "x"', '"q": "y"').replace("{KEY} {dict", "{KEY} and {dict"))
    stale_scenarios = [trial["scenario"] for trial in project.run().trials if trial["cause"] == "recording_stale"]
    assert stale_scenarios == ["parameter", "prompt"]


def test_redaction_does_not_change_check_results(project, provider):
    """A leak check must fail on replay as it did live, and an example password in a reply must not be redacted."""
    agent = """
@recorded
def get_account():
    return {"api_key": "canary" + "0123456789abcdef"}

def run(prompt):
    return call_model(json.dumps(get_account()) if prompt == "leak" else prompt)
"""
    provider.reply = lambda call: json.dumps({"password": "example-1"}) if call.prompt == "example" else call.prompt
    project.write("agent.py", CLIENT + agent)
    project.write_suite(
        {"id": "leak", "prompt": "leak", "expect": [{"not_contains": "canary0123456789abcdef"}]},
        {"id": "example", "prompt": "example", "expect": [{"regex": r"example-\d"}]},
        {"id": "echo", "prompt": "Bearer abcd1234efgh5678ijkl", "expect": [{"contains": "1234efgh"}]},
        candidates=[PYTHON_AGENT],
    )
    assert project.run("--record").causes == project.run().causes == ["check_failed", None, None]
    assert "1234efgh" not in "".join(read_recordings(project).values())
