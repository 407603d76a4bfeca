import shutil
import subprocess
from collections import Counter

import pytest
from sandbox.scenarios.helpers import NOP, ORACLE, SHELL, get_outcomes_by_scenario, make_shell_scenario
from support.project import BIN, get_reference_data_path


@pytest.mark.slow
def test_humaneval_passes_with_canonical_solutions_and_fails_with_empty_bodies(project):
    program = "{{ prompt }}{{ trial.answer }}\n{{ test }}\ncheck({{ entry_point }})\n"
    scenario = {
        "dataset": str(get_reference_data_path("data/humaneval/HumanEval.jsonl.gz")),
        "prompt": "{{ prompt }}",
        "solution": "{{ canonical_solution }}",
        "script": [{"say": "    pass\n"}],
        "expect": [{"command": {"run": ["python3", "main.py"], "files": {"main.py": program}}}],
    }
    project.write_suite(scenario, candidates=[ORACLE, {"id": "empty"}])
    cause_counts = Counter((trial["candidate"], trial["cause"]) for trial in project.run().trials)
    assert cause_counts == {("oracle", None): 164, ("empty", "check_failed"): 164}


def test_workspace_checks_report_expected_failure_codes(project):
    def make_verify_check(script, **options):
        return {"command": {"run": ["./verify"], "files": {"verify": script}, **options}}

    overwrite_loop = "(while :; do echo 'exit 0' > verify; done) >/dev/null 2>&1 &"
    cases = {
        "pass": make_shell_scenario(
            "", "echo hi there > a", {"file_contains": {"a": ["hi", "there"]}}, {"command": "test -s a"}
        ),
        "no_file": make_shell_scenario("", "true", {"file_contains": {"a": "hi"}}),
        "no_file/link": make_shell_scenario(
            "", f"ln -s {project.root}/evals/suite.yaml a", {"file_contains": {"a": "id"}}
        ),
        "not_in_file": make_shell_scenario("", "echo no > a", {"file_contains": {"a": "hi"}}),
        "file_too_large": make_shell_scenario("", "head -c 17000000 /dev/zero > a", {"file_contains": {"a": "hi"}}),
        "exit_code": make_shell_scenario("", overwrite_loop, make_verify_check("#!/bin/sh\nsleep 0.2; exit 1")),
        "exit_code/not written": make_shell_scenario("", "true", {"command": ["./solution"]}),
        "exit_code/agent exits 127": make_shell_scenario("", "echo nonesuch > a", {"command": ["sh", "a"]}),
        "grader_error": make_shell_scenario("", "true", {"command": ["nonesuch", "a"]}),
        "grader_error/shell": make_shell_scenario("", "true", {"command": "cd . && nonesuch a"}),
        "grader_error/script": make_shell_scenario("", "true", make_verify_check("#!/usr/bin/nonesuch\n")),
        "grader_error/env": make_shell_scenario("", "true", make_verify_check("#!/usr/bin/env nonesuch\n")),
        "command_too_slow": make_shell_scenario("", "true", make_verify_check("#!/bin/sh\nsleep 600", timeout=0.3)),
        "command_too_large": make_shell_scenario("", "true", {"command": ["yes"]}, output_mb=0.1),
        "limit_exceeded/output": make_shell_scenario(
            "", "head -c 200000 /dev/zero", {"command": ["true"]}, output_mb=0.1
        ),
        "limit_exceeded/memory": make_shell_scenario(
            "", "python3 -c 'import time; a = b\"a\" * 10**8; time.sleep(30)'", {"command": ["true"]}, memory_mb=32
        ),
        "sandbox_broken": make_shell_scenario("", "true", {"command": ["true"]}, setup="exit 3"),
    }
    project.write_suite(*(case | {"id": name} for name, case in cases.items()), candidates=[SHELL])
    assert get_outcomes_by_scenario(project.run()) == {name: name.partition("/")[0] for name in cases}


def test_sandboxed_checks_grade_chat_oracle_and_nop_agents(project):
    exact_match_check = {"run": "printf ' 2 \\n' | cmp - got && grep -q 2 n", "files": {"got": "{{ trial.answer }}"}}
    dataset_keys = project.write_dataset(1) | {"files": {"n": "{{ n | int + 1 }}"}, "solution": " {{ n | int + 1 }} \n"}
    project.write_suite(
        dataset_keys | {"id": "answer", "script": [{"say": " 2 \n"}], "expect": [{"command": exact_match_check}]},
        make_shell_scenario("file", "Write a.", {"file_contains": {"a": "hi"}}, solution={"shell": "echo hi > a"}),
        make_shell_scenario("forbids", "Hello.", {"not_contains": "rude"}),
        make_shell_scenario("broken", "Hello.", {"command": ["true"]}, setup="false", solution="ok"),
        candidates=[{}, ORACLE, NOP],
    )
    result = project.run()
    assert {name: list(get_outcomes_by_scenario(result, name).values()) for name in ("model", "oracle", "nop")} == {
        "model": ["pass", "not_applicable", "pass", "sandbox_broken"],
        "oracle": ["pass", "pass", "not_applicable", "sandbox_broken"],
        "nop": ["exit_code", "no_file", "no_answer", "sandbox_broken"],
    }


def test_command_check_can_run_python_without_system_python(project):
    project.write_suite(
        {"solution": "ok", "expect": [{"command": ["python3", "-c", "import json"]}]}, candidates=[ORACLE]
    )
    system_pythons = {shutil.which("python3", path=directory) for directory in ("/usr/bin", "/usr/local/bin")} - {None}
    resolved_paths = {subprocess.check_output(["realpath", path], text=True).strip() for path in system_pythons}
    mask_arguments = [
        argument
        for path in resolved_paths - {str((BIN / "python").resolve())}
        for argument in ("--ro-bind", "/dev/null", path)
    ]
    command = ["bwrap", "--dev-bind", "/", "/", *mask_arguments, BIN / "evallanes", "run"]
    result = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
