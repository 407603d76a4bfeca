"""A suite's `include`."""

import pytest
from support.project import REPOSITORY

CANDIDATES = [{"id": "model", "model": "openai/gpt-test"}]
INCLUDED_FILE = """
    scenarios:
      - id: sums
        dataset: sums.csv
        prompt: "{{ question }}"
        script: [{say: "4"}]
        expect:
          - number: "{{ answer }}"
"""


def test_included_scenarios_come_first_and_keep_source_locations_and_relative_paths(project):
    project.write("evals/common/sums.yaml", INCLUDED_FILE)
    project.write("evals/common/sums.csv", "question,answer\n2+2,4\n2+3,5\n")
    project.write_suite({"script": [{"say": "ok"}]}, include="common/sums.yaml")
    for result in (project.run(), project.run_pytest("evals", "--eval-lane=deterministic")):
        actual = [(trial["suite"], trial["scenario"], trial["outcome"]) for trial in result.trials]
        assert actual == [("suite", "sums", "pass"), ("suite", "sums", "fail"), ("suite", "case", "pass")]
        assert "number at evals/common/sums.yaml:7" in result.output
    assert "evallanes run evals/suite.yaml" in project.read_report_text()


def test_all_include_errors_are_reported_together_with_locations(project):
    project.write(
        "evals/extra.yaml", "repeats: 2\nscenarios: [{id: final-response, prompt: Hi., expect: [contains: a]}]"
    )
    project.write("evals/empty.yaml", "description: Nothing.")
    project.write("evals/neither.yaml", {"candidates": CANDIDATES})
    project.write(
        "evals/suite.yaml",
        """
        candidates: [{id: model, model: openai/gpt-test}]
        include:
          - evallanes:workflow
          - missing.yaml
          - evallanes:workflows/final-response
          - evallanes:workflows
          - suite.yaml
          - empty.yaml
          - extra.yaml
        """,
    )
    result = project.run()
    assert result.exit_code == 2
    for expected in (
        "evals/neither.yaml:1: 'scenarios' is missing",
        "evals/suite.yaml:3: 'evallanes:workflow' is not bundled with evallanes",
        "Did you mean 'evallanes:workflows'?",
        "evals/suite.yaml:4: 'include' names a file that does not exist",
        "evals/suite.yaml:6: this suite already has these scenarios",
        "evals/suite.yaml:7: this suite already has these scenarios",
        "evals/empty.yaml:1: this included file has no scenarios",
        "evals/extra.yaml:1: unknown key 'repeats'",
        "duplicate id 'final-response', first used at evallanes:workflows/01-final-response.yaml:2",
    ):
        assert expected in result.output
    assert str(REPOSITORY) not in result.output


@pytest.mark.usefixtures("bubblewrap")
def test_builtin_agent_skips_workflows_that_require_shell_or_stream(project):
    project.write("evals/suite.yaml", {"include": "evallanes:workflows", "candidates": CANDIDATES})
    result = project.run()
    passed = [trial["scenario"] for trial in result.trials if trial["outcome"] == "pass"]
    assert passed == [
        "final-response",
        "governed-interaction",
        "planning-lifecycle",
        "delegation-return",
        "completion-robustness",
        "restart-recovery",
    ], result.output
    assert result.outcomes.count("skip") == 6, result.output
