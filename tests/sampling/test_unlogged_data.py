import json

from jsonschema import Draft202012Validator
from support.logs import index_cohorts, make_log_record, run_sample, to_jsonl

from evallanes.schemas import build_schemas

PYTHON_HELPERS = """
def has_no_secret(context):
    return "secret" not in " ".join(context)
def count_calls(trial):
    return len(trial.tool_calls)
"""
PYTHON_GRADERS = """
from log_helpers import count_calls, has_no_secret
def has_no_calls(trial):
    return count_calls(trial) == 0
def has_answer(trial):
    return bool(vars(trial)["answer"])
"""


def test_indirect_read_of_unlogged_data_is_unscored(project):
    records = [make_log_record(reply="a"), make_log_record(reply="b", context=["passage"], tool_calls=0)]
    project.write("log.jsonl", to_jsonl(records))
    project.write("log_helpers.py", PYTHON_HELPERS)
    project.write("evals/graders.py", PYTHON_GRADERS)
    project.write("evals/graders.mjs", 'export const hasNoCalls = (trial) => !trial["tool_calls"]?.length;')
    checks = [
        {"id": "reexported", "python": "graders.py:has_no_secret"},
        {"id": "helper", "python": "graders.py:has_no_calls"},
        {"id": "subscript", "javascript": {"function": "graders.mjs:hasNoCalls"}},
        {"id": "answer", "python": "graders.py:has_answer"},
    ]
    project.write("evals/criteria.yaml", {"expect": checks})
    criteria = index_cohorts(run_sample(project, "log.jsonl"))["mini"]["criteria"]
    assert {name: (result["passed"], result["total"]) for name, result in criteria.items()} == {
        "reexported": (1, 1),
        "helper": (1, 1),
        "subscript": (1, 1),
        "answer": (2, 2),
    }


def test_criteria_schema_describes_checks():
    validator = Draft202012Validator(json.loads(build_schemas()["criteria.schema.json"]))
    checks = [{"id": "a", "not": {"regex": "x"}}, {"faithfulness": {"threshold": 0.8}}, {"contains": ["a", "b"]}]
    validator.validate({"criteria": ["reply_present", {"latency": 8}, *checks], "expect": checks})
    assert not validator.is_valid({"expect": [{"similar": {"text": "a", "threshold": 8}}]})
    assert not validator.is_valid({"criteria": [{"latency": -1}]})
