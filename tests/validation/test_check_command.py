import json
import re
import shutil

import pytest
from support.project import API_KEY, skip_if_missing
from support.provider import RawResponse

CI_ENV = {"CI": "1"}


def run_check(project, *arguments, **overrides):
    result = project.run_cli("check", *arguments, "--json", **overrides)
    report = json.loads(result.stdout)
    assert (result.exit_code, result.stderr) == (0 if report["ok"] else 1, "")
    return report


def list_problems(report):
    return sorted((problem["check"], problem["message"]) for problem in report["problems"])


def test_all_problems_are_reported_together(project, provider):
    project.write(
        "evals/candidates.yaml",
        """
        - {id: unpriced, model: openai/new-model-x, api_key_env: UNSET_KEY, temprature: 0}
        - {id: coder, agent: codex, model: openai/gpt-5-mini}
        - {id: deployed, agent: http, url: "${ENDPOINT}"}
        """,
    )
    project.write("evals/broken.yaml", "scenarios: [CANARY: {")
    project.write_suite({"dataset": "gone.csv"}, {"id": "text", "prompt": "CANARY {{ 1 / 0 }}"})
    env = {"PATH": str(project.root / "nothing"), "DOCKER_HOST": f"unix://{project.root}/none"}
    report = run_check(project, "--case", "text", env=env)
    assert (report["version"], report["ok"], report["trial"], provider.calls) == (1, False, None, [])
    categories = [category for category, _ in list_problems(report)]
    assert categories == ["credentials"] * 2 + ["files"] + ["manifest"] * 3 + ["prices", "programs", "sandbox"], report
    assert ("credentials", "the environment variable UNSET_KEY is not set") in list_problems(report)
    assert sorted(report["digests"]) == ["coder", "deployed", "model"]
    assert not re.search(f"CANARY|{API_KEY}", json.dumps(report))
    result = project.run_cli("check", env=env | CI_ENV)
    assert (result.exit_code, result.stdout.count("FAIL  "), "CANARY" in result.output) == (1, 6, False)


def test_each_invalid_candidate_is_reported_with_line_number(project):
    entries = [
        "text",
        "{agent: [chat]}",
        "{id: a, agent: codx}",
        "{id: b, agent: command}",
        "{id: c, agent: command, command: [no-such-program]}",
        "{id: d, agent: python, function: 'missing:run'}",
        "{id: e, agent: http, url: nowhere}",
        "{id: f, agent: acp}",
        "{id: g, model: nameless, price: CANARY}",
        "{id: h, model: openai/gpt-5-mini, system: a, system_file: gone.txt}",
        "{id: i, model: openai/gpt-5-mini, api_key_env: sk-CANARY0123456789abcdef}",
        "{id: j, model: openai/gpt-5-mini, base_url: CANARY}",
    ]
    project.write("evals/candidates.yaml", "".join(f"- {entry}\n" for entry in entries))
    project.write_suite(candidates=[])
    report = run_check(project)
    assert {problem["line"] for problem in report["problems"]} == set(range(1, len(entries) + 1))
    assert "CANARY" not in json.dumps(report)


def test_lane_and_candidate_determine_requirements(project):
    project.write_suite(candidates=[{"id": "ready"}, {"id": "keyless", "api_key_env": "OTHER_KEY", "price": None}])
    assert [category for category, _ in list_problems(run_check(project))] == ["credentials", "prices"]
    assert list(run_check(project, "ready")["digests"]) == ["ready"]
    assert run_check(project, "--lane", "deterministic")["ok"]
    assert list_problems(run_check(project, "redy")) == [("manifest", "unknown candidate 'redy'")]
    assert not run_check(project, "ready", "--lane", "nightly")["ok"]
    assert not (project.root / ".evallanes").exists()


def test_suite_outside_evals_is_found_by_path_or_as_only_suite(project):
    project.write_suite().rename(project.root / "suite.yaml")
    (project.root / "evals").rmdir()
    project.write("compose.yaml", "services: {}")
    for arguments in [], ["suite.yaml"], ["model", "suite.yaml"]:
        assert project.run_cli("check", *arguments).exit_code == 0
    assert "OPENAI_API_KEY" in project.run_cli("check", env={"OPENAI_API_KEY": None}).stdout


def test_empty_directory_is_reported(project):
    assert list_problems(run_check(project)) == [("files", "no such file or directory")]


def test_digest_depends_on_candidate_settings_and_files(project):
    def compute_digest(system, **overrides):
        project.write("evals/system.txt", system)
        project.write_suite(candidates=[{"system_file": "system.txt", **overrides}])
        return run_check(project)["digests"]["model"]

    original_digest = compute_digest("Be brief.")
    assert (
        len({original_digest, compute_digest("Be kind."), compute_digest("Be brief.", params={"temperature": 0})}) == 3
    )
    assert compute_digest("Be brief.") == original_digest
    assert original_digest in project.run_cli("check").stdout


def test_case_option_runs_one_capped_live_trial_without_storing_it(project, provider):
    project.write_suite(
        {"repeats": 3, **project.write_dataset(3)}, candidates=[{"id": "a"}, {"id": "b"}], publish=["answers"]
    )
    original_paths = sorted(project.root.rglob("*"))
    trial = run_check(project, "b", "--case", "case/2")["trial"]
    assert (trial["candidate"], trial["outcome"], trial["cost_usd"]) == ("b", "pass", 15e-6)
    assert [call.prompt for call in provider.calls] == ["case 2"]

    provider.reply = "CANARY"
    report = run_check(project, "--case", "case")
    assert (report["ok"], report["trial"]["outcome"], "CANARY" in json.dumps(report)) == (False, "fail", False)
    assert "CANARY" in project.run_cli("check", "--case", "case").stdout
    assert "CANARY" not in project.run_cli("check", "--case", "case", env=CI_ENV).output

    provider.reply = RawResponse(401, {"error": {"message": f"bad key {API_KEY}"}})
    result = project.run_cli("check", "--case", "case")
    assert (result.exit_code, "bad key" in result.stdout, API_KEY in result.output) == (1, True, False)

    provider.calls.clear()
    report = run_check(project, "--case", "case", env={"EVALLANES_MAX_COST_USD": "0.000001"})
    assert (report["ok"], report["trial"]["cause"], provider.calls) == (False, "budget", [])
    assert sorted(project.root.rglob("*")) == original_paths


def test_solutions_are_verified_per_row_without_api_key(project, provider):
    if not shutil.which("bwrap"):
        skip_if_missing("bubblewrap")
    solved_scenario = {"solution": {"shell": "echo done > out"}, "expect": [{"file_contains": {"out": "done"}}]}
    project.write_suite(
        {"id": "valid", **solved_scenario, "network": "all"},
        {"id": "vacuous", **solved_scenario, "files": {"out": "done"}},
        {"id": "wrong", **project.write_dataset(3), "solution": "{{ n }}", "expect": [{"regex": "[13]"}]},
    )
    report = run_check(project, env={"OPENAI_API_KEY": None})
    verification_counts = [
        (scenario["id"], scenario["rows"], scenario["oracle_passed"], scenario["nop_failed"])
        for scenario in report["scenarios"]
    ]
    assert verification_counts == [("valid", 1, 1, 1), ("vacuous", 1, 1, 0), ("wrong", 3, 2, 3)]
    assert [(category, message.split(":")[0]) for category, message in list_problems(report)] == [
        ("credentials", "the environment variable OPENAI_API_KEY is not set"),
        ("solutions", "nop does not fail 'vacuous'"),
        ("solutions", "oracle does not pass 'wrong', rows 2"),
    ]
    result = project.run_cli("check")
    assert "suite::valid has network access in the live lane only." in result.stdout
    assert (result.exit_code, provider.calls) == (1, [])


def test_installed_agent_programs_report_versions(agents):
    kinds = ("codex", "claude-code", "opencode", "pi")
    agents.write_suite(
        candidates=[
            {
                "id": kind,
                "agent": kind,
                "model": "anthropic/claude-test" if kind == "claude-code" else "openai/gpt-test",
            }
            for kind in kinds
        ]
    )
    report = run_check(agents)
    assert report["ok"], report
    for candidate in report["candidates"]:
        assert re.fullmatch(r"\w+ \d+\.\d+\.\d+", candidate["program"]) and candidate["sandboxes"] == ["bwrap"]


@pytest.mark.parametrize("has_docker", [True, False])
def test_harbor_task_solution_is_verified_in_docker(project, has_docker):
    if has_docker and "evallanes-engine" not in project.env["DOCKER_HOST"]:
        skip_if_missing("Docker")
    for name, text in {
        "task.toml": '[environment]\ndocker_image = "evallanes-base"\n',
        "instruction.md": "Make /tmp/out.",
        "solution/solve.sh": "#!/bin/sh\ntouch /tmp/out\n",
        "tests/test.sh": "#!/bin/sh\nls /tmp/out | wc -l > /logs/verifier/reward.txt\n",
    }.items():
        project.write(f"evals/tasks/make/{name}", text)
    project.write_suite({"id": None, "prompt": None, "expect": None, "task": "tasks/make"})
    report = run_check(project, env={} if has_docker else {"DOCKER_HOST": f"unix://{project.root}/none"})
    (task,) = report["scenarios"]
    assert task["notes"] == ["requests network access but runs offline"]
    assert (task["oracle_passed"], task["nop_failed"]) == (has_docker, has_docker)
    assert [category for category, _ in list_problems(report)] == ([] if has_docker else ["sandbox"])
