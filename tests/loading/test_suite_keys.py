"""`defaults`, `x-` keys, tags, checks from dataset rows and candidate expansion."""

import csv
import io
import json

from support.project import API_KEY

ECHO = {"script": [{"say": "{{ answer }}"}], "prompt": "Hello."}
SUITE = """
    x-model: &model {model: openai/gpt-test, price: {input: 1, output: 1}}
    candidates:
      - {<<: *model, id: model}
    defaults:
      prompt: Hello.
      script: [{say: ok}]
      tags: smoke
      expect:
        - not_contains: sorry
    scenarios:
      - {id: refund, tags: [billing], expect: {contains: ok}}
      - {id: export, tags: [billing, slow], script: [{say: sorry}]}
      - {id: data, input: {a: 1}}
    """


def format_csv(*rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue().encode()


def test_defaults_add_checks_and_tags_and_each_report_has_tag_results(project):
    project.write("evals/suite.yaml", SUITE)
    result = project.run()
    assert result.outcomes == ["pass", "fail", "pass"], result.output
    assert [trial["tags"] for trial in result.trials] == [["billing", "smoke"], ["billing", "slow", "smoke"], ["smoke"]]
    assert "not_contains at evals/suite.yaml:9" in result.stdout
    assert {tag["tag"]: tag["tally"]["passed"] for tag in result.results["tags"]} == {
        "billing": 1,
        "slow": 0,
        "smoke": 2,
    }
    for name in ("summary.md", "junit.xml"):
        assert "50% (1/2)" in (project.report / name).read_text(), name
    tag_row = (project.report / "index.html").read_text().partition('data-name="billing"')[2].partition("</tr>")[0]
    assert "50%" in tag_row and "1/2" in tag_row


def test_tags_select_a_subset_and_a_misspelled_tag_is_an_error(project):
    project.write("evals/suite.yaml", SUITE)
    result = project.run("--tag", "billing", "--tag", "!slow")
    assert result.trial["scenario"] == "refund" and "subset" in json.dumps(result.summary["bundle"])
    result = project.run("--tag", "!slwo")
    assert result.exit_code == 2 and "has the tag 'slwo'. Did you mean 'slow'?" in result.stderr
    result = project.run_pytest("--eval-lane", "deterministic", "--strict-markers", "-m", "billing and not slow")
    assert (result.exit_code, result.trial["scenario"]) == (0, "refund"), result.output


def test_an_invalid_default_is_reported_once_at_its_line(project):
    project.write("evals/suite.yaml", SUITE.replace("prompt: Hello.", "prompt: Hello.\n      timout: 3"))
    result = project.run()
    assert "suite.yaml:6: unknown key 'timout'" in result.stderr and "1 problem" in result.stderr


def test_rows_supply_checks_tags_and_xfail(project):
    rows = format_csv(
        ["id", "answer", "Checks", "tags", "bug"],
        ["yaml", "a refund", "contains: refund", "billing, eu", ""],
        ["json", "sorry", '[{"not": {"contains": "sorry"}, "metric": "tone"}]', "billing", "Bug 7"],
        ["literal", "{{ 7 * 7 }}", '{"equals": "{{ 7 * 7 }}"}', "", ""],
        ["blank", "fine", "", "", ""],
    )
    project.write("evals/rows.csv", rows)
    expect = ["{{ checks }}", {"not_contains": "49"}]
    project.write_suite(ECHO | {"dataset": "rows.csv", "expect": expect, "tags": "{{ tags }}", "xfail": "{{ bug }}"})
    result = project.run()
    assert (result.exit_code, result.outcomes) == (0, ["pass", "fail", "pass", "pass"]), result.output
    assert [len(trial["checks"]) for trial in result.trials] == [2, 2, 2, 1]
    assert [(metric["name"], metric["count"]) for metric in result.results["metrics"]] == [("tone", 1)]
    assert project.run("--tag", "eu").trial["row"] == "yaml"


def test_rows_cannot_run_code_or_select_a_model(project):
    cells = [
        "python: graders.py:check",
        "not: {expression: 'true'}",
        "command: ls",
        "judge: {rubric: Polite., base_url: 'http://judge.test'}",
        "contians: a",
        "a refund",
        "",
    ]
    project.write("evals/rows.csv", format_csv(["answer", "checks"], *(["a", cell] for cell in cells)))
    project.write_suite(ECHO | {"dataset": "rows.csv", "expect": "{{ checks }}"})
    result = project.run()
    assert result.exit_code == 2 and API_KEY not in result.output
    for line in range(2, 2 + len(cells)):
        assert f"evals/rows.csv:{line}: with this row" in result.stderr, result.stderr


def test_only_the_row_with_a_judge_calls_it(project, provider):
    project.write("evals/rows.jsonl", '{"checks": [{"judge": "Polite."}]}\n{"checks": {"not_contains": "zzz"}}\n')
    judge = {"model": "openai/gpt-judge", "price": {"input": 1, "output": 1}}
    project.write_suite({"dataset": "rows.jsonl", "expect": "{{ checks }}"}, judge=judge)
    result = project.run_live()
    assert [bool(trial["judge"]) for trial in result.trials] == [True, False], result.output


def test_a_candidate_expands_to_prompts_by_models(project):
    candidate = {"id": "bot", "system": {"terse": "Be terse.", "warm": "Be warm."}, "model": ["openai/a", "openai/b"]}
    project.write_suite({"script": [{"say": "ok"}]}, candidates=[candidate])
    result = project.run()
    assert [(info["id"], info["model"]) for info in result.summary["candidates"]] == [
        (f"bot-{prompt}-{model}", f"openai/{model}") for prompt in ("terse", "warm") for model in "ab"
    ]
