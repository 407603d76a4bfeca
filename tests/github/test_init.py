import json
import re
import subprocess

import pytest
import yaml
from support.project import BIN, REPOSITORY
from support.workflows import find_workflow_tool, run_git

from evallanes.github.requirements import NPM_PACKAGES
from evallanes.github.scaffold import SETUP_ACTION, render_evallanes_files

COMMIT = "0123456789abcdef" * 2 + "01234567"
SOURCE = f"git+https://git.example/tools/evallanes@{COMMIT}"


def read_project_files(project):
    return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}


def read_install_source(project):
    steps = yaml.safe_load((project.root / SETUP_ACTION).read_text())["runs"]["steps"]
    return next(step["env"]["SOURCE"] for step in steps if step.get("name") == "Install evallanes")


def write_distribution_metadata(project, direct_url):
    """Shadow the installed distribution's metadata, with `direct_url` as its direct_url.json."""
    directory = project.root.parent / "site" / "evallanes-1.dist-info"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "METADATA").write_text("Name: evallanes\nVersion: 1\n")
    if direct_url:
        (directory / "direct_url.json").write_text(json.dumps(direct_url))
    project.env["PYTHONPATH"] = str(directory.parent)


def run_linters(project, directory, *actions):
    workflows = sorted((directory / ".github/workflows").glob("*.yml"))
    for command in (
        [find_workflow_tool("actionlint"), f"-shellcheck={find_workflow_tool('shellcheck')}", *workflows],
        [BIN / "zizmor", "--offline", "--strict-collection", ".github", *actions],
    ):
        process = subprocess.run(command, cwd=directory, env=project.env, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
    # actionlint does not check the scripts of a composite action.
    for path in (SETUP_ACTION, *actions):
        for step in yaml.safe_load((directory / path).read_text())["runs"]["steps"]:
            subprocess.run(
                [find_workflow_tool("shellcheck"), "--shell=bash", "-"],
                input=step.get("run", ""),
                text=True,
                check=True,
            )


def test_new_project_passes_offline_and_init_is_idempotent(project, provider):
    assert project.run_cli("init", "--source", SOURCE).exit_code == 0
    assert read_install_source(project) == SOURCE
    for lane in ("deterministic", "chaos"):
        result = project.run("--lane", lane)
        assert (result.exit_code, "pass" in result.outcomes) == (0, True), result.output
    assert provider.calls == []
    for path in project.root.glob(".github/**/*.yml"):
        path.write_text("custom")
    original_files = read_project_files(project)
    assert "Nothing was missing" in project.run_cli("init").stdout
    assert read_project_files(project) == original_files


def test_existing_project_gets_no_samples_and_workflow_passes_secrets(project):
    custom_candidate = {"api_key_env": "SHOP_KEY", "headers": {"x-team": "${SHOP_TEAM}"}}
    agents = [custom_candidate, {"id": "a", "agent": "claude-code"}, {"agent": "acp", "command": ["pi-acp"]}]
    project.write_suite({"expect": [{"judge": {"api_key_env": "JUDGE_KEY"}}]}, candidates=agents)
    project.write("lanes/live.yml", "max_cost_usd: 1")
    project.run_cli("init", "--source", SOURCE, "--branch", "trunk")
    assert sorted(path.name for path in project.root.glob("evals/*")) == [".salt", "suite.yaml"]
    assert not (project.root / "lanes/live.yaml").exists()
    assert 'branches: ["trunk"]' in (project.root / ".github/workflows/evallanes-gate.yml").read_text()
    jobs = yaml.safe_load((project.root / ".github/workflows/evallanes-live.yml").read_text())["jobs"]
    (step,) = [step for job in jobs.values() for step in job["steps"] if "secrets." in json.dumps(step)]
    assert {"OPENAI_API_KEY", "SHOP_KEY", "SHOP_TEAM", "JUDGE_KEY"} <= step["env"].keys()
    assert '/bin/pytest" evals' in step["run"]
    npm_packages = project.run_cli("github", "--packages=npm").stdout.split()
    assert npm_packages == [NPM_PACKAGES[program] for program in ("claude", "pi", "pi-acp")]
    assert project.run_cli("github", "--packages=pip").stdout.split() == []
    project.write_suite(candidates=[{"agent": "acp", "command": ["evallanes:reference"]}])
    assert "mcp" in project.run_cli("github", "--packages=pip").stdout


@pytest.mark.parametrize(
    ("direct_url", "source", "warning"),
    [
        ({"url": "https://git.example/tools/evallanes", "vcs_info": {"commit_id": COMMIT}}, SOURCE, None),
        (
            {"url": "https://hunter2@git.example/tools/evallanes", "vcs_info": {"commit_id": COMMIT}},
            SOURCE,
            "credentials were removed",
        ),
        ({"url": "ssh://git@git.example:22/tools/evallanes", "vcs_info": {"commit_id": COMMIT}}, SOURCE, "SSH key"),
        ({"url": "file:///src/e", "vcs_info": {"commit_id": COMMIT}}, f"git+file:///src/e@{COMMIT}", "cannot reach"),
        (
            {"url": "https://git.example/e.whl?token=hunter2", "archive_info": {"hashes": {"sha256": "ab"}}},
            "https://git.example/e.whl#sha256=ab",
            "credentials were removed",
        ),
        ({"url": "file:///downloads/e.whl", "archive_info": {}}, "", "no runner can reach"),
        (None, "", "does not record"),
    ],
)
def test_install_source_is_read_from_distribution_metadata(project, direct_url, source, warning):
    write_distribution_metadata(project, direct_url)
    result = project.run_cli("init")
    assert (result.exit_code, read_install_source(project)) == (0, source)
    assert warning in result.stdout if warning else "Warning" not in result.stdout
    assert "hunter2" not in result.output + str(read_project_files(project))


def test_local_clone_resolves_to_remote_and_commit(project, tmp_path):
    def run_init(*arguments):
        (project.root / SETUP_ACTION).unlink(missing_ok=True)
        return project.run_cli("init", *arguments).stdout

    clone = tmp_path / "clone"
    clone.mkdir()
    (clone / "pyproject.toml").write_text("")
    for command in ("init", "add .", "commit -m first", "remote add origin https://me:hunter2@git.example/e.git"):
        run_git(clone, *command.split())
    commit = run_git(clone, "rev-parse", "HEAD")
    write_distribution_metadata(project, {"url": clone.as_uri(), "dir_info": {"editable": True}})
    assert "Push it first" in run_init()
    run_git(clone, "update-ref", "refs/remotes/origin/main", commit)
    (clone / "pyproject.toml").write_text("# changed")
    stdout = run_init()
    assert ("Push it first" in stdout, "uncommitted" in stdout, "hunter2" in stdout) == (False, True, False)
    assert read_install_source(project) == f"git+https://git.example/e.git@{commit}"
    run_init("--source", "git@git.example:fork/e.git")
    assert read_install_source(project) == f"git+https://git.example/fork/e.git@{commit}"


def test_invalid_input_writes_no_files(project):
    result = project.run_cli("init", "--source", "https://hunter2@git.example/e@main", "--branch", "${{ x }}")
    assert result.exit_code == 2
    assert "2 problems" in result.stderr
    assert "hunter2" not in result.output
    assert read_project_files(project) == {}
    project.write("lanes", "a file")
    result = project.run_cli("init", "--source", SOURCE)
    assert (result.exit_code, "must be a directory" in result.stderr, len(read_project_files(project))) == (2, True, 1)


@pytest.mark.parametrize("directory", [".", "services/agent"])
def test_generated_workflows_pass_linters(project, directory):
    run_git(project.root, "init")
    (project.root / directory).mkdir(parents=True, exist_ok=True)
    assert project.run_cli("init", "--source", SOURCE, cwd=directory).exit_code == 0
    assert (project.root / directory / "evals/support.yaml").exists()
    run_linters(project, project.root)


def test_repository_workflows_and_action_pass_linters(project):
    run_linters(project, REPOSITORY, "action.yml")


def test_repository_workflows_match_generated_output():
    committed_files = {name: (REPOSITORY / name).read_text() for name in render_evallanes_files()}
    assert committed_files == render_evallanes_files(), "run `python -m evallanes.github.scaffold`"


def test_workflows_install_tested_agent_versions():
    tested_versions = re.findall(
        r"^ +([\w-]+)=(\S+@[\d.]+)$", (REPOSITORY / "scripts/install-agents").read_text(), re.MULTILINE
    )
    assert dict(tested_versions) == NPM_PACKAGES
