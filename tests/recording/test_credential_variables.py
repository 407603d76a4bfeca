"""A replay on a machine that has neither the agent's credentials nor the files that it cached."""

import json

AGENT = """
import functools, json, os, urllib.request
from pathlib import Path

from dotenv import load_dotenv

load_dotenv()
KEYS = [os.environ["SHOP_TOKEN"], os.environ["SEARCH_API_KEY"], os.getenv("OPTIONAL_API_KEY", "unset")]

def post(path, **body):
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def build_index(name):
    if not (path := Path(f"{name}.index")).exists():
        path.write_text(json.dumps(post("/embeddings", model="text-embedding-3-small", input=[name])))

def run(prompt):
    if prompt.startswith("search"):
        build_index(os.getenv("DOCUMENT", "lazy"))
    content = " ".join([prompt, *KEYS, os.getenv("FIXTURE_SECRET", "")])
    reply = post("/chat/completions", model="gpt-test", messages=[{"role": "user", "content": content}])
    return reply["choices"][0]["message"]["content"]
"""
SECRETS = {"SHOP_TOKEN": "shop_7Hq81nnZ0pLk2x", "SEARCH_API_KEY": "search_41bbQ07xTz"}
CANDIDATE = {
    "id": "model",
    "agent": "python",
    "function": "agent:run",
    "model": "openai/gpt-test",
    "price": {"input": 1, "output": 1},
    "env": ["SEARCH_API_KEY", "OPTIONAL_API_KEY", "DOCUMENT"],
}


def read_recordings(project):
    return "".join(path.read_text() for path in project.root.glob("evals/*.recordings/*/*"))


def delete_indexes(project):
    for path in project.root.glob("*.index"):
        path.unlink()


def test_replay_sets_only_the_credential_variables_that_the_recording_had(project):
    project.write("agent.py", AGENT)
    project.write_suite(candidates=[CANDIDATE])
    dotenv = project.write(".env", f"SHOP_TOKEN={SECRETS['SHOP_TOKEN']}\nREGION=eu\nDB_URL=pg://app:hunter22@db\n")
    assert project.run("--record", env={"SEARCH_API_KEY": SECRETS["SEARCH_API_KEY"]}).outcomes == ["pass"]
    path = project.root / "evals/suite.recordings/_imports/model.variables.json"
    assert json.loads(path.read_text())["credential_variables"] == sorted(SECRETS)
    assert not [secret for secret in SECRETS.values() if secret in read_recordings(project)]

    dotenv.unlink()
    # GitHub Actions sets an undefined secret to the empty string.
    replayed = project.run(env={"SEARCH_API_KEY": "", "CI": "true"})
    assert replayed.outcomes == ["pass"], replayed.output
    assert project.run_live().exit_code == 2

    project.write_suite(candidates=[CANDIDATE | {"id": "renamed"}])
    assert project.run_cli("prune").exit_code == 0
    assert not path.exists()


def test_replay_takes_only_the_recorded_settings_from_the_example_file(project):
    project.env |= SECRETS
    project.write("agent.py", AGENT + 'KEYS += [os.environ["REGION"], os.getenv("UNUSED", "unset")]\n')
    project.write_suite(candidates=[CANDIDATE | {"env": list(SECRETS)}])
    dotenv = project.write(".env", "REGION=eu\nLOG_LEVEL=info\nOPENAI_BASE_URL=http://127.0.0.1:1\n")
    project.write(".env.example", "LOG_LEVEL=info\n")
    assert "for any secrets: REGION\n" in project.run("--record").output

    project.write(".env.example", "REGION=eu\nUNUSED=example\nSHOP_TOKEN=replace-me\n")
    dotenv.unlink()
    replayed = project.run(env=dict.fromkeys(SECRETS, ""))
    assert replayed.outcomes == ["pass"], replayed.output
    assert project.run_live().exit_code == 2


def test_secret_that_a_fixture_sets_is_redacted(project, provider):
    project.env |= SECRETS
    project.write("agent.py", AGENT)
    project.write("evals/candidates.yaml", [CANDIDATE | {"env": list(SECRETS)}])
    project.write(
        "evals/test_secret.py",
        """
        def test_secret(eval_agent, monkeypatch):
            monkeypatch.setenv("FIXTURE_SECRET", "fixture_" + "81kkQ0192m")
            assert "ok" in eval_agent.say("Hello.")
        """,
    )
    provider.reply = lambda call: f"ok {call.prompt}"
    assert project.run("--record").outcomes == ["pass"]
    assert "81kkQ0192m" in provider.calls[0].prompt
    transcript = project.run_cli("show", "test_secret").output
    assert "ok Hello." in transcript
    assert "81kkQ0192m" not in read_recordings(project) + transcript
    assert project.run().outcomes == ["pass"]


def test_index_saved_to_disk_is_replayed_for_whichever_trial_builds_it(project, provider):
    project.env |= SECRETS
    project.write("agent.py", AGENT + 'build_index("import")\n')
    scenarios = [{"id": name, "prompt": f"search {name}"} for name in "ab"]
    project.write_suite(*scenarios, candidates=[CANDIDATE | {"env": [*SECRETS, "DOCUMENT"], "workers": 1}])
    # The second import loads its index from disk.
    for _ in range(2):
        assert project.run("--record").outcomes == ["pass"] * 2
    assert sorted(call.prompt for call in provider.calls if "embeddings" in call.path) == ["import", "lazy"]
    for name in "ab":
        delete_indexes(project)
        replayed = project.run("--case", name)
        assert replayed.outcomes == ["pass"], replayed.output
    assert project.run("--case", "a", env={"DOCUMENT": "edited"}).causes == ["recording_stale"]
