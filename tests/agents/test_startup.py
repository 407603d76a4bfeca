"""A paid run stops before any spend if one of its candidates cannot start."""

import socket

import pytest
from gateway.client_source import ASK

PAID_CANDIDATE = {"id": "paid"}


def build_python_candidate(name, **settings):
    return {"id": name, "agent": "python", "function": f"{name}.py:run", **settings}


def build_command_candidate(name, command):
    return {"id": name, "agent": "command", "command": command, "sandbox": "none"}


def test_every_startup_error_is_reported_before_any_spend_and_without_private_text(project, provider):
    sources = {
        "imports": "import os\nimport absent_package",
        "syntax": "def run(:",
        "unnamed": "def other(prompt): pass",
        "exits": "import sys\nsys.exit('PRIVATE')",
        "variable": "import os\nos.environ['DATABASE_URL']",
        "raises": "raise ValueError('PRIVATE')",
    }
    for name, source in sources.items():
        project.write(f"{name}.py", source)
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}/"
        candidates = [
            *map(build_python_candidate, sources),
            build_python_candidate("interpreter", python="none/bin/python"),
            build_command_candidate("program", ["no-such-program"]),
            build_command_candidate("script", ["python", "imports.py"]),
            build_command_candidate("echoes", "cat >&2; exit 1"),
            {"id": "coding", "agent": "codex", "program": "bin/absent", "sandbox": "none"},
            {"id": "endpoint", "agent": "http", "url": url, "model": None, "price": None},
        ]
        project.write_suite({"prompt": "PRIVATE"}, candidates=[PAID_CANDIDATE, *candidates])
        result = project.run_live(env={"CI": "1"})
    expected_errors = {
        "imports": "ModuleNotFoundError: No module named 'absent_package' at imports.py:2",
        "syntax": "SyntaxError at syntax.py:1",
        "unnamed": "AttributeError: has no attribute 'run'",
        "exits": "SystemExit at exits.py:2",
        "variable": "KeyError: 'DATABASE_URL' at variable.py:2",
        "raises": "ValueError at raises.py:1",
        "interpreter": "there is no interpreter at none/bin/python",
        "program": "no-such-program is not an executable file",
        "script": "ModuleNotFoundError: No module named 'absent_package' at imports.py:2",
        "echoes": "it fails before its first model call",
        "coding": "bin/absent is not an executable file",
        "endpoint": "the candidate's 'url' is unreachable (ConnectionRefusedError)",
    }
    for name, error in expected_errors.items():
        assert f"candidate '{name}' cannot start: {error}" in result.output
    assert (result.exit_code, provider.calls) == (2, [])
    assert "PRIVATE" not in result.output


@pytest.mark.parametrize("arguments", [["run", "--record"], ["evals", "--eval-lane", "live"]], ids=["record", "pytest"])
def test_full_error_is_printed_when_ci_is_unset(project, provider, arguments):
    project.write("broken.py", "raise RuntimeError('no vector index')")
    project.write_suite(candidates=[PAID_CANDIDATE, build_python_candidate("broken")])
    result = project.run_cli(*arguments, program="evallanes" if arguments[0] == "run" else "pytest")
    assert (result.exit_code, provider.calls) == (2, [])
    assert "RuntimeError at broken.py:1 (no vector index)" in result.output


def test_startup_check_duplicates_no_imports_or_model_calls(project, provider):
    project.write("client.py", ASK)
    project.write("worker.py", "from client import ask as run\nopen('imports', 'a').write('x')")
    project.write("main.py", "import client\nassert (text := input()) != 'case 1'\nprint(client.ask(text))")
    candidates = [build_python_candidate("worker", workers=1), build_command_candidate("main", ["python", "main.py"])]
    project.write_suite(project.write_dataset(2), candidates=candidates)
    result = project.run_live()
    assert (result.exit_code, result.causes, len(provider.calls)) == (0, [None, "agent_crashed", None, None], 3)
    assert (project.root / "imports").read_text() == "x"


def test_single_command_crashing_in_every_trial_is_inconclusive(project):
    project.write_suite(project.write_dataset(3), candidates=[build_command_candidate("broken", "exit 1")])
    result = project.run_live()
    assert result.exit_code == 3 and "broken crashed before its first model call in every trial" in result.output
