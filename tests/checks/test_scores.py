import csv
import json
from xml.etree import ElementTree

import pytest
from support.provider import MockReply, RawResponse

GRADERS = """
from decimal import Decimal

def evaluate_row(row):
    return eval(row["code"], {"Decimal": Decimal, "nan": float("nan"), "inf": float("inf")})

def score_length(answer) -> float:
    return min(len(answer) / 100, 1)

def score_answer(answer):
    return float(answer), "PRIVATE-REASON"

def has_arguments(output, messages, context):
    return output == {"total": 3} and messages[0] == {"role": "user", "content": "Hello."} and context == []
"""
# A return value, and the failure code with a threshold of 0.7 and with none.
RETURN_VALUES = [
    ("True", None, None),
    ("False", "rejected", "rejected"),
    ("0.7", None, "missing_threshold"),
    ("1", None, "missing_threshold"),
    ("Decimal('0.69')", "low_score", "missing_threshold"),
    ("0.9, 'why'", None, "missing_threshold"),
    ("False, 'why'", "rejected", "rejected"),
    ("{'score': 0.2, 'reason': 'why'}", "low_score", "missing_threshold"),
    ("{'pass': True, 'score': 0.2}", "low_score", None),
    ("{'pass': False, 'score': 0.9}", "rejected", "rejected"),
    ("{'pass': True, 'score': nan}", "invalid_score", "invalid_score"),
    *((code, "invalid_score", "invalid_score") for code in ("nan", "inf", "7", "-0.1", "{'score': '1'}")),
    *((code, "grader_error", "grader_error") for code in ("None", "'0.9'", "{}", "{'pass': 'no'}", "[1]", "object()")),
]


def test_python_return_values_pass_only_when_valid_and_decided(project):
    project.write("evals/graders.py", GRADERS)
    project.write("evals/rows.json", json.dumps([{"code": code} for code, *_ in RETURN_VALUES]))
    function = "graders.py:evaluate_row"
    expect = [{"python": {"function": function, "threshold": 0.7}}, {"python": function}, {"not": {"python": function}}]
    project.write_suite(
        {"dataset": "rows.json", "script": [{"say": "ok"}], "expect": expect},
        {"id": "arguments", "script": [{"say": '{"total": 3}'}], "expect": [{"python": "graders.py:has_arguments"}]},
    )
    *trials, arguments_trial = project.run().trials
    assert arguments_trial["outcome"] == "pass"
    for (code, *expected), trial in zip(RETURN_VALUES, trials, strict=True):
        negated = {None: "negated_check_passed", "rejected": None}.get(expected[1], expected[1])
        assert [check["miss"] for check in trial["checks"]] == [*expected, negated], code


def test_every_report_shows_the_mean_and_its_denominator(project, provider):
    replies = {"case 1": "1", "case 2": "0.5", "case 3": MockReply(""), "case 4": "text", "case 5": RawResponse(400)}
    provider.reply = lambda call: replies[call.prompt]
    project.write("evals/graders.py", GRADERS)
    check = {"python": {"function": "graders.py:score_answer", "threshold": 0.7}, "metric": "tone"}
    project.write_suite(project.write_dataset(5) | {"expect": [check]})
    result = project.run_live()

    assert [trial["scores"]["tone"] for trial in result.trials] == [1, 0.5, 0, None, None]
    (metric,) = result.results["metrics"]
    interval = metric["low"], metric["high"]
    assert metric.items() >= {"name": "tone", "candidate": "model", "mean": 0.5, "count": 3, "total": 5}.items()
    text = "0.500 ({:.3f} to {:.3f}), n=3 of 5, 1 grader error".format(*interval)
    assert text in result.stdout
    assert text in (project.report / "summary.md").read_text()
    for page in ("index.html", "history.html"):
        assert text.removeprefix("0.500 ") in (project.report / page).read_text()
    properties = ElementTree.parse(project.report / "junit.xml").iter("property")
    assert {item.get("name"): item.get("value") for item in properties}["metric.tone[model]"] == text
    trial_rows, metric_rows = (
        list(csv.DictReader((project.report / name).read_text().splitlines())) for name in ("trials.csv", "metrics.csv")
    )
    assert [row["metric:tone"] for row in trial_rows] == ["1.0", "0.5", "0.0", "", ""]
    assert metric_rows == [{key: str(value) for key, value in metric.items()}]

    assert "PRIVATE-REASON" not in project.read_report_text()
    assert "PRIVATE-REASON" in result.stdout
    assert "PRIVATE-REASON" in project.run_cli("show", "case/1").stdout
    assert project.run_cli("regrade").results["metrics"] == [metric]


def test_judge_with_a_metric_also_grades_attempts_that_already_failed(project, provider):
    verdict = json.dumps({"reason": "Fine.", "score": 0.25, "pass": False})
    provider.reply = lambda call: verdict if "response_format" in call.body else "no"
    expect = [
        {"contains": "ok", "metric": "keyword"},
        {"judge": "Is polite.", "metric": "tone"},
        {"not": {"judge": "Is rude."}, "metric": "civility"},
        {"judge": "Is short."},
    ]
    project.write_suite({"expect": expect})
    trial = project.run_live().trial
    assert trial["scores"] == {"keyword": 0, "tone": 0.25, "civility": 0.75}
    assert [check["miss"] for check in trial["checks"]] == ["absent", "judged_no", None, "judge_not_asked"]


def test_text_checks(project):
    cases = [
        ({"contains_any": ["refund", "credit"]}, "A credit.", None),
        ({"contains_any": ["refund", "credit"]}, "A Credit.", "none_present"),
        ({"contains_any": {"text": "credit", "ignore_case": True}}, "A Credit.", None),
        ({"edit_distance": {"text": "Paris", "at_most": 2}}, " parris\n", None),
        ({"edit_distance": {"text": "Paris", "at_most": 1}}, "parris", "too_many_edits"),
    ]
    project.write_suite(
        *(
            {"id": f"s{index}", "script": [{"say": answer}], "expect": [check]}
            for index, (check, answer, _) in enumerate(cases)
        )
    )
    checks = [trial["checks"][0] for trial in project.run().trials]
    assert [check["miss"] for check in checks] == [failure_code for *_, failure_code in cases]
    assert checks[-1]["score"] == pytest.approx(4 / 6)


def test_invalid_checks_are_reported_with_their_lines_before_any_call(project, provider):
    errors = {
        "{python: {function: 'graders.py:score_answer', threshold: 70}}": "'threshold' must be less than or equal to 1",
        "{python: 'graders.py:score_length'}": "add `threshold`",
        "{classification: a}, {contains: a, metric: f1}": "'f1' is both a check's metric and a statistic",
        "{classification: a}, {classification: b}": "shares the metric 'accuracy'",
        "{similar: {text: a, threshold: .nan}}": "'threshold' must be a",
        "{similar: {text: a, treshold: 0.5}}": "unknown key 'treshold'",
        "{similar: {text: a, model: anthropic/claude-haiku-4-5}}": "has no OpenAI-compatible embeddings API",
        "{edit_distance: Paris}": "'at_most' is missing",
        "{contains_any: []}": "is empty",
        "{contains: a, metric: '{{ name }}'}": "'metric' is not a name",
        "{contains: a, metirc: tone}": "unknown key 'metirc'",
        "{not: {contains: a, equals: b}}": "'not' does not contain exactly one check",
        "{not: {contians: a}}": "unknown check 'contians'",
        "{expression: 'output.total <'}": "not valid Jinja",
        "{expression: 'answer | lenght > 3'}": "not valid Jinja",
        "{expression: 'outptu.total < 3'}": "unknown variable",
        "{expression: 'output.total < row.limit'}": "reads 'limit'",
        "{classification: {label: spam, labels: [ham, eggs]}}": "not one of 'labels'",
        "{classification: '{{ trial.answer }}'}": "labels are published",
    }
    project.write("evals/graders.py", GRADERS)
    header = "candidates: [{id: a, model: openai/gpt-test, price: {input: 1, output: 1}}]\nscenarios:\n"
    lines = [f"- {{id: s{index}, prompt: Hi, expect: [{check}]}}\n" for index, check in enumerate(errors)]
    project.write("evals/suite.yaml", header + "".join(lines))
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    for line_number, message in enumerate(errors.values(), 3):
        lines = [line for line in result.stderr.splitlines() if f"evals/suite.yaml:{line_number}:" in line]
        assert any(message in line for line in lines), (message, result.stderr)
