import json
import re
import shutil
import time

import pytest
from support.github import BOT, HEAD, TOKEN


class Job:
    """Runs commands with the environment variables of a step in a pull request workflow."""

    def __init__(self, project, github):
        self.project = project
        self.summary_file = project.root.parent / "summary.md"
        event = project.root.parent / "event.json"
        event.write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": HEAD}}}))
        project.env |= {
            "CI": "true",
            "GITHUB_STEP_SUMMARY": str(self.summary_file),
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_WORKSPACE": str(project.root.parent),
            "GITHUB_RUN_ID": "41",
            "GITHUB_REPOSITORY": "shop/agent",
            "GITHUB_SERVER_URL": github.url,
            "GITHUB_API_URL": github.url,
            "GITHUB_TOKEN": TOKEN,
        }

    def run(self, **answers):
        self.project.write_suite(
            *({"id": name, "script": [{"say": text}], "expect": [{"contains": "ok"}]} for name, text in answers.items())
        )
        return self.project.run()

    def save_baseline(self):
        shutil.copy(self.project.report / "results.json", self.project.root / "baseline.json")

    def publish(self, *arguments, **overrides):
        self.summary_file.write_text("")
        result = self.project.run_cli("github", "--baseline", "baseline.json", *arguments, **overrides)
        self.summary = self.summary_file.read_text()
        self.commands = [line for line in result.output.splitlines() if line.lstrip().startswith("::") or "##[" in line]
        assert TOKEN not in result.output + self.summary
        return result


@pytest.fixture
def job(project, github):
    return Job(project, github)


def test_single_comment_is_updated_with_newly_failing_and_passing_trials(job, github):
    job.run(passing="ok", regressed="ok", fixed="no", failing="no", removed="ok")
    assert job.publish().exit_code == 0
    assert "no results from the default branch" in github.comments[0]["body"]
    job.save_baseline()

    job.run(passing="ok", failing="no", regressed="private answer", fixed="ok", added="no")
    result = job.publish()
    (comment,) = github.comments
    for text in (comment["body"], job.summary):
        assert "## The deterministic lane failed (2 of 5 trials passed)." in text
        assert "**2 newly failing**, **1 newly passing**, 1 still failing, 1 added, 1 no longer run." in text
        failing, passing = re.findall(r"### Newly \w+\n\n((?:- .*\n)+)", text)
        assert re.findall(r"::(\w+)\S* \((.*?)\)", failing) == [("regressed", "was PASS"), ("added", "new")]
        assert re.findall(r"::(\w+)\S* \((.*?)\)", passing) == [("fixed", "was FAIL")]
    assert f"{github.url}/shop/agent/actions/runs/41" in comment["body"]
    assert "private answer" not in comment["body"] + job.summary + result.output

    suite = (job.project.root / "evals/suite.yaml").read_text().splitlines()
    matches = [
        re.match(r"::error file=project/evals/suite.yaml,line=(\d+),.*::FAIL (\w+)", command)
        for command in job.commands
    ]
    assert [match[2] for match in matches] == ["regressed", "added", "failing"]
    assert all("contains" in suite[int(match[1]) - 1] for match in matches)


@pytest.mark.parametrize("account", [BOT, "a-machine-user"])
def test_only_comment_by_token_account_is_updated_across_pages(job, github, account):
    github.account = account
    job.run(case="ok")
    job.publish()
    body = github.comments.pop()["body"]
    for login in ["someone", None, "another[bot]"] * 70:
        github.add_comment(login, body)
    github.add_comment(account, f"Something else, quoting {body}")
    other_comments = json.dumps(github.comments)
    account_comment = github.add_comment(account, body)
    job.run(case="no")
    job.publish()
    assert json.dumps(github.comments[:-1]) == other_comments
    assert "lane failed" in account_comment["body"]


def test_api_errors_skip_comment_without_failing_job(job, github):
    job.run(case="ok")
    github.is_read_only = True
    assert "read-only" in job.publish().stdout
    github.is_read_only = False
    rate_limit_headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3600)}
    for response, text in [((403, {}, rate_limit_headers), "rate limit"), ((200, [], {}), "unexpected format")]:
        github.queued_responses = [response]
        result = job.publish()
        assert (result.exit_code, text in result.stdout, "lane passed" in job.summary) == (0, True, True)
    assert "HTTP 401" in job.publish(env={"GITHUB_TOKEN": "expired"}).stdout
    assert "no GITHUB_TOKEN" in job.publish(env={"GITHUB_TOKEN": None}).stdout
    github.head = "b" * 40
    assert "newer commit" in job.publish().stdout
    assert github.comments == []


def test_rate_limit_is_retried_and_lost_response_creates_no_duplicate_comment(job, github):
    job.run(case="ok")
    github.queued_responses, github.lost_response_count = [(403, {}, {"retry-after": "0"})], 1
    assert "up to date" in job.publish().stdout
    assert [method for method, _ in github.calls if method != "GET"] == ["POST", "PATCH"]
    assert len(github.comments) == 1


def test_passing_comment_is_replaced_after_missing_report_or_failed_job(job, github):
    def publish_without_report(*arguments, **overrides):
        github.comments[0]["body"] = passing_body
        result = job.publish(*arguments, **overrides)
        assert "lane passed" not in github.comments[0]["body"] + job.summary
        assert (result.exit_code, len(github.comments), job.commands[0][:7]) == (3, 1, "::error")
        return job.summary

    job.run(case="ok")
    job.publish("--job-result", "failure")
    assert "\n## The deterministic lane's job did not succeed" in github.comments[0]["body"]
    job.publish()
    passing_body = github.comments[0]["body"]
    assert "lane passed" in passing_body
    assert "belongs to another run" in publish_without_report(env={"GITHUB_RUN_ID": "42"})
    (job.project.report / "results.json").write_text('{"format": 1')
    assert "corrupted" in publish_without_report()
    shutil.rmtree(job.project.report)
    assert "wrote no report" in publish_without_report()


def test_each_lane_has_separate_comment_and_push_has_none(job, github):
    job.run(case="ok")
    job.publish(env={"GITHUB_EVENT_PATH": None})
    assert (github.calls, "default branch" in job.summary) == ([], False)
    job.publish()
    job.save_baseline()
    assert job.publish("--lane", "live").exit_code == 3
    job.project.write_suite({"expect": [{"contains": "absent"}]})
    job.project.run_live()
    job.publish("--lane", "live")
    assert [comment["body"].split()[2] for comment in github.comments] == ["deterministic", "live"]
    assert "no results from the default branch" in job.summary
    assert job.commands[0].startswith("::warning file=")


def test_alert_is_annotated_when_live_lane_does_not_fail(job):
    job.project.write_suite()
    results = job.project.run_live().results
    results["run"]["trend"] = {"alerts": [{"kind": "pass_rate", "level": "warning", "value": 0.5, "baseline": 0.9}]}
    (job.project.report / "results.json").write_text(json.dumps(results))
    job.publish()
    assert job.commands == ["::warning title=Alert::The pass rate fell to 50%25, from a baseline of 90%25."]


def test_names_are_escaped_in_annotations_and_comment(job, github):
    names = ["x\n::set-output name=a::b", "##[error]y\r::stop-commands::z", "@everyone </details><b> 100%0A | #1"]
    job.project.write("evals/rows.json", json.dumps([{"id": name} for name in names]))
    job.project.write_suite({"dataset": "rows.json", "script": [{"say": "ok"}]}, name="a,b: c")
    job.project.run()
    job.save_baseline()
    job.project.write_suite({"dataset": "rows.json", "script": [{"say": "no"}]}, name="a,b: c")
    assert job.project.run().exit_code == 1
    job.publish()
    (annotation,) = job.commands
    assert annotation.startswith("::error file=project/evals/a%2Cb%3A c.yaml,line=")
    assert "##[" not in annotation
    assert "100%250A" in annotation
    body = github.comments[0]["body"]
    assert "3 newly failing" in body
    assert (body.count("</details>"), "<b>" in body, "@everyone" in body) == (1, False, False)


@pytest.mark.slow
def test_100_000_trials_fit_github_limits_and_report_omissions(job, github):
    answers = {f"{'é' * 90}{number}": "no" for number in range(200)}
    results = job.run(**answers).results
    trials = [trial | {"row": "界" * 60 + str(row)} for row in range(500) for trial in results["trials"]]
    passed = {"outcome": "pass", "cause": None, "checks": []}
    for path, passing in ((job.project.root / "baseline.json", 0), (job.project.report / "results.json", 1)):
        alternating_trials = [trial | passed if index % 2 == passing else trial for index, trial in enumerate(trials)]
        path.write_text(
            json.dumps(results | {"trials": alternating_trials, "run": results["run"] | {"planned": len(trials)}})
        )
    assert job.publish().exit_code == 0
    body = github.comments[0]["body"]
    assert len(body.encode()) <= 65_536
    assert len(job.summary.encode()) <= 2**20
    assert "**50,000 newly failing**, **50,000 newly passing**" in body
    for noun in ("newly failing trials", "newly passing trials", "scenarios"):
        assert re.search(rf"Omitted: [\d,]+ more {noun}", body)
    assert body.count("</details>") == 1
    *errors, notice = job.commands
    assert (len(errors), notice) == (10, "::notice::Not annotated: 90 more lines. See the full report.")
    assert all(len(error.split("::", 2)[2]) <= 4096 and error.endswith("and 495 more.") for error in errors)


def test_command_fails_outside_github_actions(project):
    result = project.run_cli("github")
    assert (result.exit_code, "not a GitHub Actions job" in result.stderr) == (2, True)


def test_live_run_without_threshold_has_neutral_comment(job, github, provider):
    provider.reply = "no"
    job.project.write_suite(job.project.write_dataset(3))
    assert job.project.run_live().exit_code == 0
    assert job.publish("--lane", "live").exit_code == 0
    (comment,) = github.comments
    headline = comment["body"].splitlines()[1]
    assert headline == "## No threshold is set for the live lane: 0 of 3 trials passed."
    assert not re.search(r"lane (passed|failed)|\bPASSED\b", comment["body"])
