import csv
import re
import shlex
from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.provider import MockReply, RawResponse
from support.report import Page

from evallanes.reporting.csv_export import escape_csv_cell
from evallanes.reporting.failure_groups import build_failure_groups
from evallanes.reporting.view_model import ReportViewModel
from evallanes.results.causes import Cause
from evallanes.store.results_json import read_results


def extract_text(html):
    return " ".join("".join(Page(html).texts).split())


def test_every_format_has_same_verdict_changes_and_failure_groups(project):
    def write_suite(fixed_answer, regressed_answer):
        def build_scenario(name, text, *expect, **overrides):
            return {"id": name, "script": [{"say": text}], "expect": list(expect)} | overrides

        tools = [{"name": "look", "returns": "seen"}]
        invalid_tool_script = [{"call": {"nothing": {}}}, {"say": "no"}]
        project.write_suite(
            build_scenario("fixed", fixed_answer, {"contains": "ok"}),
            build_scenario("a*", regressed_answer, {"contains": "ok"}, **project.write_dataset(3)),
            build_scenario("a,b", "secret", {"contains": "ok"}, {"not_contains": "secret"}),
            build_scenario("a", "secret", {"not_contains": "secret"}, {"tool_called": "look"}, tools=tools),
            build_scenario("=1+1", "", {"contains": "ok"}, tools=tools, script=invalid_tool_script),
            {"id": "unscripted", "candidates": ["big"]},
            candidates=[{"id": "mini"}, {"id": "big"}],
            repeats=2,
        )

    write_suite("no", "ok")
    assert "Against run" not in project.run().stdout
    write_suite("ok", "no")
    result = project.run()
    view_model = ReportViewModel(read_results(project.report / "results.json"))
    assert {item.key: item.count for item in view_model.fixes} == {
        "missing_content": 12,
        "forbidden": 4,
        "tool_not_called": 4,
        "tool_error": 4,
        "recording_missing": 2,
    }
    assert [item.count for item in build_failure_groups(view_model.results, ["mini"])] == [6, 2, 2, 2]
    assert "secret" not in project.read_report_text()

    summary = MarkdownIt("commonmark").render((project.report / "summary.md").read_text())
    junit = " ".join(
        element.get("value") for element in ElementTree.parse(project.report / "junit.xml").iter("property")
    )
    formats = [result.stdout, extract_text(summary), junit, extract_text((project.report / "index.html").read_text())]
    for text in formats:
        assert "The deterministic lane failed (4 of 30 trials passed)." in text
        assert "Against run #1: 12 newly failing, 4 newly passing, 14 still failing." in text
        assert text.index("content is missing") < text.index("no script or recording")
        assert "Forbid it in the system prompt, or remove the tool." in text
    assert "suite::a*/1[mini] and 11 more: contains at evals/suite.yaml:" in result.stdout

    with (project.report / "trials.csv").open(newline="") as file:
        csv_rows = list(csv.DictReader(file))
    assert [line["outcome"] for line in csv_rows] == result.outcomes
    assert {line["scenario"] for line in csv_rows} == {"fixed", "a*", "a,b", "a", "'=1+1", "unscripted"}

    for name in ("a*/2[big][2]", "a,b[mini]"):
        (trial,) = (trial for trial in view_model.results.trials if trial.name == name)
        rerun_result = project.run_cli(*shlex.split(view_model.format_rerun_command(trial))[1:])
        assert [rerun_result.trial[key] for key in ("scenario", "row", "candidate")] == [
            trial.scenario,
            trial.row,
            trial.candidate,
        ]
        assert "Against run #2: 0 newly failing, 0 newly passing, 1 still failing" in rerun_result.stdout


def test_rates_are_clustered_by_task_and_unknown_cost_is_not_estimated(project, provider):
    call_counts = Counter()

    def build_reply(call):
        model, row = call.body["model"], int(call.prompt.split()[1])
        call_counts[model, row] += 1
        if model == "down":
            return RawResponse(401)
        # Row 1 never passes, row 2 passes once in three, and so on.
        return MockReply("ok" if call_counts[model, row] < row else "no", usage=None if model == "mute" else (10, 5))

    provider.reply = build_reply
    candidates = [{"id": name, "model": f"openai/{name}"} for name in ("steady", "mute", "down")]
    project.write_suite(project.write_dataset(4), candidates=candidates, repeats=3)
    result = project.run_live()
    statistics = result.results["statistics"]
    score = statistics["candidates"]["steady"]
    assert list(statistics["candidates"]) == ["steady", "mute"]
    assert statistics["datasets"][0]["candidates"]["steady"] == score
    assert [score["rate"][key] for key in ("passed", "scored", "tasks")] == [6, 12, 4]
    assert score["rate"]["standard_error"] == pytest.approx((5 / 27 / 4) ** 0.5)
    assert [point["pass_at_k"] for point in score["reliability"]] == pytest.approx([1 / 2, 2 / 3, 3 / 4])
    assert [point["pass_hat_k"] for point in score["reliability"]] == pytest.approx([1 / 2, 1 / 3, 1 / 4])
    assert (score["cells"], score["flaky_cells"]) == (4, 2)
    overall = statistics["overall"]["rate"]
    assert (overall["tasks"], [overall["low"], overall["high"]]) == (4, result.summary["interval"])

    table = {name: cells for name, *cells in (re.split(" {3,}", line) for line in result.stdout.splitlines())}
    assert table["pass rate"] == ["50% (6/12)", "50% (6/12)", "none scored (12 INFRA)"]
    assert table["pass^k"] == ["25% (k=3, 4 cells)", "25% (k=3, 4 cells)", "-"]
    assert table["agent spend"] == ["$0.00018", "unknown", "$0.00"]
    assert table["per interaction"] == ["$0.000015", "unknown", "-"]
    assert table["case"][0] == "FAIL 6/12 passed, 2 flaky"
    assert f"INFRA 12 trials: {Cause.ACCESS_DENIED.description}. {Cause.ACCESS_DENIED.hint}" in result.stdout
    with (project.report / "trials.csv").open(newline="") as file:
        csv_rows = [line for line in csv.DictReader(file) if line["candidate"] == "mute"]
    assert {line["cost_usd"] for line in csv_rows} == {"unknown"}
    assert {line["row"] for line in csv_rows if line["flaky"]} == {"2", "3"}


@given(st.text(st.sampled_from("=+-@;\t\r\n \"'a1\uff1d")))
def test_escaped_csv_cell_never_starts_formula(name):
    for cell in escape_csv_cell(name).split(";"):
        assert not cell.lstrip(' "').startswith(tuple("=+-@\t\r\uff1d"))
