import json
import re
import subprocess
import sys
import sysconfig

import jsonschema
import pytest
import yaml
from support.project import REPOSITORY

from evallanes.schemas import build_schemas


@pytest.fixture
def quick_start():
    return re.search(r"```yaml\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1]


def test_json_schemas_are_current():
    committed = {path.name: path.read_text() for path in (REPOSITORY / "spec").glob("*.schema.json")}
    assert committed == build_schemas(), "run `make schemas`"


def test_schemas_accept_repository_files_and_reject_typo(quick_start):
    schemas = build_schemas()

    def list_errors(kind, document):
        validator = jsonschema.Draft202012Validator(json.loads(schemas[f"{kind}.schema.json"]))
        return [error.message for error in validator.iter_errors(yaml.safe_load(document))]

    for path in [*REPOSITORY.glob("evals/*.yaml"), *REPOSITORY.glob("lanes/*.yaml")]:
        kind = "lane" if path.parent.name == "lanes" else "candidates" if path.stem == "candidates" else "suite"
        assert list_errors(kind, path.read_text()) == [], path
    assert list_errors("suite", quick_start) == []
    assert list_errors("suite", quick_start.replace("prompt:", "promt:"))


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_installed_copy_runs_readme_suite_outside_checkout(project, tmp_path, quick_start, source):
    def run_pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index"], check=True)

    target = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        run_pip("wheel", "--no-build-isolation", "--wheel-dir", tmp_path, REPOSITORY)
        (target,) = tmp_path.glob("*.whl")
    run_pip("install", "--no-compile", "--no-build-isolation", "--target", tmp_path / "site", target)
    tracked = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD:src"], cwd=REPOSITORY, text=True)
    files = [name for name in tracked.splitlines() if (REPOSITORY / "src" / name).exists()]
    assert files and [name for name in files if not (tmp_path / "site" / name).exists()] == []
    # With -S the checkout's editable install is out of reach; the libraries are borrowed from this environment.
    env = {"PYTHONPATH": f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}"}
    project.write("suite.yaml", quick_start)
    for command in (
        ["evallanes", "run", "suite.yaml"],
        ["pytest", "-p", "evallanes", "suite.yaml", "--eval-lane=deterministic"],
    ):
        result = project.run_cli("-S", "-m", *command, program="python", env=env)
        assert (result.exit_code, result.outcomes) == (0, ["pass"]), result.output
        assert "PASS" in (project.report / "index.html").read_text()
