"""The `json` check."""

import json

OUTPUT = {"ok": True, "count": 1, "note": None, "code": "17", "a.b": {"c": 2}, "items": [{"id": 17, "sku": "PRIVATE"}]}
FAILURE_BY_CHECK = [
    ("{ok: true, count: 1.0, note: null, code: '17', a.b.c: 2, items.0.id: 17, items.-1: {id: 17}}", None),
    ("{items: [{id: 17}]}", None),
    ("{count: '{{ one }}', ok: '{{ flag }}', code: '{{ code }}'}", None),
    ("{ok: 1}", "other_json_value"),
    ("{ok: '{{ one }}'}", "other_json_value"),
    ("{count: true}", "other_json_value"),
    ("{code: 17}", "other_json_value"),
    ("{items: []}", "other_json_value"),
    ("{items.0: {}}", "other_json_value"),
    ("{items.0.sku: UNPUBLISHED}", "other_json_value"),
    ("{absent: null}", "json_path_missing"),
    ("{items.1.id: 17}", "json_path_missing"),
    ("{note.deeper: null}", "json_path_missing"),
]


def test_json_check_compares_typed_values_and_publishes_none(project):
    answer = json.dumps(OUTPUT)
    fenced = f"```json\n{answer}\n```"
    cases = [(answer, f"json: {paths}", failure) for paths, failure in FAILURE_BY_CHECK]
    cases += [
        ("Refunded.", "json: {ok: true}", "not_json_collection"),
        ("Refunded.", "not: {json: {ok: true}}", "not_json_collection"),
        (fenced, "json: {ok: true}", "fenced_json"),
        (fenced, "json: {paths: {ok: true}, fenced: true}", None),
    ]
    project.write("evals/rows.csv", "one,flag,code\n1,TRUE,17\n")
    scenarios = "\n".join(
        f"- {{id: s{index:02}, dataset: rows.csv, prompt: Hi, script: [say: {json.dumps(text)}], expect: [{check}]}}"
        for index, (text, check, _) in enumerate(cases)
    )
    project.write("evals/suite.yaml", f"candidates: [{{id: m, model: openai/gpt-test}}]\nscenarios:\n{scenarios}")
    trials = sorted(project.run().trials, key=lambda trial: trial["scenario"])
    assert [trial["checks"][0].get("miss") for trial in trials] == [failure for _, _, failure in cases]
    assert not any(value in project.read_report_text() for value in ("PRIVATE", "UNPUBLISHED"))
