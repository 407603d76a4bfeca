import pytest
from sandbox.scenarios.helpers import NOP, ORACLE, SHELL, get_outcomes_by_scenario

REWARD = "/logs/verifier/reward"
GRADE = f"if grep -q hi greeting; then echo 1; else echo 0; fi > {REWARD}.txt; exit 7"


def write_task(
    project, name, solve="echo hi > greeting", test=GRADE, toml="", dockerfile_steps="", instruction="Greet."
):
    files = {
        "instruction.md": instruction,
        "task.toml": toml,
        "environment/Dockerfile": f"FROM evallanes-base\nWORKDIR /app\n{dockerfile_steps}",
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n",
        "tests/test.sh": f"#!/bin/bash\n{test}\n",
    }
    for path, text in files.items():
        project.write(f"evals/tasks/{name}/{path}", text)


def write_task_suite(project, *candidates, **overrides):
    project.write_suite(
        {"id": None, "prompt": None, "expect": None, "task": "tasks"} | overrides, candidates=candidates
    )


def test_unmodified_task_runs_with_each_agent_type(project, docker_engine):
    script = "test ! -e /tests && test ! -e /solution && echo '{{ hi }}' > greeting"
    write_task(project, "greet", instruction=f"<!-- a CANARY line -->\n# canary too\n\n{script}\n")
    project.write("evals/tasks/greet/notes.yaml", "not: a suite")
    write_task_suite(
        project, ORACLE, NOP, SHELL, {}, ORACLE | {"id": "bwrap", "sandbox": "bwrap"}, script=[{"say": "ok"}]
    )
    result = project.run()
    assert result.causes == [None, "check_failed", None, "not_applicable", "not_applicable"], result.output
    digest = result.summary["scenarios"][0]["task_digest"]
    project.write("evals/tasks/greet/notes.yaml", "changed")
    single_task_result = project.run("evals/tasks/greet")
    assert (
        single_task_result.exit_code,
        single_task_result.trial["scenario"],
        single_task_result.trial["candidate"],
    ) == (0, "greet", "oracle")
    assert single_task_result.summary["scenarios"][0]["task_digest"] not in (None, digest)


@pytest.mark.slow
def test_task_outcomes_reflect_rewards_users_variables_and_agent_failures(project, docker_engine):
    write_stale_reward = f"echo 1 > {REWARD}.txt; echo '{{\"reward\": 1}}' > {REWARD}.json"
    variables = '[environment.env]\nA = "${LISTED}"\nB = "${UNLISTED:-plain}"\n[verifier.env]\nC = "c"\n'
    entrypoint = 'ENTRYPOINT ["sh", "-c", "sleep 601 & echo $! > /service; exec \\"$@\\"", "sh"]'
    cases = {
        "grader_error-stale": {"solve": write_stale_reward, "test": "true"},
        "low_reward-rewritten": {
            "solve": f"while :; do {write_stale_reward}; done &",
            "test": f"echo 0 > {REWARD}.txt; sleep 0.3",
        },
        "low_reward-planted": {
            "solve": "mkdir /tests; echo hi > /tests/greeting",
            "test": f"cd /tests; {GRADE}",
        },
        "low_reward-json": {
            "solve": write_stale_reward,
            "test": f'echo 1 > {REWARD}.txt; echo \'{{"a": 1, "b": 0.5}}\' > {REWARD}.json',
        },
        "grader_error-nan": {"test": f"echo nan > {REWARD}.txt"},
        "grader_error-empty": {"test": f"echo '{{}}' > {REWARD}.json"},
        "command_too_slow-tests": {"test": "sleep 600", "toml": "[verifier]\ntimeout_sec = 0.5"},
        "pass-crash": {"solve": "echo hi > greeting; exit 1"},
        "pass-timeout": {"solve": "echo hi > greeting; sleep 600", "toml": "[agent]\ntimeout_sec = 12"},
        "pass-users": {
            "solve": "id -un > /tmp/who",
            "test": f'test "$(cat /tmp/who) $(id -un) $A $B $C" = "nobody root given plain c" && echo 1 > {REWARD}.txt',
            "toml": f'[agent]\nuser = "nobody"\n{variables}',
        },
        "pass-entrypoint": {
            "solve": "sleep 602 & echo $! > /stray",
            "test": f"test -e /proc/$(cat /service)/exe && ! test -e /proc/$(cat /stray)/exe && echo 1 > {REWARD}.txt",
            "dockerfile_steps": entrypoint,
        },
    }
    for name, overrides in cases.items():
        write_task(project, name, **overrides)
    write_task_suite(project, ORACLE, task="tasks/*-*", task_env=["LISTED"])
    assert "LISTED is not set" in project.run().output
    result = project.run("--concurrency", "4", env={"LISTED": "given", "UNLISTED": "secret"})
    assert get_outcomes_by_scenario(result) == {name: name.partition("-")[0] for name in cases}, result.output
    scores = {trial["scenario"]: check["score"] for trial in result.trials for check in trial["checks"]}
    assert (scores["low_reward-json"], scores["pass-users"]) == (0.75, 1)


def test_unsupported_task_features_are_rejected_by_name(project):
    toml_by_error = {
        "multi-step tasks (steps)": '[[steps]]\nname = "a"',
        "task.toml:2: GPUs (environment.gpus)": "[environment]\ngpus = 1",
        "verifier.environment_mode": '[verifier]\nenvironment_mode = "separate"',
        "the task requests the environment variable TOKEN": '[solution.env]\nA = "${TOKEN}"',
        "unknown key 'unknown_option'": "unknown_option = 1",
        "not valid TOML": "[",
        "Docker Compose": "",
    }
    for index, toml in enumerate(toml_by_error.values()):
        write_task(project, index, toml=toml)
    project.write("evals/tasks/6/environment/docker-compose.yaml", "services: {}")
    write_task_suite(project, ORACLE, image="other")
    result = project.run(env={"TOKEN": "secret"})
    assert result.exit_code == 2 and [text for text in toml_by_error if text not in result.output] == [], result.output
    assert "'image' cannot be used with 'task'" in result.output


def test_tests_are_merged_into_image_without_ignored_files(project, docker_engine):
    dockerfile_steps = "RUN mkdir /tests /solution && echo 42 > /tests/fixture && echo hi > /solution/text"
    solve = "test ! -e /solution/notes.md && cp /solution/text greeting; echo 0 > /tests/fixture; touch /tests/planted"
    expected_files = ". ./data ./data/keep.log ./fixture ./test.sh"
    test = (
        f'[ "$(cd /tests; echo $(find . | sort))" = "{expected_files}" ] && grep -q 42 /tests/fixture || exit; {GRADE}'
    )
    write_task(project, "merged", solve, test, '[environment]\nos = "Linux"', dockerfile_steps)
    files = {
        "solution/.harborignore": "*.md",
        "solution/notes.md": "",
        "tests/.harborignore": b"\xef\xbb\xbf*.log\r\ncache/\r\n",
        "tests/debug.log": "",
        "tests/cache/.harborignore": "!*",
        "tests/cache/entry": "",
        "tests/data/.harborignore": "!keep.log",
        "tests/data/keep.log": "",
        "tests/data/other.log": "",
    }
    for path, content in files.items():
        project.write(f"evals/tasks/merged/{path}", content)
    write_task_suite(project, ORACLE)
    result = project.run()
    assert result.outcomes == ["pass"], result.output

    project.write("evals/tasks/merged/tests/.harborignore", "*.sh")
    result = project.run()
    assert result.exit_code == 2
    assert "tests/.harborignore: this excludes test.sh" in result.output
