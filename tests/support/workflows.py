"""Runs a project's workflows locally with act, without downloading or installing anything."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml
from support.cli_forks import format_shell_command
from support.github import HEAD, TOKEN
from support.project import API_KEY, BIN, REPOSITORY, skip_if_missing

_INPUTS = {
    "checkout": ["persist-credentials", "fetch-depth"],
    "setup-python": ["python-version", "python-version-file"],
    "setup-node": ["node-version", "package-manager-cache"],
    "cache/save": ["path", "key"],
    "cache/restore": ["path", "key", "restore-keys"],
    "upload-artifact": ["name", "path", "include-hidden-files", "if-no-files-found", "overwrite", "retention-days"],
    "download-artifact": ["pattern", "path"],
}
_IGNORED_LOG_PREFIXES = ("LocalRepositoryCache", "⭐", "  ✅", "  ⚙  ::set-output")
_LOG_INVOCATION = 'echo "${0##*/} $*" >>"$HUB/installs"'
# `python -m venv` copies the stub executables; any other invocation is only logged.
_PYTHON = f"""
if [ "$2" != venv ]; then {_LOG_INVOCATION}; exit; fi
mkdir -p "$3/bin" "$3/lib/python$(echo "${{0##*python}}" | sed s/^$/3.15/)" && cp "$HUB"/venv/* "$3/bin"
"""


def find_workflow_tool(name):
    path = REPOSITORY / ".tools/workflows/bin" / name
    return path if path.exists() else skip_if_missing("act and actionlint")


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=directory, check=True, capture_output=True, text=True
    ).stdout.strip()


@dataclass
class WorkflowResult:
    exit_code: int
    log: str
    """The output of the steps, followed by act's log."""
    jobs: dict[str, str]
    """The result of each job that started, by name."""

    @property
    def errors(self):
        return "\n".join(re.findall(r"^::error.*", self.log, re.MULTILINE))


class WorkflowRunner:
    def __init__(self, project, github):
        self.project, self.github = project, github
        self.state_directory = project.root.parent / "hub"
        for name in ("sudo", "npm", "bwrap"):
            self._write_executable(f"bin/{name}", _LOG_INVOCATION)
        for name in ("python", "uv", "poetry"):
            self._write_executable(f"venv/{name}", _LOG_INVOCATION)
        self._write_executable("bin/python", _PYTHON)
        self._write_executable("bin/python3.13", _PYTHON)
        (self.state_directory / "temp").mkdir()
        # On a busy machine, act's log can lack a step's last lines.
        self._write_executable("bin/bash", 'set -o pipefail; /bin/bash "$@" 2>&1 | tee -a "$HUB/printed"')
        self._write_executable("venv/evallanes", f'exec {format_shell_command(BIN / "evallanes")} "$@"')
        self._write_executable("venv/pytest", f'exec {format_shell_command(BIN / "pytest")} -p evallanes "$@"')
        (self.state_directory / "installs").touch()
        # No API key is set here: the live workflow must pass its secret explicitly.
        self.env = {
            name: project.env[name] for name in ("HOME", "LANG", "PYTEST_DISABLE_PLUGIN_AUTOLOAD", "DOCKER_HOST")
        }
        self.env |= {
            "PATH": f"{self.state_directory}/bin:/usr/bin:/bin",
            "HUB": str(self.state_directory),
            "REPOSITORY": str(project.root),
        }
        self.variables = {name: value for name, value in project.env.items() if name.endswith("_BASE_URL")}
        self.variables |= {"EVALLANES_ACTOR_IDS": "[1001, 1002]"}

    @property
    def installs(self):
        return (self.state_directory / "installs").read_text().splitlines()

    def read_results(self, lane, run=1):
        return json.loads((self.state_directory / f"artifacts/{run}/evallanes-{lane}-report/results.json").read_text())

    def build_identity_env(self, actor="owner", rerun_by=None, attempt=None, run=1):
        return {
            "GITHUB_ACTOR": actor,
            "GITHUB_ACTOR_ID": str(self.github.users[actor]),
            "GITHUB_TRIGGERING_ACTOR": rerun_by or actor,
            "GITHUB_RUN_ATTEMPT": str(attempt or (2 if rerun_by else 1)),
            "GITHUB_RUN_ID": str(run),
            "GITHUB_REPOSITORY": "shop/agent",
            "GITHUB_API_URL": self.github.url,
            "RUNNER_ENVIRONMENT": "self-hosted",
        }

    def run_workflow(
        self, workflow, event, *options, ref="refs/heads/main", inputs=None, variables=None, fork=False, **identity
    ):
        payload = {"ref": ref, "repository": {"default_branch": "main"}, "inputs": inputs or {}}
        if event == "pull_request":
            ref = "refs/pull/7/merge"
            head = {"sha": HEAD, "repo": {"full_name": "outsider/agent" if fork else "shop/agent"}}
            payload |= {"number": 7, "pull_request": {"number": 7, "head": head, "base": {"sha": "b" * 40}}}
        (self.state_directory / "event.json").write_text(json.dumps(payload))
        (self.state_directory / "printed").write_text("")
        env = self.build_identity_env(**identity) | {"GITHUB_REF": ref, "SHA_REF": "b" * 40}
        command = [
            *(find_workflow_tool("act"), event, "--json", f"--workflows=.github/workflows/{workflow}.yml", *options),
            *("--platform=ubuntu-latest=-self-hosted", "--no-skip-checkout", "--no-cache-server"),
            *("--container-daemon-socket=-", "--action-offline-mode", f"--eventpath={self.state_directory}/event.json"),
            *(f"--actor={env['GITHUB_ACTOR']}", f"--secret=GITHUB_TOKEN={TOKEN}", f"--secret=OPENAI_API_KEY={API_KEY}"),
            *(f"--env={name}={value}" for name, value in env.items()),
            *(f"--var={name}={value}" for name, value in (self.variables | (variables or {})).items()),
            *self._write_action_stubs(),
        ]
        process = subprocess.run(
            command,
            cwd=self.project.root,
            env=self.env | {"ACT_DISABLE_VERSION_CHECK": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        entries = [json.loads(line) if line.startswith("{") else {"msg": line} for line in process.stdout.splitlines()]
        jobs = {
            re.sub(r".*/|(-\d+)? *$", "", entry["job"]): entry["jobResult"] for entry in entries if "jobResult" in entry
        }
        log = "\n".join(
            entry["msg"].rstrip() for entry in entries if not entry["msg"].startswith(_IGNORED_LOG_PREFIXES)
        )
        log = (self.state_directory / "printed").read_text() + log
        return WorkflowResult(
            process.returncode, log, {name: result for name, result in jobs.items() if result != "skipped"}
        )

    def run_step(self, *step_selector, **env):
        process = self.start_step(*step_selector, **env)
        process.communicate(timeout=180)
        return process.returncode

    def start_step(self, file, name, job=None, **env):
        """Start the script of step `name` directly, for conditions that act cannot simulate."""
        document = yaml.safe_load((self.project.root / ".github" / file).read_text())
        steps = (document["jobs"][job] if job else document["runs"])["steps"]
        (script,) = [step["run"] for step in steps if step.get("name", "").startswith(name)]
        env = self.env | {"GITHUB_OUTPUT": os.devnull, "RUNNER_TEMP": str(self.state_directory / "temp")} | env
        command = ["/bin/bash", "-eo", "pipefail", "-c", script]
        return subprocess.Popen(command, cwd=self.project.root, env=env)

    def _write_action_stubs(self):
        """Write a stub for every remote action. An unknown action raises KeyError, so nothing is downloaded."""
        texts = "".join(path.read_text() for path in self.project.root.rglob("*.yml"))
        for action, commit in set(re.findall(r"uses: (?:actions/)?(\S+)@(\w+)", texts)):
            names = _INPUTS[action]
            env = {f"IN_{name.replace('-', '_')}": f"${{{{ inputs.{name} }}}}" for name in names}
            run = f"{sys.executable} -IS {Path(__file__).with_name('action_stub.py')} {action}"
            definition = {
                "name": action,
                "description": "A stub",
                "inputs": {name: {"description": name, "default": ""} for name in names},
                "outputs": {
                    "cache-matched-key": {"description": "", "value": "${{ steps.it.outputs.cache-matched-key }}"}
                },
                "runs": {
                    "using": "composite",
                    "steps": [{"id": "it", "shell": "bash", "env": env | {"INPUTS": json.dumps(names)}, "run": run}],
                },
            }
            (self.state_directory / "actions" / action).mkdir(parents=True, exist_ok=True)
            (self.state_directory / "actions" / action / "action.yml").write_text(yaml.safe_dump(definition))
            repository = action.partition("/")[0]
            yield f"--local-repository=actions/{repository}@{commit}={self.state_directory}/actions/{repository}"

    def _write_executable(self, name, script):
        (self.state_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.state_directory / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.state_directory / name).chmod(0o755)
