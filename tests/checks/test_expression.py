import json

OUTPUT = {
    "total": 90,
    "text_total": "90",
    "price": "$500",
    "zip": "01234",
    "is_paid": False,
    "note": None,
    "items": [{"id": 17}],
}
UNDEFINED, FALSE = "expression_undefined", "expression_false"
FAILURE_CODES = {
    "output.total <= row.limit": None,
    "output.text_total < row.limit": None,
    "output.total * 2 <= row.limit": FALSE,
    "output.total == row.limit - 10 and output.total < 2 * row.limit": None,
    "output.zip == row.zip and output.is_paid == row.is_paid and not row.is_paid": None,
    "output.total != row.total": FALSE,
    "output.items.0.id == 17 and output['items'] | length == 1": None,
    "output.note is none and 'total' in answer.lower() and prompt == 'Hello.'": None,
    "output.missing is not defined and output.keys | default(3) == 3 and row.absent | default(1) == 1": None,
    "output.missing != 3": UNDEFINED,
    "output.missing is not none": UNDEFINED,
    "output.missing not in []": UNDEFINED,
    "not output.missing": UNDEFINED,
    "output.values != 3": UNDEFINED,
    "output.zip.title != 'x'": UNDEFINED,
    "output.items[3] is not none": UNDEFINED,
    "tool_calls | first is not none": UNDEFINED,
    "output.note < 3": UNDEFINED,
    "output.price <= row.limit": UNDEFINED,
    "row.limit > output.price": UNDEFINED,
    "output.zip": UNDEFINED,
    "output.total / 100": "missing_threshold",
    "answer.__class__ is not none": "grader_error",
    "(answer * 10 ** 9) | length > 0": "grader_error",
}


def test_expressions_and_their_negations(project):
    project.write("evals/rows.csv", "limit,zip,is_paid,total\n100,01234,false,90\n")
    checks = [{"expression": expression} for expression in FAILURE_CODES]
    score_check = {"expression": {"expression": "output.total / 100", "threshold": 0.9}}
    expect = [*checks, *({"not": check} for check in checks), score_check]
    project.write_suite({"dataset": "rows.csv", "script": [{"say": json.dumps(OUTPUT)}], "expect": expect})
    *results, score_result = project.run().trial["checks"]

    failure_codes = [result["miss"] for result in results]
    assert dict(zip(FAILURE_CODES, failure_codes[: len(checks)], strict=True)) == FAILURE_CODES
    negations = {None: "negated_check_passed", FALSE: None}
    assert failure_codes[len(checks) :] == [negations.get(code, code) for code in FAILURE_CODES.values()]
    assert (score_result["passed"], score_result["score"]) == (True, 0.9)


def test_answer_is_never_evaluated_as_code(project):
    answer = "{{ 7 * 7 }}' or true or '{% raw %}"
    project.write("agent.py", f"def run(prompt):\n    return {answer!r}\n")
    candidates = [{"agent": "python", "function": "agent:run", "model": None, "price": None}]
    project.write_suite({"expect": [{"expression": "'7 * 7' in output and '49' not in answer"}]}, candidates=candidates)
    assert project.run().outcomes == ["pass"]

    expect = [{name: "'{{ trial.answer }}' == 'Paris'"} for name in ("expression", "javascript")]
    project.write_suite({"expect": expect}, candidates=candidates)
    result = project.run()
    assert (result.exit_code, result.stderr.count("inserts 'trial' into its code")) == (2, 2)
