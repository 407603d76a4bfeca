"""A user's project in a temporary directory, driven through the real command line and the real pytest."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import yaml
from support.cli_forks import start_fork
from support.dependencies import skip_if_missing

REPOSITORY = Path(__file__).parents[2]
API_KEY = "dummy-key-for-tests"
BIN = Path(sys.executable).parent
COMMAND_TIMEOUT_SECONDS = 180
LAZY_SDK_IMPORTS = Path(__file__).with_name("lazy_sdks.py").read_text()
"""A prefix for the source of an agent that imports a large SDK."""


def get_reference_data_path(name):
    """Return the path of external dataset `name`. If it is missing: skip, or fail if EVALLANES_TEST_MATERIAL is set."""
    configured_root = os.environ.get("EVALLANES_TEST_MATERIAL")
    path = Path(configured_root or REPOSITORY.parent / "shared", name).resolve()
    if not path.exists():
        skip_if_missing("public datasets", is_required=bool(configured_root))
    return path


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.01)


def _build_command(program, arguments, environment):
    plugin = ["-p", "evallanes"] if program == "pytest" and "PYTEST_DISABLE_PLUGIN_AUTOLOAD" in environment else []
    return [str(argument) for argument in (BIN / program, *plugin, *arguments)]


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str
    project: Project

    def __post_init__(self):
        path = self.project.report / "results.json"
        self._results_json = path.read_text() if path.exists() else None

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def results(self):
        """The contents of results.json at the time the command exited."""
        assert self._results_json, self.output
        return json.loads(self._results_json)

    @property
    def summary(self):
        return self.results["run"]

    @property
    def trials(self):
        assert self.exit_code != 2, self.output
        return self.results["trials"]

    @property
    def trial(self):
        (trial,) = self.trials
        return trial

    @property
    def outcomes(self):
        return [trial["outcome"] for trial in self.trials]

    @property
    def causes(self):
        return [trial["cause"] for trial in self.trials]


class Project:
    """A temporary project that inherits no environment variables and points every provider URL at the mock."""

    def __init__(self, directory, provider):
        self.root = directory / "project"
        self.report = self.root / ".evallanes" / "report"
        self.root.mkdir()
        (directory / "home").mkdir()
        self.env = {
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(directory / "home"),
            "LANG": "C.UTF-8",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": provider.url,
            "ANTHROPIC_API_KEY": API_KEY,
            "OPENROUTER_BASE_URL": f"{provider.url}/api/v1",
            "GEMINI_BASE_URL": provider.url,
            "OLLAMA_BASE_URL": provider.url,
            "DOCKER_HOST": os.environ.get("DOCKER_HOST", "")
            if "evallanes-engine" in os.environ.get("DOCKER_HOST", "")
            else f"unix://{directory}/no-engine",
        }
        self._processes = []

    def write(self, name, content):
        """Write `content` to the file `name`: `str` is dedented, `bytes` is written unchanged, other values as YAML."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(
                textwrap.dedent(content).lstrip("\n")
                if isinstance(content, str)
                else yaml.safe_dump(content, sort_keys=False)
            )
        return path

    def write_suite(self, *scenarios, candidates=({},), name="suite", **overrides):
        """Write evals/NAME.yaml, with defaults for omitted scenario and candidate keys. None removes a key."""
        scenario = {"id": "case", "prompt": "Hello.", "expect": [{"contains": "ok"}]}
        candidate = {"id": "model", "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}

        def apply_defaults(defaults, entries):
            return [{key: value for key, value in (defaults | entry).items() if value is not None} for entry in entries]

        document = {
            "candidates": apply_defaults(candidate, candidates),
            "scenarios": apply_defaults(scenario, scenarios or [{}]),
            **overrides,
        }
        return self.write(f"evals/{name}.yaml", document)

    def write_dataset(self, count):
        """Write a dataset, and return the keys of a scenario that sends 'case N' for each row."""
        self.write("evals/rows.csv", "n\n" + "".join(f"{n}\n" for n in range(1, count + 1)))
        return {"dataset": "rows.csv", "prompt": "case {{ n }}"}

    def _build_environment(self, overrides):
        return {name: value for name, value in (self.env | (overrides or {})).items() if value is not None}

    def start(self, *arguments, program="evallanes", env=None, cwd="."):
        environment = self._build_environment(env)
        command = _build_command(program, arguments, environment)
        process = start_fork(command, self.root / cwd, environment) or subprocess.Popen(
            command,
            cwd=self.root / cwd,
            env=environment,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._processes.append(process)
        return process

    def wait_for_exit(self, process, timeout=COMMAND_TIMEOUT_SECONDS):
        stdout, stderr = process.communicate(timeout=timeout)
        return self._build_result(process.returncode, stdout, stderr)

    def _build_result(self, exit_code, stdout, stderr):
        assert "INTERNALERROR" not in stdout + stderr, stdout + stderr
        assert "\nTraceback (most recent call last)" not in f"\n{stderr}", stderr
        return CommandResult(exit_code, stdout, stderr, self)

    def run_cli(self, *arguments, program="evallanes", env=None, cwd="."):
        return self.wait_for_exit(self.start(*arguments, program=program, env=env, cwd=cwd))

    def run_pytest(self, *arguments, **overrides):
        return self.run_cli(*arguments, program="pytest", **overrides)

    def run(self, *arguments, **overrides):
        return self.run_cli("run", *arguments, **overrides)

    def run_live(self, *arguments, **overrides):
        return self.run("--lane", "live", *arguments, **overrides)

    def read_report_text(self):
        """Return the concatenated text of all report files."""
        return "\n".join(path.read_text() for path in self.report.rglob("*") if path.is_file())

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()
