"""`evallanes judge`."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judging import JUDGE, configure_mock_judge, extract_tag, format_verdict, is_judge_call, pop_call_counts

from evallanes.judge.parsing import GeneratedCriterion
from evallanes.judge_tools.suite_editor import insert_criteria

RUBRICS = ['Says "ok": # really', "Avoids {{ 7 * 7 }}", "Is kind é"]
SUITE = """\
# Ours.
judge: {model: openai/gpt-judge, price: {input: 1, output: 1}}
candidates: [{id: m, model: openai/gpt-5-mini}]
scenarios:
  - id: listed   # First.
    prompt: Hello.
    expect:
    - contains: |
        ok

    # Between.
  - {id: flow, prompt: Hi., expect: [{contains: ok},]}
  - id: empty
    expect:  # Later.
    prompt: Hey.
  - id: done
    prompt: Yo.
    expect: [{judge: Is kind.}]
  - id: bare
    prompt: Howdy."""


def test_draft_generates_criteria_once_and_preserves_existing_file_content(project, provider):
    before = "\ufeff" + SUITE.replace("\n", "\r\n")
    path = project.write("evals/suite.yaml", before.encode())
    provider.reply = json.dumps(
        {"criteria": [{"name": f"n{index}", "rubric": rubric} for index, rubric in enumerate(RUBRICS)]}
    )
    result = project.run_cli("judge", "draft", "evals/suite.yaml", "--json", env={"CI": "1"})
    report, after = json.loads(result.stdout), path.read_bytes().decode()
    assert (result.exit_code, report["drafted"]) == (0, dict.fromkeys(["listed", "flow", "empty", "bare"], 3))
    assert (report["already_judged"], report["judge"]["calls_by_purpose"]) == (["done"], {"define": 4})
    assert "really" not in result.output
    remaining_characters = iter(after)
    assert all(character in remaining_characters for character in before)
    assert after.count("\n") == after.count("\r\n")
    saved = [[check["judge"] for check in scenario["expect"][-3:]] for scenario in yaml.safe_load(after)["scenarios"]]
    assert saved.count([RUBRICS[0], "Avoids { { 7 * 7 }}", RUBRICS[2]]) == 4
    pop_call_counts(provider)
    assert project.run_cli("judge", "draft", "evals/suite.yaml").exit_code == 0
    assert (path.read_bytes().decode(), provider.calls) == (after, [])

    aliased_suite = SUITE.replace("expect: [{contains: ok},]", "expect: &all [{contains: ok}]") + "\n    expect: *all\n"
    project.write("evals/suite.yaml", aliased_suite)
    rejected = project.run_cli("judge", "draft", "evals/suite.yaml")
    assert (rejected.exit_code, path.read_text(), provider.calls) == (2, aliased_suite, [])
    assert "checks cannot be added to 'flow'" in rejected.stderr


@settings(max_examples=30)
@given(st.text(min_size=1, max_size=30), st.text(max_size=10), st.sampled_from(["listed", "flow", "empty", "bare"]))
def test_arbitrary_generated_text_is_saved_as_single_rubric(rubric, name, scenario):
    edited = yaml.safe_load(insert_criteria(SUITE, scenario, [GeneratedCriterion(name, rubric)]))
    (saved,) = (entry["expect"][-1]["judge"] for entry in edited["scenarios"] if entry["id"] == scenario)
    assert saved.replace(" ", "") == rubric.replace(" ", "")
    assert not re.search(r"\{[{%]", saved)


def test_rule_requires_both_orders_and_enough_tasks(project, provider):
    from scipy import stats

    candidates = [{"id": "terse", "model": "openai/gpt-a"}, {"id": "warm", "model": "openai/gpt-b"}]
    project.write_suite(project.write_dataset(10), candidates=candidates, judge=JUDGE)

    def build_agent_reply(call):
        if call.body["model"] == "gpt-b" and call.prompt != "case 1":
            return "ok, gladly"
        return "" if call.prompt == "case 2" else "ok"

    def build_judge_reply(call):
        label = re.search(r'label="(.)">\nok, gladly', call.prompt)[1]
        winner = {"case 3": "A", "case 4": "C"}.get(extract_tag(call, "task"), label)
        return json.dumps({"reason": f"Candidate {label} is PRIVATE", "winner": winner})

    configure_mock_judge(provider, build_judge_reply, build_agent_reply)
    project.run_live()
    result = project.run_cli("judge", "rule", "terse", "warm", "--json")
    report = json.loads(result.stdout)
    assert (report["wins"], report["ties"], report["winner"]) == ({"terse": 0, "warm": 7}, 2, "warm")
    assert (report["forfeits"], report["followed_position"], report["unanswered"]["unreadable"]) == (1, 1, 1)
    assert report["p_value"] == pytest.approx(stats.binomtest(7, 7).pvalue)
    assert ("warm is PRIVATE" in result.stderr, "PRIVATE" in result.stdout) == (True, False)
    assert not any("terse" in call.prompt for call in provider.calls if is_judge_call(call))
    small_sample_result = project.run_cli("judge", "rule", "terse", "warm", "--case", "case/5,case/6")
    assert "No winner" in small_sample_result.stdout


def test_agree_reports_agreement_with_labels(project, provider):
    from scipy import stats

    counts = {("good", "Pass"): 20, ("good", "FAIL"): 10, ("poor", "yes"): 5, ("poor", "0"): 15, ("odd", "pass"): 2}
    rows = "".join(f"{answer};{label};Paris\n" * row_count for (answer, label), row_count in counts.items())
    project.write("labels.csv", f"Answer;Label;City\n{rows}")
    project.write("evals/cities.csv", "city\nBath\n")
    check = {"judge": {"rubric": "Mentions {{ city }}", "threshold": 0.75}}
    project.write_suite({"dataset": "cities.csv", "prompt": "Of {{ city }}?", "expect": [check]}, judge=JUDGE)
    configure_mock_judge(
        provider,
        lambda call: {"good": format_verdict(), "poor": format_verdict(score=0.7)}.get(
            extract_tag(call, "answer"), "Hm."
        ),
    )
    result = project.run_cli("judge", "agree", "labels.csv", "--json", env={"CI": "1"})
    report, interval = json.loads(result.stdout), stats.binomtest(35, 50).proportion_ci(method="wilson")
    assert (result.exit_code, report["kappa"], report["unanswered"]["unreadable"]) == (0, pytest.approx(0.4), 2)
    assert [report["agreement"][key] for key in ("scored", "low", "high")] == pytest.approx([50, *interval])
    assert (len(report["false_passes"]), len(report["false_fails"])) == (10, 5)
    assert {(extract_tag(call, "rubric"), extract_tag(call, "task")) for call in provider.calls} == {
        ("Mentions Paris", "Of Paris?")
    }
    assert "PRIVATE" not in result.output
    pop_call_counts(provider)

    capped = project.run_cli("judge", "agree", "labels.csv", "--max-cost", 0.0001)
    assert (capped.exit_code, "52 not sent" in capped.stdout) == (3, True)
    project.write("labels.csv", "answer,label\nfine,maybe\n")
    rejected = project.run_cli("judge", "agree", "labels.csv", "--rubric", "Is {{ tone }}.")
    assert (rejected.exit_code, provider.calls) == (2, [])
    assert re.findall(r"labels.csv:2: (\w+ \w+)", rejected.stderr) == ["this row", "the template"]
