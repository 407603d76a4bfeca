import json
import re

import pytest
from pydantic import TypeAdapter

from evallanes.config.project import Project
from evallanes.reporting.output import writer
from evallanes.results.trial import TrialResult
from evallanes.store import results_json


@pytest.fixture
def results(project, provider, monkeypatch):
    """A live run with two passes and a failure, which counts as large."""
    project.write_suite(project.write_dataset(3))
    provider.reply = lambda call: "no" if call.prompt == "case 2" else "ok"
    project.run_live()
    for module in (results_json, writer):
        monkeypatch.setattr(module, "MAX_DETAILED_TRIALS", 2)
    return results_json.read_results(project.report / "results.json")


def test_compact_trials_omit_exactly_the_default_values(results):
    trials = json.loads(b"".join(results_json.iter_results_json(results)))["trials"]
    assert trials == TypeAdapter(list[TrialResult]).dump_python(results.trials, mode="json", exclude_defaults=True)


def test_interrupted_run_lists_only_failures_until_its_report_is_rebuilt(project, results):
    def list_outcomes():
        (page,) = (project.report / "scenarios").iterdir()
        return re.findall(r"<tr id=\w+[^>]*><td><a [^>]*>(\w+)", page.read_text())

    results.run.verdict = "interrupted"
    writer.write_report(results, Project(project.root))
    assert list_outcomes() == ["FAIL"]
    assert "The pages list only failed trials" in (project.report / "index.html").read_text()
    assert len((project.report / "trials.csv").read_text().splitlines()) == 4
    assert len(results_json.read_results(project.report / "results.json").trials) == 3
    assert project.run_cli("report").exit_code == 0
    assert list_outcomes() == ["FAIL", "PASS", "PASS"]
