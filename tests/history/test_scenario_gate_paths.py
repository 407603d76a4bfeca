"""`xfail`, `min_pass_rate` and tags in recordings, resumed runs, published files and selectors."""

import re

import openpyxl
from support.provider import RawResponse

from evallanes.github.annotations import iter_annotations
from evallanes.store.results_json import read_results

SCRIPT = {"script": [{"say": "ok"}]}


def list_statuses(result):
    return sorted(trial["gate_status"] or trial["outcome"] for trial in result.trials)


def test_min_pass_rate_with_mixed_outcomes_is_resumed_recorded_and_replayed(project, provider):
    scenario = {"repeats": 4, "min_pass_rate": 0.75}
    project.write_suite(scenario)
    project.write("lanes/live.yaml", {"retries": 0, "concurrency": 1, "min_scored": 0.5})
    provider.set_reply_sequence("ok", "no", "ok", RawResponse(503))
    result = project.run_live()
    assert (result.exit_code, list_statuses(result)) == (3, ["infra", "pass", "pass", "undecided"]), result.output
    provider.reply = "ok"
    tolerated = (0, ["pass"] * 3 + ["tolerated_failure"])
    result = project.run_live("--resume")
    assert (result.exit_code, list_statuses(result)) == tolerated, result.output
    provider.set_reply_sequence("ok", "no", "ok")
    for arguments in (["--record"], []):
        result = project.run(*arguments)
        assert (result.exit_code, list_statuses(result)) == tolerated, result.output
    project.write_suite(scenario | {"min_pass_rate": 0.8})
    result = project.run()
    assert (result.exit_code, list_statuses(result)) == (1, ["below_min_pass_rate"] + ["pass"] * 3), result.output


def test_workbook_reasons_are_private_and_labels_agree_in_pages_and_annotations(project):
    workbook = openpyxl.Workbook()
    for row in [
        ("id", "checks", "tags", "bug", "later"),
        ("good", "contains: ok", "billing, eu", False, "N/A"),
        ("known", '[{"contains": "no"}]', 2027, "PRIVATE complaint", None),
        ("fixed", "contains: ok", None, True, None),
        ("skipped", "contains: ok", None, None, "PRIVATE note"),
    ]:
        workbook.active.append(row)
    workbook.save(project.write("evals/rows.xlsx", b""))
    marks = {"tags": "{{ tags }}", "xfail": "{{ bug }}", "skip": "{{ later }}"}
    project.write_suite(SCRIPT | marks | {"dataset": "rows.xlsx", "expect": ["{{ checks }}"]})
    result = project.run(env={"CI": "true"})
    assert list_statuses(result) == ["expected_failure", "pass", "skip", "unexpected_pass"]
    assert [trial["tags"] for trial in result.trials[:2]] == [["billing", "eu"], ["2027"]]
    report_text = project.read_report_text()
    assert "PRIVATE" not in result.output + report_text
    assert {"XFAIL", "XPASS"} <= set(re.findall(r"<title>(\w+): case/", report_text))
    assert "class=XPASS>XPASS</a>" in report_text
    results = read_results(project.report / "results.json")
    (annotation,) = iter_annotations(results, ".", ())
    assert "XPASS case/fixed" in annotation and "known" not in annotation


def test_candidate_option_takes_the_id_of_an_expanded_entry(project):
    project.write_suite(SCRIPT, candidates=[{"id": "support", "system": {"a": "A.", "b": "B."}}, {"id": "support-x"}])
    result = project.run("--candidate", "support")
    assert [trial["candidate"] for trial in result.trials] == ["support-a", "support-b"]
