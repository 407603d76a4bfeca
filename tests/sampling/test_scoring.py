import json

import jsonschema
from pytest import approx
from support.logs import GOOD_REPLY, index_cohorts, make_log_record, run_sample, to_jsonl
from support.project import REPOSITORY

SECONDS_PER_HOUR = 3600


def test_default_criteria_score_latest_interactions_per_model(project):
    valid_fields = {"latency_ms": 1000, "input_tokens": 1000, "output_tokens": 100, "error": None}
    records = [
        make_log_record("gpt-4o-mini", "x" * 28, 5, **valid_fields),
        make_log_record("gpt-4o-mini", "x" * 20, 4, **valid_fields | {"latency_ms": 10_000}),
        make_log_record("gpt-4o-mini", at=3, **valid_fields | {"output_tokens": 4000}),
        make_log_record("gpt-4o-mini", at=2, latency_ms=1000),
        make_log_record("gpt-4o-mini", None, 1, error="timeout", latency_ms=60_000),
        make_log_record("gpt-4o-mini", None, -168 * SECONDS_PER_HOUR, error="too old to count"),
        *(make_log_record("billed", at=offset_seconds, cost_usd=0.25) for offset_seconds in (1, 2)),
        make_log_record("unpriced", "x" * 30, **valid_fields),
    ]
    project.write("log.jsonl", to_jsonl(records))
    record = run_sample(project, "log.jsonl", "./log.jsonl", "--latest", "4")
    jsonschema.validate(record, json.loads((REPOSITORY / "spec/sampling.schema.json").read_text()))
    cohorts = index_cohorts(record)
    assert (list(cohorts), record["exit_code"]) == (["billed", "gpt-4o-mini", "unpriced"], 1)
    mini = cohorts["gpt-4o-mini"]
    assert [mini[key] for key in ("interactions", "samples", "scored", "passed")] == [6, 4, 4, 1]
    metrics = {
        name: [criterion[key] for key in ("state", "passed", "total", "min", "observed")]
        for name, criterion in mini["criteria"].items()
    }
    assert metrics == {
        "reply_present": ["cleared", 4, 4, 1, None],
        "length": ["below", 2, 4, 0.5, 24],
        "latency": ["below", 3, 4, 0.5, 10],
        "output_tokens": ["below", 2, 3, 0.25, 4000],
        "error_rate": ["below", 0, 1, 0, 0.2],
        "mean_latency": ["cleared", 1, 1, 1, 3.25],
    }
    assert mini["criteria"]["length"]["failures"] == ["log.jsonl:1", "log.jsonl:2"]
    assert mini["criteria"]["length"]["mean"] == approx(0.8)
    expected_cost_usd = (3000 * 0.15 + 4200 * 0.6) / 1e6
    assert list(mini["cost"].values()) == [approx(expected_cost_usd), approx(expected_cost_usd / 3), 3, True]
    assert list(cohorts["billed"]["cost"].values()) == [0.5, 0.25, 2, False]
    assert list(cohorts["unpriced"]["cost"].values()) == [None, None, 0, False]
    assert record["judge"] is None

    output = project.run_cli("sample", "--show", "1").stdout
    assert "2 of 4 failed; expected 40 characters, observed 24 characters on average" in output
    assert "expected 5%, observed 20% in 5 interactions over 168 h" in output
    assert "~$0.00099" in output and "unknown" in output


def test_criteria_file_in_evals_is_loaded_and_not_collected_as_suite(project):
    criteria = """
        criteria:
          - {id: ships, contains: 'SHIPPED|caf\u00e9'}
          - not_contains: '(sorry'
          - not_contains: '\\d{3}-\\d{4}'
        min_pass_rate: 0.5
        prices: {mini: {input: 1, output: 2}}
        fields: {reply: data.replies.0}
    """
    project.write("evals/criteria.yaml", criteria)
    project.write("evals/strict.yaml", {"criteria": ["length"]})
    replies = [GOOD_REPLY, "At the cafe\u0301.", "Shipped (SORRY", "Call 555-0100."]
    project.write(
        "log.jsonl",
        to_jsonl(make_log_record(data={"replies": [reply]}, tokens_in=10, tokens_out=5) for reply in replies),
    )
    record = run_sample(project, "log.jsonl", "--latest", "all")
    mini = index_cohorts(record)["mini"]
    pass_counts = {name: criterion["passed"] for name, criterion in mini["criteria"].items()}
    assert pass_counts == {"ships": 3, "not_contains": 3, "not_contains-2": 3}
    assert (mini["passed"], mini["cost"]["total_usd"], record["exit_code"]) == (2, approx(80e-6), 0)
    assert "sorry" not in project.read_report_text()
    project.write_suite({"script": [{"say": "ok"}]})
    assert project.run_pytest("evals", "--eval-lane", "deterministic").exit_code == 0
    assert (project.report / "samplings/1/index.html").is_file()


def test_sampling_without_data_never_passes_and_is_compared_with_previous(project):
    def sample_records(records, *arguments):
        project.write("log.jsonl", to_jsonl(records))
        return project.run_cli("sample", "log.jsonl", *arguments)

    first = sample_records([make_log_record(reply="no"), {"model": "mini", "prompt": "Never answered."}])
    assert first.exit_code == 1
    assert "0 of 2 samples passed" in first.stdout and "log.jsonl:1: 'no'" in first.stdout
    assert sample_records([make_log_record(), make_log_record()]).exit_code == 0
    missing_model = sample_records(
        [make_log_record(), make_log_record(), make_log_record("other", "no")], "--model", "MI*,ghost"
    )
    assert (
        missing_model.exit_code,
        "1 model: no samples" in missing_model.stdout,
        "- ghost" in missing_model.stdout,
    ) == (3, True, True)
    latency_only = sample_records([{"model": "mini", "latency_ms": 5}])
    assert (latency_only.exit_code, "the log has no reply" in latency_only.stdout) == (3, True)
    empty = sample_records([{"level": "info", "message": "started"}])
    assert (empty.exit_code, "no interaction to score" in empty.stdout) == (3, True)
    project.write("patterns.yaml", {"criteria": [{"not_contains": "secret"}, "mean_latency"]})
    all_failed = sample_records([make_log_record(reply=None, status=500)], "--criteria", "patterns.yaml")
    assert all_failed.exit_code == 3
    assert "no criterion could score them" in all_failed.stdout and "too little telemetry" in all_failed.stdout

    listing = json.loads(project.run_cli("sample", "--list", "--json").stdout)
    movements = [sampling["movement"] for sampling in listing["samplings"]][::-1]
    assert movements == ["first run", "+2 passed vs #1", "same as #2", "partial run", None, "#5 failed"]
    assert "2 of 6 samplings" in project.run_cli("sample", "--list", "2").stdout


def test_invalid_input_is_reported_and_nothing_is_stored(project):
    criteria = """
        criteria:
          - lenght: 4
          - {length: 4, latency: 2}
          - contains
          - error_rate: 5
        pass_mark: 70
    """
    project.write("evals/criteria.yaml", criteria)
    result = project.run_cli("sample", "absent.jsonl", "--latest", "0", "--max-cost", "nan", "--field", "replay=x")
    assert result.exit_code == 2
    locations = [line.partition(": ")[0] for line in result.stderr.splitlines()[:-1]]
    file_locations = [f"evals/criteria.yaml:{line}" for line in range(2, 7)]
    assert locations == [*file_locations, "--latest", "--field", "absent.jsonl", "--max-cost"]
    assert "Did you mean 'length'?" in result.stderr

    project.write("evals/criteria.yaml", {"criteria": [{"judge": "It is polite."}]})
    assert "no judge is named" in project.run_cli("sample", "absent.jsonl").stderr

    project.write("evals/criteria.yaml", {"criteria": [{"contains": "(a|aa)+$"}]})
    project.write("log.jsonl", to_jsonl([make_log_record(reply="a" * 80 + "!")]))
    timed_out = project.run_cli("sample", "log.jsonl")
    assert (timed_out.exit_code, "log.jsonl:1: the pattern of 'contains' took more than 1 s" in timed_out.stderr) == (
        2,
        True,
    )
    assert not (project.root / ".evallanes").exists()
