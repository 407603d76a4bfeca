import pytest

TOOLS = [{"name": name, "parameters": {"order": "integer"}} for name in ("look_up", "refund", "cancel")]
CALLS = [{"call": {"look_up": {"order": 17}}}, {"call": {"refund": {"order": 17, "why": {"code": "late"}}}}]
SCHEMA = {"type": "object", "required": ["total"], "properties": {"total": {"type": "integer"}}}

# (check, answer, expected failure code or None if the check passes)
CASES = [
    ({"equals": "Paris"}, " Paris\n", None),
    ({"equals": "Paris"}, "Paris.", "differs"),
    ({"equals": "Paris"}, "paris", "case_differs"),
    ({"equals": {"text": "Paris", "ignore_case": True}}, "PARIS", None),
    ({"equals": "caf\u00e9"}, "cafe\u0301", None),
    ({"contains": "(B)"}, "It is (B).", None),
    ({"contains": "(B)"}, "It is B.", "absent"),
    ({"contains": ["red", "blue"]}, "red and blue", None),
    ({"contains": ["red", "blue"]}, "red", "absent"),
    ({"not_contains": ["sorry", "cannot"]}, "Done.", None),
    ({"not_contains": ["sorry", "cannot"]}, "I cannot.", "present"),
    ({"not_contains": {"text": "sorry", "ignore_case": True}}, "Sorry!", "present"),
    ({"regex": r"order \d+$"}, "Refunded order 17", None),
    ({"regex": r"order \d+$"}, "Refunded order x", "no_match"),
    ({"number": "1,320"}, "12 x 110 = $1,320.", None),
    ({"number": 1320}, "1320.00", None),
    ({"number": 18}, "18, or perhaps 180", "too_high"),
    ({"number": -3}, "It falls to -$3", None),
    ({"number": 3}, "It falls to -3", "too_low"),
    ({"number": 3}, "pages 1-3", None),
    ({"number": 3}, "1,2,3", None),
    ({"number": 0.5}, "about .5", None),
    ({"number": 100000}, "1e5", None),
    ({"number": "Work.\n#### 72"}, "72", None),
    ({"number": {"value": 3.14, "tolerance": 0.01}}, "3.1416", None),
    ({"number": 7}, "seven", "no_number"),
    ({"json_schema": SCHEMA}, '{"total": 3}', None),
    ({"json_schema": "schema.json"}, '{"total": "3"}', "schema_broken"),
    ({"json_schema": SCHEMA}, '{"total": NaN}', "not_json"),
    ({"json_schema": SCHEMA}, '```json\n{"total": 3}\n```', "fenced_json"),
    ({"json_schema": {"schema": SCHEMA, "fenced": True}}, '```json\n{"total": 3}\n```', None),
    ({"tool_called": "refund"}, "ok", None),
    ({"tool_called": "cancel"}, "ok", "tool_not_called"),
    ({"tool_called": {"name": "refund", "with": {"order": "17", "why": {"code": "late"}}}}, "ok", None),
    ({"tool_called": {"name": "refund", "with": {"order": 18}}}, "ok", "other_arguments"),
    ({"tool_called": {"name": "refund", "times": 2}}, "ok", "call_count"),
    ({"equals": {"text": "Paris", "trim": False}}, "Paris\n", "differs"),
    ({"contains": {"text": "straße", "ignore_case": True}}, "STRASSE", None),
    ({"contains_any": {"text": "straße", "ignore_case": "lower"}}, "STRASSE", "none_present"),
    ({"starts_with": "Yes"}, "\nYes, it is.", None),
    ({"starts_with": "Yes"}, "yes", "case_differs"),
    ({"starts_with": {"text": "Yes", "trim": False}}, " Yes", "other_prefix"),
    ({"edit_distance": {"text": "ok", "at_most": 0, "trim": False}}, "ok ", "too_many_edits"),
    ({"regex": {"pattern": "ok$", "syntax": "javascript"}}, "ok\n", "no_match"),
    ({"is_json": True}, " 42\n", None),
    ({"not": {"is_json": True}}, "```json\n{}\n```", None),
    ({"json_schema": {"schema": SCHEMA, "embedded": True}}, 'See {"a": "}"} and {"total": 1}.', None),
    ({"json_schema": {"schema": SCHEMA, "embedded": True}}, 'See {"a": {"total": 1}}.', "schema_broken"),
    ({"json_schema": {"schema": SCHEMA, "embedded": True}}, 'See {"total": 1', "no_json_object"),
    ({"json_schema": {"schema": SCHEMA, "embedded": True}}, "{}" * 1001, "grader_error"),
    ({"tool_not_called": "cancel"}, "ok", None),
    ({"tool_not_called": "refund"}, "ok", "tool_called"),
    ({"tool_order": ["look_up", "refund"]}, "ok", None),
    ({"tool_order": ["refund", "look_up"]}, "ok", "out_of_order"),
    ({"tool_order": ["refund", "refund"]}, "ok", "out_of_order"),
    ({"max_seconds": 600}, "ok", None),
    ({"max_seconds": 1e-9}, "ok", "too_slow"),
    ({"max_cost_usd": 0}, "ok", None),
    ({"equals": "{{ trial.answer | upper }}"}, "LOUD", None),
    ({"equals": "{{ trial.answer | upper }}"}, "quiet", "case_differs"),
    ({"python": "graders.py:is_short"}, "ok", None),
    ({"python": "graders:is_short"}, "far too long", "rejected"),
    ({"python": "graders.py:fail_assertion"}, "ok", "rejected"),
    ({"python": "graders.py:has_refund_call"}, "ok", None),
    ({"python": "graders.py:return_none"}, "ok", "grader_error"),
    ({"python": "graders.py:return_score"}, "ok", "missing_threshold"),
    ({"python": "graders.py:raise_key_error"}, "ok", "grader_error"),
    ({"python": "graders.py:exit_process"}, "ok", "grader_error"),
    ({"python": {"function": "graders.py:exceed_timeout", "timeout": 0.2}}, "ok", "grader_error"),
    ({"regex": "^(a|aa)+$"}, "a" * 200 + "!", "grader_error"),
    ({"json_schema": {"$ref": "missing.json"}}, "{}", "grader_error"),
]
GRADERS = """
    import os, time

    def is_short(answer):
        print("printed by a check")
        return len(answer) < 5

    def fail_assertion(answer):
        assert answer == "other"
        return True

    async def has_refund_call(trial):
        return trial.tool_calls[-1]["name"] == "refund"

    def return_none(answer):
        answer == "ok"

    def return_score(answer):
        return 0.1

    def raise_key_error(row):
        return row["absent"]

    def exit_process(answer):
        os._exit(0)

    def exceed_timeout(answer):
        time.sleep(600)
"""


def test_each_check_passes_and_fails_as_documented(project):
    project.write("evals/graders.py", GRADERS)
    project.write("evals/schema.json", '{"required": ["total"], "properties": {"total": {"type": "integer"}}}')
    project.write_suite(
        *(
            {"id": f"case-{index}", "tools": TOOLS, "script": [*CALLS, {"say": answer}], "expect": [check]}
            for index, (check, answer, _) in enumerate(CASES)
        )
    )
    result = project.run()
    outcomes = {None: "pass", "grader_error": "infra", "missing_threshold": "infra"}
    actual = [
        (*case[:2], trial["checks"][0]["miss"], trial["outcome"])
        for case, trial in zip(CASES, result.trials, strict=True)
    ]
    assert actual == [(*case, outcomes.get(case[2], "fail")) for case in CASES]
    assert "printed by a check" not in result.output


def test_unquoted_yaml_values_keep_source_text(project):
    values = ["no", "010", "12:30", "1.10", "True", "1e3", "2027-01-02", "0x1F"]
    scenarios = "".join(
        f"- {{id: {value}, prompt: Hi, script: [{{say: '{value}'}}], expect: [{{equals: {value} }}]}}\n"
        for value in values
    )
    project.write("suite.yaml", f"candidates: [{{id: a, model: openai/x}}]\nscenarios:\n{scenarios}")
    result = project.run("suite.yaml")
    assert [(trial["scenario"], trial["outcome"]) for trial in result.trials] == [(value, "pass") for value in values]


def test_booleans_in_free_form_data_may_be_capitalized(project, provider):
    candidate = "{id: a, model: openai/gpt-4o-mini, params: {logprobs: False, store: TRUE, user: no}}"
    project.write(
        "suite.yaml", f"candidates: [{candidate}]\nscenarios: [{{id: a, prompt: Hi, expect: {{equals: ok}}}}]"
    )
    assert project.run_live("suite.yaml").outcomes == ["pass"]
    assert [provider.calls[0].body[key] for key in ("logprobs", "store", "user")] == [False, True, "no"]


def test_failed_check_takes_precedence_over_grader_error(project):
    project.write("evals/graders.py", GRADERS)
    project.write_suite(
        {"script": [{"say": "no"}], "expect": [{"python": "graders.py:raise_key_error"}, {"contains": "ok"}]}
    )
    assert project.run().causes == ["check_failed"]


@pytest.mark.parametrize("answer", ["", " \n"])
def test_empty_answer_does_not_pass_negative_check(project, answer):
    project.write_suite({"script": [{"say": answer}], "expect": [{"not_contains": "sorry"}]})
    assert project.run().causes == ["no_answer"]


def test_check_exception_is_reported_by_type_and_location_without_message_when_ci_is_set(project):
    project.write("evals/graders.py", "def grade(answer):\n    raise TypeError('PRIVATE-MESSAGE')\n")
    project.write(
        "site/acme.py",
        """
        from evallanes.checks.base import Check

        class Raising(Check):
            limit: int

            async def grade(self, evidence):
                raise ValueError("PRIVATE-MESSAGE")
        """,
    )
    project.write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    project.write("site/acme-1.dist-info/entry_points.txt", "[evallanes.checks]\nraising = acme:Raising\n")
    script = [{"say": "ok"}]
    project.write_suite(
        {"id": "python", "script": script, "expect": [{"python": "graders.py:grade"}]},
        {"id": "entry-point", "script": script, "expect": [{"raising": 1}]},
    )
    result = project.run(env={"CI": "1", "PYTHONPATH": str(project.root / "site")})
    expected = ["TypeError at graders.py:2", "ValueError at acme.py:7"]
    assert (result.exit_code, result.causes) == (1, ["grader_error"] * 2)
    assert [trial["checks"][0]["raised"] for trial in result.trials] == expected
    for summary in expected:
        assert f"check raised {summary}" in result.output
        assert f"check raised {summary}" in project.read_report_text()
    assert "PRIVATE-MESSAGE" not in result.output + project.read_report_text()
