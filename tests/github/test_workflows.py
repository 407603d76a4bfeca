import json
import re
import shutil
import signal
import sys

import pytest
from support.age import RECIPIENTS, create_age_key
from support.github import TOKEN
from support.project import API_KEY, REPOSITORY, wait_until
from support.provider import HANG, RawResponse
from support.workflows import WorkflowRunner

SOURCE = f"git+https://git.example/evallanes@{'c' * 40}"
GATE, LIVE, SETUP = "evallanes-gate", "evallanes-live", "actions/evallanes-setup/action.yml"
PASSING_SCENARIO, FAILING_SCENARIO = {"script": [{"say": "ok"}]}, {"script": [{"say": "no"}]}
NIGHTLY_AGENT = """
import json, os, urllib.request
def run(prompt):
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    request = urllib.request.Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
    answer = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    return {}[answer] if "crash" in prompt else answer
"""


@pytest.fixture
def runner(project, github):
    project.write_suite(PASSING_SCENARIO | {"id": "one"}, PASSING_SCENARIO | {"id": "two"})
    assert project.run_cli("init", "--source", SOURCE).exit_code == 0
    return WorkflowRunner(project, github)


def test_gate_compares_pull_request_with_baseline_stored_by_push(runner, project, github):
    # Each of these would hide the trials from a plain `pytest evals`.
    project.write("pytest.ini", "[pytest]\naddopts = -k one --ignore evals")
    project.write("conftest.py", "def pytest_collection_modifyitems(items):\n    del items[1:]")
    project.write("src/shop.py", "")
    project.write("evals/conftest.py", "import shop\n\ndef pytest_report_header():\n    return '::error::forged'")
    push_result = runner.run_workflow(GATE, "push")
    assert (push_result.exit_code, github.calls) == (0, []), push_result.log
    assert len(runner.read_results("deterministic")["trials"]) == 2
    assert push_result.log.index("::stop-commands::") < push_result.log.index("::error::forged")
    assert "❗  ::error::forged" not in push_result.log  # act's log prefix for a workflow command that it executed.
    assert any(line.endswith(f"/evallanes/bin/python install --quiet {SOURCE}") for line in runner.installs)

    project.write_suite(PASSING_SCENARIO | {"id": "one"}, FAILING_SCENARIO | {"id": "two"})
    pull_request_result = runner.run_workflow(GATE, "pull_request", variables={"EVALLANES_SHARDS": "2"}, run=2)
    assert pull_request_result.jobs["evallanes gate"] == "failure", pull_request_result.log
    shards = [
        json.loads(path.read_text()) for path in runner.state_directory.glob("artifacts/2/*-shard-*/results.json")
    ]
    assert [len(shard["trials"]) for shard in shards] == [1, 1]
    assert "**1 newly failing**" in github.comments[0]["body"]
    assert "::error file=evals/suite.yaml,line=" in pull_request_result.errors
    assert (runner.state_directory / "artifacts/2/evallanes-deterministic-report/junit.xml").exists()
    assert len(list(runner.state_directory.glob("caches/*"))) == 1


def test_gate_fails_without_report_and_passes_for_fork(runner, project, github):
    github.is_read_only = True
    fork_result = runner.run_workflow(GATE, "pull_request")
    assert (fork_result.exit_code, "read-only" in fork_result.log) == (0, True), fork_result.log
    github.is_read_only = False
    shutil.copytree(runner.state_directory / "artifacts/1/evallanes-deterministic-report", project.report)
    project.write("evals/suite.yaml", "scenarios: [")
    invalid_suite_result = runner.run_workflow(GATE, "pull_request", run=2)
    assert invalid_suite_result.jobs["evallanes gate"] == "failure", invalid_suite_result.log
    assert "No verdict" in github.comments[0]["body"]
    assert not (runner.state_directory / "artifacts/2").exists()


@pytest.mark.parametrize(
    ("event", "overrides", "expected_error"),
    [
        ("workflow_dispatch", {"ref": "refs/heads/feature"}, "default branch only"),
        ("workflow_dispatch", {"ref": "refs/tags/main"}, "default branch only"),
        ("workflow_dispatch", {"actor": "outsider"}, "started this run is not"),
        ("workflow_dispatch", {"actor": "outsider", "rerun_by": "owner"}, "started this run is not"),
        ("workflow_dispatch", {"rerun_by": "outsider"}, "requested this re-run is not"),
        ("workflow_dispatch", {"rerun_by": "deleted"}, "did not confirm"),
        ("workflow_dispatch", {"rerun_by": "colleague", "attempt": 1}, "two different actors"),
        ("workflow_dispatch", {"variables": {"EVALLANES_ACTOR_IDS": ""}}, "JSON array"),
        ("workflow_dispatch", {"inputs": {"shards": "a[$(touch $HUB/ran)]"}}, "from 1 to 256"),
        ("workflow_dispatch", {"inputs": {"shards": "257"}}, "from 1 to 256"),
        ("schedule", {"variables": {"EVALLANES_NIGHTLY": "TRUE"}}, "exactly true"),
    ],
)
def test_live_workflow_rejects_unauthorized_or_invalid_trigger(runner, provider, event, overrides, expected_error):
    workflow_result = runner.run_workflow(LIVE, event, **overrides)
    assert workflow_result.jobs == {"authorize": "failure"}, workflow_result.log
    assert expected_error in workflow_result.errors, workflow_result.log
    assert (provider.calls, (runner.state_directory / "ran").exists()) == ([], False)


def test_nightly_run_requires_opt_in_and_its_failures_are_decrypted(runner, project, provider, tmp_path):
    project.write("agent.py", NIGHTLY_AGENT)
    project.write("lanes/live.yaml", "min_pass_rate: 1")
    project.write_suite(
        {"id": "crash", "prompt": "CANARY crash"},
        {"id": "wrong", "prompt": "CANARY wrong"},
        candidates=[{"agent": "python", "function": "agent.py:run", "python": sys.executable}],
    )
    provider.reply = "CANARY reply"
    disabled_result = runner.run_workflow(
        LIVE, "schedule", "--job=plan"
    )  # act cannot expand the matrix of a job that is skipped.
    assert (disabled_result.exit_code, disabled_result.jobs, provider.calls) == (0, {}, []), disabled_result.log
    variables = {"EVALLANES_NIGHTLY": "true", RECIPIENTS: create_age_key(tmp_path / "key.txt")}
    result = runner.run_workflow(LIVE, "schedule", variables=variables)
    assert (result.jobs["evallanes live"], len(provider.calls)) == ("failure", 2), result.log
    assert provider.calls[0].headers["authorization"] == f"Bearer {API_KEY}"
    assert re.search(r"^::warning .*the agent crashed: KeyError at agent.py:7", result.log, re.MULTILINE)
    assert list(runner.state_directory.glob("caches/evallanes-history-1-1/content/**/*.json*"))
    stored_bytes = b"".join(
        path.read_bytes() for path in runner.state_directory.glob("[ac][ra]*/**/*") if path.is_file()
    )
    assert b"SQLite format" in stored_bytes
    assert (API_KEY.encode() in stored_bytes, b"CANARY" in stored_bytes, "CANARY" in result.log) == (False,) * 3

    # Follow the job summary's two commands on another machine. The copy does what `gh run download` would.
    pattern, directory = re.search(r"gh run download 1 --repo \S+ --pattern '(.*)' --dir (\S+)", result.log).groups()
    (artifact,) = runner.state_directory.glob(f"artifacts/1/{pattern}")
    assert list(runner.state_directory.rglob("*.age")) == [artifact / "transcripts.age"]
    shutil.copytree(artifact, tmp_path / "laptop" / directory / artifact.name)
    assert f"evallanes show --archive {directory} --identity KEY --web" in result.log
    options = ["--archive", directory, "--identity", tmp_path / "key.txt"]
    shown = project.run_cli("show", *options, cwd=tmp_path / "laptop")
    assert "KeyError: 'CANARY reply'" in shown.stdout, shown.output
    assert re.search(r"got: +CANARY reply", shown.stdout)
    viewed = project.run_cli("show", *options, "--web", cwd=tmp_path / "laptop")
    assert viewed.exit_code == 0, viewed.output


@pytest.mark.slow
def test_authorized_rerun_resumes_only_unscored_trials(runner, project, provider):
    project.write_suite(project.write_dataset(4))
    project.write("lanes/live.yaml", "retries: 0")
    overrides = {"inputs": {"shards": "2", "candidate": "model", "case": "case/*", "limit": "3"}}
    provider.reply = lambda call: RawResponse(503) if call.prompt == "case 2" else "ok"
    first_result = runner.run_workflow(LIVE, "workflow_dispatch", **overrides)
    assert first_result.jobs["evallanes live"] == "failure", first_result.log
    assert [trial["outcome"] for trial in runner.read_results("live")["trials"]] == ["pass", "infra", "pass"]
    provider.reply, provider.calls = "ok", []
    rerun_result = runner.run_workflow(LIVE, "workflow_dispatch", rerun_by="colleague", **overrides)
    assert (rerun_result.exit_code, [call.prompt for call in provider.calls]) == (0, ["case 2"]), rerun_result.log
    assert [trial["outcome"] for trial in runner.read_results("live")["trials"]] == ["pass"] * 3
    assert len(list(runner.state_directory.glob("caches/evallanes-history-1-2/content/**/*.json*"))) == 1


def test_shell_metacharacters_in_inputs_are_not_interpreted(runner, provider):
    text = '"; touch $HUB/ran; $(touch $HUB/ran) `touch $HUB/ran` --eval-max-cost=99'
    workflow_result = runner.run_workflow(
        LIVE, "workflow_dispatch", inputs={"candidate": text, "case": text, "limit": text}
    )
    assert workflow_result.jobs["evallanes live"] == "failure", workflow_result.log
    assert f"unknown candidate '{text}'" in workflow_result.log
    assert (provider.calls, (runner.state_directory / "ran").exists()) == ([], False)


def test_rerun_of_only_live_job_repeats_authorization(runner):
    """act always runs every job, so this test runs the steps individually."""

    def run_authorization_step(allowed_ids="[1001, 1002]", **identity):
        env = {"GITHUB_EVENT_NAME": "workflow_dispatch", "GITHUB_REF": "refs/heads/main", "DEFAULT_BRANCH": "main"}
        env |= runner.build_identity_env(**identity) | {"ALLOWED": allowed_ids, "TOKEN": TOKEN}
        return runner.run_step(f"workflows/{LIVE}.yml", "Require the default", "run", **env)

    def can_resume(authorized_in, attempt, matched_cache_key):
        env = {
            "AUTHORIZED_IN": authorized_in,
            "GITHUB_RUN_ATTEMPT": attempt,
            "MATCHED_KEY": matched_cache_key,
            "TODAY": "2030-01-01",
        }
        return runner.run_step(f"workflows/{LIVE}.yml", "Prevent duplicate spend", "run", **env) == 0

    assert (
        run_authorization_step(rerun_by="colleague"),
        run_authorization_step(rerun_by="owner"),
        run_authorization_step(rerun_by="outsider"),
    ) == (0, 0, 1)
    for allowed_ids in ("[]", "1001", '["1001"]', "[1001, 0]", "[1001, 1.5]", "[10011]", "[5] [1001]", '{"a": 1001}'):
        assert run_authorization_step(allowed_ids) == 1, allowed_ids
    assert can_resume("1", "2", "evallanes-store-1-1-1")
    assert can_resume("2", "2", "")
    assert not can_resume("1", "2", "")
    assert not can_resume("1", "3", "evallanes-store-1-1-1")


def test_cancelled_step_writes_report(runner, project, provider):
    project.write_suite(project.write_dataset(2))
    project.write("lanes/live.yaml", "concurrency: 1")
    provider.set_reply_sequence("ok", HANG)
    assert runner.run_step(SETUP, "Install evallanes", SOURCE=SOURCE) == 0
    env = runner.variables | {"SHARD": "1/1", "OPENAI_API_KEY": API_KEY, "CI": "true"}
    step = runner.start_step(f"workflows/{LIVE}.yml", "Run the live lane", "run", **env)
    try:
        wait_until(lambda: len(provider.calls) == 2)
    finally:
        step.send_signal(signal.SIGINT)  # Like GitHub, signal only the step's shell.
    assert step.wait(60) == 130
    assert project.run_cli("merge", project.report).exit_code != 0
    trials = json.loads((project.report / "results.json").read_text())["trials"]
    assert sorted(trial["outcome"] for trial in trials) == ["pass", "skip"]


def test_failed_chaos_workflow_blocks_release(runner, project):
    chaos = {"uses": "./.github/workflows/evallanes-chaos.yml"}
    release = {"needs": "chaos", "runs-on": "ubuntu-latest", "steps": [{"run": "true"}]}
    project.write(".github/workflows/release.yml", {"on": "push", "jobs": {"chaos": chaos, "release": release}})
    project.write("lanes/chaos.yaml", "faults: [server_error]")
    passing_result = runner.run_workflow("release", "push")
    assert passing_result.jobs.get("release") == "success", passing_result.log
    assert {trial["fault"] for trial in runner.read_results("chaos")["trials"]} >= {"server_error"}
    project.write_suite(FAILING_SCENARIO)
    failing_result = runner.run_workflow("release", "push", run=2)
    assert (failing_result.jobs["evallanes chaos"], "release" in failing_result.jobs) == ("failure", False), (
        failing_result.log
    )


def test_composite_action_gates_project_in_subdirectory(runner, project, github):
    project.write_suite(PASSING_SCENARIO | {"id": "one"}, FAILING_SCENARIO | {"id": "two"})
    (project.root / "service").mkdir()
    (project.root / "evals").rename(project.root / "service/evals")
    project.write("evallanes/action.yml", (REPOSITORY / "action.yml").read_text())
    checkout = (project.root / f".github/workflows/{GATE}.yml").read_text().partition("actions/checkout@")[2][:40]
    steps = [
        {"uses": f"actions/checkout@{checkout}"},
        {"uses": "./evallanes", "with": {"working-directory": "service"}},
    ]
    jobs = {"evals": {"runs-on": "ubuntu-latest", "steps": steps}}
    project.write(".github/workflows/own.yml", {"on": "pull_request", "jobs": jobs})
    workflow_result = runner.run_workflow("own", "pull_request")
    assert workflow_result.jobs == {"evals": "failure"}, workflow_result.log
    assert "::error file=service/evals/suite.yaml" in workflow_result.errors
    assert "1 of 2 trials passed" in github.comments[0]["body"]
    assert len(runner.read_results("deterministic")["trials"]) == 2


@pytest.mark.parametrize(("project_python", "is_shared"), [("", True), ("python3.13", False)])
def test_evallanes_uses_separate_environment_if_project_python_differs(runner, project, project_python, is_shared):
    project.write(".python-version", "3.13")
    outputs = runner.state_directory / "outputs"
    assert (
        runner.run_step(SETUP, "Find the file with", GITHUB_OUTPUT=str(outputs), GITHUB_WORKSPACE=str(project.root))
        == 0
    )
    assert outputs.read_text() == f"file={project.root}/.python-version\n"
    assert runner.run_step(SETUP, "Install evallanes", SOURCE=SOURCE, PROJECT_PYTHON=project_python) == 0
    environment = runner.state_directory / "temp/evallanes"
    assert (environment / "lib/python3.15").is_dir()
    assert environment.samefile(project.root / ".venv") == is_shared
    assert (project.root / ".venv/lib/python3.13").is_dir() != is_shared


def test_setup_action_installs_project_dependencies(runner, project):
    def run_install_step(name, **env):
        (runner.state_directory / "installs").write_text("")
        assert runner.run_step(SETUP, name, **env) == 0
        return "\n".join(runner.installs)

    project.write("pyproject.toml", "[tool.ruff]")
    assert run_install_step("Install the project") == ""
    project.write("pyproject.toml", "[project]")
    project.write("requirements.txt", "")
    assert run_install_step("Install the project").endswith("--requirement requirements.txt --editable .")
    project.write("poetry.lock", "")
    assert "poetry install" in run_install_step("Install the project")
    project.write("uv.lock", "")
    assert "uv sync --locked" in run_install_step("Install the project")
    assert run_install_step("Install the agent programs", PACKAGES="a@1 @b/c@2").endswith(" a@1 @b/c@2")
    # With only stubs on PATH, these steps cannot modify the host.
    runner_env = {"PATH": str(runner.state_directory / "bin"), "RUNNER_OS": "Linux"}
    assert run_install_step("Set up bubblewrap", RUNNER_ENVIRONMENT="self-hosted", **runner_env) == ""
    assert "apparmor_restrict" in run_install_step(
        "Set up bubblewrap", RUNNER_ENVIRONMENT="github-hosted", **runner_env
    )
    assert runner.run_step(SETUP, "Install evallanes", SOURCE="") == 1
