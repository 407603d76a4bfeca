"""Interaction logs, and `evallanes sample` run on them."""

import json

GOOD_REPLY = "Your order has shipped, and should reach you by Tuesday."
START_TIMESTAMP = 1_790_000_000


def make_log_record(model="mini", reply=GOOD_REPLY, at=0, **fields):
    return {"timestamp": START_TIMESTAMP + at, "model": model, "prompt": "Where is it?", "response": reply, **fields}


def to_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def run_sample(project, *arguments, **kwargs):
    result = project.run_cli("sample", *arguments, "--json", **kwargs)
    assert result.stdout, result.stderr
    record = json.loads(result.stdout)
    assert record["exit_code"] == result.exit_code
    return record


def index_cohorts(record):
    """Return the cohorts of `record` keyed by model, with their criteria keyed by id."""
    return {
        cohort["model"]: cohort | {"criteria": {result["id"]: result for result in cohort["criteria"]}}
        for cohort in record["cohorts"]
    }
