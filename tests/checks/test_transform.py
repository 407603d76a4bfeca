import json

STEPS = """
    def get_field(output, options):
        return output[options["key"]]

    def has_default_options(options="default"):
        return options == "default"

    def is_data(events):
        return [event["name"] for event in events if event["kind"] == "message"] == ["data"]
"""
GET_ITEMS = {"python": {"function": "steps.py:get_field", "options": {"key": "items"}}}

# (entry, expected outcome)
CASES = [
    ({"equals": "open", "transform": {"javascript": "output.status"}}, "pass"),
    ({"not_contains": "secret", "transform": {"javascript": "output.status"}}, "pass"),
    ({"not": {"contains": "open"}, "transform": {"javascript": "output.status"}}, "fail"),
    ({"equals": "[1,2]", "transform": GET_ITEMS}, "pass"),
    ({"python": "steps.py:is_data", "transform": GET_ITEMS}, "pass"),
    ({"python": "steps.py:is_data"}, "fail"),
    ({"equals": "2", "transform": [GET_ITEMS, {"javascript": "output.length"}]}, "pass"),
    ({"not_contains": "secret", "transform": {"javascript": "output.missing"}}, "infra"),
    ({"python": "steps.py:has_default_options"}, "pass"),
    ({"javascript": {"expression": "output.items.length === options.count", "options": {"count": 2}}}, "pass"),
]


def test_a_check_reads_the_result_of_its_transform(project):
    project.write("evals/steps.py", STEPS)
    script = [{"say": json.dumps({"status": "open", "items": [1, 2], "note": "secret"})}]
    project.write_suite(
        *({"id": f"case-{index}", "script": script, "expect": [entry]} for index, (entry, _) in enumerate(CASES))
    )
    assert project.run().outcomes == [outcome for _, outcome in CASES]


def test_invalid_transforms_are_rejected(project):
    project.write("evals/rows.jsonl", json.dumps({"checks": {"contains": "ok", "transform": {"javascript": "1"}}}))
    project.write_suite(
        {"id": "row", "dataset": "rows.jsonl", "expect": ["{{ checks }}"]},
        {"id": "text", "expect": [{"contains": "ok", "transform": "output.status"}]},
        {"id": "column", "expect": [{"contains": "ok", "transform": {"javascript": "'{{ key }}'"}}]},
    )
    output = project.run().output
    assert "a dataset cannot supply a 'transform'" in output
    assert "'transform' is not a `javascript` or `python` function" in output
    assert "the template reads 'key'" in output
