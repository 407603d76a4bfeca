"""`evallanes trace`, on a project with real tests."""

import json

import pytest

MANIFEST_PATH = "spec/evals/stress-workflow-traceability.json"
TEST_MODULE = """
    import warnings
    import pytest

    warnings.warn("\\ntests/test_a.py::test_only_in_a_warning")

    def test_plain(): ...
    def helper(): ...
    # def test_commented_out(): ...

    @pytest.mark.parametrize("n", [1, 2])
    def test_each(n): ...

    @pytest.mark.never
    def test_deselected(): ...

    class TestGroup:
        def test_inside(self): ...

    class NotCollected:
        def test_inside(self): ...
"""


@pytest.fixture
def write_manifest(project):
    project.write_suite({"id": "refund"}, {"id": "greet"})
    project.write("tests/test_a.py", TEST_MODULE)
    project.write("tests/test_broken.py", "import not_installed\n\ndef test_it(): ...\n")
    project.write("tests/test_empty.py", "")
    project.write("pytest.ini", "[pytest]\naddopts = -vv -m 'not never'\nmarkers = never\n")

    def write_findings(*findings, **overrides):
        defaults = {"title": "A fault", "class": "regression_test", "anchors": ["tests/test_a.py::test_plain"]}
        document = {
            "schema": 1,
            "campaign": "tests",
            "expected_count": len(findings),
            "workflows": ["greet", "refund"],
            "findings": [{"id": finding_id} | defaults | finding for finding_id, finding in enumerate(findings, 1)],
        }
        project.write(MANIFEST_PATH, json.dumps(document | overrides, indent="\t"))

    return write_findings


def test_valid_manifest_passes(project, write_manifest):
    suffixes = ("", "::test_each", "::test_each[2]", "::TestGroup", "::TestGroup::test_inside")
    write_manifest(
        {"class": "workflow_eval", "workflows": ["refund"]},
        {"anchors": [f"tests/test_a.py{suffix}" for suffix in suffixes]},
        {"class": "explicit_exclusion", "anchors": [], "reason": "Not built."},
    )
    result = project.run_cli("trace", cwd="tests")
    assert result.exit_code == 0, result.output
    assert (
        "3 findings (1 under workflows, 1 under regression tests, 1 excluded), 2 workflows, 6 collected"
        in result.stdout
    )


def test_all_manifest_errors_are_reported_with_line_numbers(project, write_manifest):
    suffixes = ("helper", "test_commented_out", "test_each[3]", "test_deselected", "NotCollected::test_inside")
    suffixes += ("test_pla", "test_only_in_a_warning")
    uncollected = [f"tests/test_a.py::{suffix}" for suffix in suffixes]
    uncollected += ["tests/test_broken.py::test_it", "tests/test_empty.py", "tests/test_gone.py", "--version"]
    write_manifest(
        {"anchors": ["tests/test_a.py::test_plain", *uncollected]},
        {"id": 1},
        {"id": 99},
        {"class": "workflow_eval"},
        {"workflows": ["refunds"]},
        {"anchors": []},
        {"class": "explicit_exclusion", "reason": " "},
        workflows=["refund", "refund", "gone"],
    )
    result = project.run_cli("trace")
    expected = [
        "'workflows' lists 'refund' 2 times",
        "'workflows' lists 'gone', which is not in the catalog",
        "'workflows' is missing the catalog's 'greet'",
        "finding 1 is a duplicate of line",
        "finding 99 is not in 1 to 7",
        "finding 2 is missing",
        "finding 3 is missing",
        *(f"finding 1: pytest collects no {anchor}." for anchor in uncollected),
        "finding 4 names no workflow",
        "finding 5 names an unknown scenario 'refunds'. Did you mean 'refund'?",
        "finding 6 has no anchor",
        "finding 7 is excluded without a reason",
    ]
    *lines, _ = result.stdout.splitlines()
    assert result.exit_code == 1
    for line, expected_text in zip(lines, expected, strict=True):
        assert expected_text in line
    line_number = int(lines[-3].split(":")[1])
    assert "refunds" in (project.root / MANIFEST_PATH).read_text().splitlines()[line_number - 1]


def test_missing_or_malformed_manifest_is_input_error(project, write_manifest):
    missing_result = project.run_cli("trace")
    assert (missing_result.exit_code, "there is no manifest" in missing_result.stderr) == (2, True)
    write_manifest({"class": "invalid", "anchor": "x"})
    result = project.run_cli("trace")
    assert result.exit_code == 2
    assert "'class' must be" in result.stderr
    assert "unknown key 'anchor'. Did you mean 'anchors'?" in result.stderr
