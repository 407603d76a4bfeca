"""A project's code runs on the project's Python version, down to the oldest supported one."""

import subprocess
import venv

import pytest
from support.project import REPOSITORY, skip_if_missing

AGENT = """
import json, os, sys, urllib.request
from evallanes import recorded

@recorded
def get_version():
    return "%d.%d" % sys.version_info[:2]

def run(prompt):
    body = json.dumps({"model": "gpt-test", "messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"] + " " + get_version()

def check_version(answer):
    return sys.version_info[:2] == (3, 9)
"""


@pytest.fixture
def oldest_python():
    path = REPOSITORY / ".tools/python3.9/bin/python3.9"
    return path if path.exists() else skip_if_missing("Python 3.9")


@pytest.fixture
def pinned_project(project):
    project.write("bot.py", AGENT)
    project.write(".python-version", b"# The oldest.\r\n3.9.7\r\n")
    checks = [{"equals": "ok 3.9"}, {"python": "bot:check_version"}]
    project.write_suite({"expect": checks}, candidates=[{"agent": "python", "function": "bot:run"}])
    return project


def test_agent_and_checks_run_on_pinned_version_from_path(pinned_project, oldest_python, tmp_path):
    (tmp_path / "python3.9").symlink_to(oldest_python)
    env = {"PATH": f"{tmp_path}:{pinned_project.env['PATH']}"}
    assert pinned_project.run("--record", env=env).outcomes == ["pass"]
    assert pinned_project.run(env=env).outcomes == ["pass"]


def test_agent_and_checks_run_in_virtual_environment_of_another_version(pinned_project, oldest_python):
    subprocess.run([oldest_python, "-m", "venv", "--without-pip", pinned_project.root / ".venv"], check=True)
    assert pinned_project.run_live().outcomes == ["pass"]


def test_virtual_environment_of_the_same_version_is_used_only_if_it_has_additional_packages(project):
    environment = project.root / ".venv"
    venv.create(environment, symlinks=True)
    project.write("bot.py", "import sys\ndef run(prompt): return sys.prefix")
    candidate = {"agent": "python", "function": "bot:run", "model": None, "price": None}
    project.write_suite({"expect": [{"equals": str(environment)}]}, candidates=[candidate])
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "pydantic-1.0.dist-info").mkdir()
    assert project.run_live().causes == ["check_failed"]
    (packages / "shop_client-1.0.dist-info").mkdir()
    assert project.run_live().outcomes == ["pass"]


def test_missing_pinned_version_is_reported_before_any_spend(pinned_project, provider):
    pinned_project.write(".python-version", "3.99")
    result = pinned_project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    assert ".python-version names Python 3.99" in result.output


def test_runtime_files_compile_and_python_tool_runs_on_oldest_version(project, oldest_python, tmp_path):
    package = REPOSITORY / "src/evallanes"
    paths = [package / name for name in ("__init__.py", "recorder.py", "sandbox/init/relay.py")]
    for directory in ("pyworker/runtime", "agents/import_guard"):
        modules = sorted((package / directory).rglob("*.py"))
        assert modules, f"{directory} contains no Python files"
        paths += modules
    # The cache prefix keeps Python 3.9 bytecode out of the source tree.
    command = [oldest_python, "-X", f"pycache_prefix={tmp_path / 'bytecode'}", "-m", "py_compile", *paths]
    compilation = subprocess.run(command, capture_output=True, text=True)
    assert compilation.returncode == 0, compilation.stderr

    project.write(".python-version", "3.9")
    project.write("evals/version.py", "import sys\ndef get_version(call): return 'Python %d.%d' % sys.version_info[:2]")
    project.write_suite(
        {
            "tools": [{"name": "get_version", "function": "version.py:get_version"}],
            "script": [{"call": "get_version"}, {"say": "ok"}],
            "expect": [{"events": [{"tool_result": "get_version", "text": "Python 3.9", "failed": False}]}],
        }
    )
    result = project.run(env={"PATH": f"{oldest_python.parent}:{project.env['PATH']}"})
    assert result.outcomes == ["pass"], result.output
