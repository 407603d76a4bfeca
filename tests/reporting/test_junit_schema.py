"""junit.xml uses only what pytest's junit-10.xsd declares."""

import re
from xml.etree import ElementTree

from hypothesis import example, given
from hypothesis import strategies as st
from support.project import REPOSITORY

from evallanes.reporting.junit import render_junit_xml
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.causes import Cause
from evallanes.results.lane import LaneName
from evallanes.store.results_json import read_results

RESULT_ELEMENT = (set(), {"type", "message"}, set())
# By tag: required attributes, optional attributes, child tags.
SCHEMA = {
    "testsuites": (set(), {"name", "time", "tests", "failures", "errors"}, {"testsuite"}),
    "testsuite": ({"name", "tests", "failures", "errors"}, {"time", "skipped", "file"}, {"properties", "testcase"}),
    "properties": (set(), set(), {"property"}),
    "property": ({"name", "value"}, set(), set()),
    "testcase": ({"name"}, {"time", "classname"}, {"failure", "error", "skipped"}),
    "failure": RESULT_ELEMENT,
    "error": RESULT_ELEMENT,
    "skipped": RESULT_ELEMENT,
}


def parse_valid_junit(text):
    root = ElementTree.fromstring(text)
    for element in root.iter():
        required, optional, child_tags = SCHEMA[element.tag]
        assert required <= set(element.keys()) <= required | optional
        assert {child.tag for child in element} <= child_tags
        assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time", "0"))
    return root


def test_run_writes_valid_junit_with_failure_locations(project):
    project.write_suite({"id": "passes", "script": [{"say": "ok"}]}, {"id": "fails", "script": [{"say": "no"}]})
    line = project.run().summary["scenarios"][1]["line"]
    root = parse_valid_junit((project.report / "junit.xml").read_bytes())
    assert root.find("testsuite").get("file") == "evals/suite.yaml"
    assert [failure.text for failure in root.iter("failure")] == [f"evals/suite.yaml:{line}"]


@given(st.text(), st.floats(0, 1e7), st.sampled_from(Cause), st.sampled_from([LaneName.LIVE, LaneName.DETERMINISTIC]))
@example("\0\ufffe\uffff]]>", 1e-7, Cause.OUTAGE, LaneName.LIVE)
def test_junit_is_valid_for_any_name_duration_and_cause(row, seconds, cause, lane):
    results = read_results(REPOSITORY / "tests/formats/1/results.json")
    results.run.seconds, results.run.lane = seconds, lane
    trial = results.trials[0]
    trial.row, trial.seconds, trial.cause, trial.outcome = row, seconds, cause, cause.outcome
    (suite,) = parse_valid_junit("".join(render_junit_xml(ReportViewModel(results))).encode())
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert int(suite.get(attribute)) == len(list(suite.iter(tag)))
