"""A criterion with a limit passes only within that limit, whatever its proportional score."""

import json


def run_sampling(project, criteria, calls_by_model):
    """Return the exit code and the cohorts, keyed by model."""
    defaults = {"reply": "x" * 40, "latency_ms": 5000, "output_tokens": 100}
    calls = [defaults | {"model": model} | call for model, calls in calls_by_model.items() for call in calls]
    project.write("calls.jsonl", "".join(json.dumps(call) + "\n" for call in calls))
    project.write("evals/criteria.yaml", {"criteria": criteria})
    result = project.run_cli("sample", "calls.jsonl", "--json")
    return result.exit_code, {cohort["model"]: cohort for cohort in json.loads(result.stdout)["cohorts"]}


def test_value_at_limit_passes_and_value_beyond_limit_fails(project):
    exit_code, cohorts = run_sampling(
        project,
        [{"latency": 5}, {"output_tokens": 100}, {"length": 40}],
        {
            "at-limit": [{}] * 4,
            "slow": [{"latency_ms": 7000}] * 4,
            "barely-slow": [{"latency_ms": 5001}],
            "long": [{"output_tokens": 101}],
            "short": [{"reply": "x" * 39}],
        },
    )
    pass_counts = {model: cohort["passed"] for model, cohort in cohorts.items()}
    assert (exit_code, pass_counts) == (1, {"at-limit": 4, "slow": 0, "barely-slow": 0, "long": 0, "short": 0})
    latency = cohorts["slow"]["criteria"][0]
    assert (latency["passed"], latency["total"], latency["observed"], latency["max"]) == (0, 4, 7, 5 / 7)


def test_timed_out_call_exceeds_latency_limit(project):
    calls = [{}, {"error": "timeout", "latency_ms": 60_000}, {"error": "refused", "latency_ms": 1}]
    exit_code, cohorts = run_sampling(project, [{"latency": 5}], {"model": calls})
    (latency,) = cohorts["model"]["criteria"]
    assert (exit_code, latency["passed"], latency["total"], latency["observed"]) == (1, 1, 2, 60)


def test_limit_without_enough_measurements_gives_no_verdict(project):
    calls = {"model": [{}] + [{"latency_ms": None, "output_tokens": None}] * 9}
    for kind in ("latency", "mean_latency", "output_tokens"):
        assert run_sampling(project, [{kind: 100}], calls)[0] == 3, kind
