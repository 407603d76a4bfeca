import subprocess

from sandbox.scenarios.helpers import NOP, ORACLE, SHELL, get_outcomes_by_scenario, make_shell_scenario
from support.project import BIN

EQUALS_OK = {"equals": "ok"}


def commit_and_tag(directory, message):
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", message], ["tag", message]):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *arguments], cwd=directory, check=True
        )


def test_workspace_is_copied_from_directory_or_repository_without_eval_files(project):
    project.write("evals/start/settings.yaml", "not: a suite")
    project.write("evals/by-row/1/settings.yaml", "row: one")
    project.write("code", "old")
    project.write("evals/answers.txt", "secret")
    commit_and_tag(project.root, "first")
    project.write("code", "new")
    commit_and_tag(project.root, "second")
    git_assertions = "grep -q old code && test $(git rev-list --all | wc -l) = 1 && ! git grep -q secret HEAD"
    project.write_suite(
        make_shell_scenario(
            "directory", "grep -q suite settings.yaml && cat b", EQUALS_OK, folder="start", files={"b": "ok"}
        ),
        make_shell_scenario("row", "grep -q one settings.yaml && echo ok", EQUALS_OK, folder="by-row/{{ n }}")
        | {"dataset": project.write_dataset(1)["dataset"]},
        make_shell_scenario("project", 'test "$(ls -A)" = code && echo ok', EQUALS_OK, folder=".."),
        make_shell_scenario(
            "repository", f"{git_assertions} && echo ok", EQUALS_OK, repository={"url": "..", "ref": "first"}
        ),
        candidates=[SHELL],
    )
    assert get_outcomes_by_scenario(project.run()) == dict.fromkeys(
        ("directory", "row", "project", "repository"), "pass"
    )


def test_setup_runs_once_across_trials_and_runs(project):
    scenario = make_shell_scenario(
        "case", "cat output", {"regex": "."}, setup="cat /proc/sys/kernel/random/uuid > output", repeats=3
    )
    project.write_suite(scenario, candidates=[SHELL], publish=["answers"])
    answers = [trial["published_answer"] for _ in range(2) for trial in project.run().trials]
    assert len(answers) == 6 and len(set(answers)) == 1


def test_script_in_suite_directory_runs_without_access_to_sibling_files(project):
    project.write("other/agent.sh", f"cd {project.root} && find . -type f")
    project.write("other/rows.csv", "n\n1\n")
    scenario = make_shell_scenario("case", "{{ n }}", {"equals": "./other/agent.sh"}, dataset="rows.csv")
    candidate = SHELL | {"command": ["sh", "other/agent.sh"]}
    project.write("other/suite.yaml", {"candidates": [candidate], "scenarios": [scenario]})
    assert project.run("other/suite.yaml").outcomes == ["pass"]


def test_network_is_enabled_only_in_live_lane(project, provider):
    port = provider.url.rpartition(":")[2]
    connect_check = {"command": ["bash", "-c", f"exec 3<>/dev/tcp/127.0.0.1/{port}"]}
    proxy_check = {"command": 'test -n "$HTTPS_PROXY"'}
    project.write_suite(
        make_shell_scenario("all", "Hi.", connect_check, network="all"),
        make_shell_scenario("listed", "Hi.", proxy_check, network=[f"localhost:{port}"]),
        make_shell_scenario("default", "Hi.", connect_check),
        candidates=[NOP],
    )
    assert project.run().outcomes == ["fail", "fail", "fail"]
    assert project.run_live().outcomes == ["pass", "pass", "fail"]


def test_unavailable_sandbox_does_not_fall_back_to_host(project):
    marker, no_sandbox_env = project.root / "ran", {"PATH": str(BIN), "DOCKER_HOST": f"unix://{project.root}/no-engine"}
    scenario = make_shell_scenario("case", "Hi.", {"command": f": > {marker}"})
    project.write_suite(scenario, candidates=[NOP])
    result = project.run(env=no_sandbox_env)
    assert result.exit_code == 2 and "apt install bubblewrap" in result.output and "sandbox: none" in result.output
    assert not marker.exists()
    project.write_suite(scenario, candidates=[NOP | {"sandbox": "none"}])
    assert project.run(env=no_sandbox_env).exit_code == 0 and marker.exists()
    project.write_suite({"solution": "ok"}, candidates=[ORACLE])
    assert project.run(env=no_sandbox_env).exit_code == 0


def test_all_workspace_config_errors_are_reported_before_run(project):
    invalid_settings = {
        "not a file inside the workspace": {"files": {"../a": ""}},
        "both a file and a directory": {"files": {"a": "", "a/b": ""}},
        "reads 'city'": {"files": {"a": "{{ city }}"}},
        "reads 'town'": {"solution": "{{ town }}"},
        "directory that does not exist": {"folder": "absent"},
        "must not be the suite directory": {"folder": "."},
        "not a git repository root": {"repository": ".."},
        "all or a list of hosts": {"network": True},
        "only for a Harbor task": {"task_env": ["A"]},
        "needs a Harbor task": {"expect": [{"reward": 1}]},
        "would run as code": {"expect": [{"command": "test {{ trial.answer }} = 1"}]},
        "unknown key 'timout'": {"expect": [{"command": {"run": ["a", "{{ trial.answer }}"], "timout": 1}}]},
        "is empty": {"expect": [{"command": " "}]},
    }
    project.write_suite(*(settings | {"id": index} for index, settings in enumerate(invalid_settings.values())))
    result = project.run()
    assert result.exit_code == 2 and [message for message in invalid_settings if message not in result.output] == [], (
        result.output
    )
