import json

import pytest
import yaml
from support.project import API_KEY
from support.workflows import WorkflowRunner, run_git

WORKFLOW, CHECK_NAME = "evallanes-experiment", "evallanes experiment"
ENABLED_VARIABLES = {"EVALLANES_EXPERIMENT": "model"}
APPROVED = {"state": "approved", "environments": [{"name": WORKFLOW}]}


@pytest.fixture
def runner(project, github):
    """Return a runner at the merge commit of a pull request that changes the system prompt."""
    run_git(project.root, "init", "--initial-branch=main")
    assert project.run_cli("init", "--source", f"git+https://git.example/evallanes@{'c' * 40}").exit_code == 0
    for name in ("support", "candidates"):
        (project.root / f"evals/{name}.yaml").unlink()
    for branch, system in (("main", "Be careful."), ("change", "Be quick.")):
        run_git(project.root, "checkout", "-B", branch)
        project.write_suite(project.write_dataset(40) | {"id": "<b>@all|"}, candidates=[{"system": system}])
        run_git(project.root, "add", ".")
        run_git(project.root, "commit", "-m", system)
    run_git(project.root, "checkout", "main")
    run_git(project.root, "merge", "--no-ff", "change", "-m", "Merge")
    return WorkflowRunner(project, github)


@pytest.mark.slow
def test_approved_pull_request_gets_verdict_in_separate_comment(runner, github, provider):
    provider.reply = lambda call: "secret answer" if "Be quick." in json.dumps(call.body) else "ok"
    github.approvals = [APPROVED]
    gate_comment = github.add_comment(github.account, "<!-- evallanes deterministic . -->")
    workflow_result = runner.run_workflow(WORKFLOW, "pull_request", variables=ENABLED_VARIABLES)
    assert workflow_result.jobs == {"base against head": "success", CHECK_NAME: "failure"}, workflow_result.log
    body = github.comments[1]["body"]
    assert "## Regression: model is worse than model" in body
    assert ("<b>" in body, "@all" in body, len(provider.calls) < 80) == (False, False, True)
    page = (runner.state_directory / f"artifacts/1/{WORKFLOW}-report/experiments/1/index.html").read_text()
    assert ("&lt;b&gt;@all|" in page, "<b>@all" in page, "Challenger minus baseline" in page) == (True, False, True)
    published_text = (
        workflow_result.log
        + body
        + "".join(path.read_text() for path in runner.state_directory.glob("artifacts/**/*") if path.is_file())
    )
    assert [text for text in (API_KEY, "secret answer", "Be quick.") if text in published_text] == []

    provider.reply = "ok"
    settings = {"EVALLANES_EXPERIMENT_OPTIONS": "--limit 5\n--margin=0.2", "EVALLANES_INCONCLUSIVE": "allow"}
    allowed_result = runner.run_workflow(WORKFLOW, "pull_request", variables=ENABLED_VARIABLES | settings, run=2)
    assert allowed_result.jobs[CHECK_NAME] == "success", allowed_result.log
    assert (len(github.comments), gate_comment["body"]) == (2, "<!-- evallanes deterministic . -->")
    assert "## Inconclusive: 5 tasks compared" in github.comments[1]["body"]

    def publish_record(record, job_result="success", inconclusive="block"):
        path = runner.state_directory / "temp/record/experiment.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(record)
        env = {"GITHUB_STEP_SUMMARY": str(runner.state_directory / "summary.md")}
        options = ("--experiment", path, "--job-result", job_result, "--inconclusive", inconclusive)
        return runner.project.run_cli("github", *options, env=env).exit_code

    inconclusive_record = (runner.state_directory / f"artifacts/2/{WORKFLOW}-record/experiment.json").read_text()
    passing_record = json.dumps(json.loads(inconclusive_record) | {"verdict": "pass", "reason": None})
    assert (publish_record(inconclusive_record), publish_record(passing_record)) == (3, 0)
    assert (publish_record(passing_record, "failure", "allow"), publish_record("", inconclusive="allow")) == (3, 3)


def test_experiment_requires_opt_in_approval_and_same_repository_branch(runner, project, github, provider):
    workflow = yaml.safe_load((project.root / f".github/workflows/{WORKFLOW}.yml").read_text())
    assert list(workflow[True]) == ["pull_request"]  # YAML reads `on` as true.
    (step,) = [step for job in workflow["jobs"].values() for step in job["steps"] if "secrets." in json.dumps(step)]
    assert '/bin/evallanes" experiment' in step["run"]
    assert runner.run_workflow(WORKFLOW, "pull_request").jobs == {}

    github.approvals = [APPROVED | {"state": "rejected"}, APPROVED | {"environments": [{"name": "staging"}]}]
    unapproved_result = runner.run_workflow(
        WORKFLOW, "pull_request", variables=ENABLED_VARIABLES | {"EVALLANES_INCONCLUSIVE": "allow"}
    )
    assert unapproved_result.jobs == {"base against head": "failure", CHECK_NAME: "failure"}, unapproved_result.log
    assert "required reviewers" in unapproved_result.errors

    github.approvals = [APPROVED]
    fork_result = runner.run_workflow(WORKFLOW, "pull_request", fork=True)  # GitHub gives a fork no variables.
    assert fork_result.jobs == {CHECK_NAME: "failure"}, fork_result.log
    assert ("did not run" in github.comments[0]["body"], provider.calls) == (True, [])
