"""`evallanes serve` on SQLite, with its local worker and no prior approval."""

import json
import sqlite3
import zlib

import pytest
from support import judging
from support.provider import RawResponse
from support.web import Server
from workspace.worker.helpers import (
    ANSWER,
    ERROR,
    PROMPT,
    REASON,
    ROWS,
    TRIAL_USD,
    WorkspaceClient,
    create_worker_host,
    get_child_states,
    poll_until,
)


@pytest.fixture
def host(tmp_path):
    with create_worker_host(tmp_path / "here") as instance:
        yield instance


def test_local_worker_lifecycle_from_preview_to_sampling(host):
    api_client = WorkspaceClient(Server(host.project))
    worker = api_client.server.wait_for_ready_worker()["id"]
    selection = assert_previews_and_rejections(api_client, worker)
    assert_server_kill_does_not_stop_run(host, api_client, worker, selection)
    api_client = WorkspaceClient(Server(host.project))
    assert_stale_digest_is_rejected_at_claim_and_submission(host, api_client, worker, selection)
    assert_cap_is_shared_by_all_children(host, api_client, worker)
    assert_published_judge_reason_stays_on_worker(host, api_client, worker)
    assert_check_endpoint_matches_cli(host, api_client, worker)
    assert_approved_log_is_sampled(host, api_client, worker)
    assert api_client.api.post(f"/api/workers/{worker}/revoke").ok
    assert "was revoked" in api_client.server.process.stderr.readline()
    api_client.server.stop()
    with sqlite3.connect(host.project.root / ".evallanes" / "workspace.sqlite") as connection:
        records = connection.execute("SELECT record FROM children UNION ALL SELECT record FROM runs")
        decompressed_records = [zlib.decompress(record, 47).decode() for (record,) in records if record]
        text = "".join([*connection.iterdump(), *decompressed_records])
    for canary in (PROMPT, ANSWER, REASON, ERROR, str(host.project.root.parent)):
        assert canary not in text


def assert_previews_and_rejections(api_client, worker):
    selection, preview = api_client.create_preview(worker)
    one_repeat, two_repeats = preview.json(), api_client.create_preview(worker, repeats=2)[1].json()
    assert (one_repeat["trials"], one_repeat["cap_usd"], two_repeats["trials"]) == (2 * ROWS, 12, 4 * ROWS)
    assert 2 * ROWS * TRIAL_USD < one_repeat["worst_case_usd"] == pytest.approx(two_repeats["worst_case_usd"] / 2)
    assert api_client.create_preview(worker, max_cost_usd=0.001)[1].json()["worst_case_usd"] == 0.001
    for overrides in (
        {"suites": ["evals/suite.yaml"]},
        {"candidates": ["first", "first"]},
        {"repeats": 11},
        {"max_cost_usd": 13},
        {"digest": None},
    ):
        assert api_client.put_evaluation("rejected", selection | overrides).status_code in (400, 422), overrides
    assert api_client.api.post("/api/workers", json={"name": "another"}).status_code == 409
    return selection


def assert_server_kill_does_not_stop_run(host, api_client, worker, selection):
    first = api_client.put_evaluation("first", selection).json()
    assert api_client.put_evaluation("first", selection).json()["number"] == first["number"]
    assert api_client.put_evaluation("first", selection | {"repeats": 2}).status_code == 409
    assert api_client.put_evaluation("stale-at-claim", selection).ok
    host.allow_calls(1)
    api_client.wait_for_finished_trials("first", 1)
    api_client.server.process.kill()
    host.project.wait_for_exit(api_client.server.process)  # Also waits until the worker releases its pipes.
    host.allow_calls(2)


def assert_stale_digest_is_rejected_at_claim_and_submission(host, api_client, worker, selection):
    host.allow_calls(ROWS - 3 + 1)  # The second child has read its files.
    host.write_suite(f"another {PROMPT}")
    host.allow_all_calls()
    assert api_client.wait_for_end("first")["state"] == "completed"
    assert get_child_states(api_client.wait_for_end("stale-at-claim")) == [("failed", "stale")] * 2
    assert list(host.count_paid_calls().values()) == [1] * 2 * ROWS
    poll_until(lambda: api_client.create_preview(worker)[0]["digest"] != selection["digest"])
    response = api_client.put_evaluation("stale", selection)
    assert response.status_code == 409 and "stale" in response.text
    assert api_client.put_evaluation("first", selection).json()["state"] == "completed"


def assert_cap_is_shared_by_all_children(host, api_client, worker):
    host.block_calls()
    host.allow_all_calls()
    cap = 0.008
    # `min_scored` is low enough that a capped run could otherwise pass.
    host.project.write("lanes/live.yaml", {"concurrency": 1, "min_scored": 0.1})
    api_client.start_evaluation("capped", worker, max_cost_usd=cap)
    view = api_client.wait_for_end("capped")
    run = api_client.get_results(view)["run"]
    assert (view["state"], get_child_states(view)) == ("interrupted", [("interrupted", "capped")] * 2)
    assert run["merge_problems"][0] == "The run of first reached the cap after 3 of its 6 trials."
    assert ", 5 SKIP)" in api_client.api.get("/evaluations/capped").text
    assert (
        api_client.api.post("/api/runs", json=api_client.get_results(view)).json()["run"]["headline"]["verdict"]
        == "no_verdict"
    )
    assert {model for model, _ in host.count_paid_calls()} == {"first", "second"}
    assert run["charged_usd"] == pytest.approx(len(host.provider.calls) * TRIAL_USD)
    assert (run["charged_usd"] <= cap, run["cap_usd"], run["status"]) == (True, cap, "capped")
    assert run["verdict"] == "no_verdict"


def assert_published_judge_reason_stays_on_worker(host, api_client, worker):
    project, provider, original_reply = host.project, host.provider, host.provider.reply
    judging.configure_mock_judge(provider, judge=lambda call: judging.format_verdict(False, reason=REASON))
    scenario = {"prompt": PROMPT, "expect": [{"judge": "It is polite."}]}
    suite = project.write_suite(scenario, name="judged", judge=judging.JUDGE, publish=["answers", "reasons"])
    poll_until(lambda: len(api_client.get_worker(worker)["offer"]["suites"]) == 2)
    api_client.start_evaluation("judged", worker, suites=["judged"], candidates=["model"])
    assert api_client.wait_for_end("judged")["counts"]["failed"] == 1
    assert REASON in project.read_report_text()  # Stored only on the worker.
    suite.unlink()
    provider.reply = original_reply


def assert_check_endpoint_matches_cli(host, api_client, worker):
    project = host.project
    host.block_calls()
    unsolved = {"id": "unsolved", "prompt": PROMPT, "solution": "true", "expect": [{"file_contains": {"a": "b"}}]}
    project.write_suite(unsolved, candidates=[{"id": "first", "sandbox": "none"}], name="tasks")
    invalid_suite = project.write("evals/unreadable.yaml", f"scenarios: [{{prompt: '{PROMPT}")
    poll_until(
        lambda: (
            [suite["state"] for suite in api_client.get_worker(worker)["offer"]["suites"]][1:] == ["ready", "broken"]
        )
    )
    report = api_client.api.post("/api/check", json={"worker": worker}).json()
    assert report == json.loads(project.run_cli("check", "--json", env={"CI": "1"}).stdout)
    problems = [(problem["check"], problem["file"]) for problem in report["problems"]]
    assert problems == [("manifest", "evals/unreadable.yaml"), ("solutions", "evals/tasks.yaml")]
    assert api_client.api.post("/api/check", json={"worker": worker, "suites": ["/etc/hostname"]}).status_code in (
        400,
        422,
    )
    api_client.start_evaluation("checked", worker, suites=["suite", "tasks"], check_first=True)
    view = api_client.wait_for_end("checked")
    assert get_child_states(view) == [("completed", None), ("failed", "check_failed"), ("failed", "check_failed")]
    assert not view["checkup"]["ok"] and not host.provider.calls
    invalid_suite.unlink()


def assert_approved_log_is_sampled(host, api_client, worker):
    project = host.project
    replies = [f"{ANSWER} refund", f"{ANSWER} refund", ANSWER]
    lines = [
        json.dumps({"model": "gpt-test", "prompt": PROMPT, "reply": reply, "latency_seconds": latency_seconds})
        for reply, latency_seconds in zip(replies, (5, 7, 7), strict=True)
    ]
    log = project.write("../calls.jsonl", "\n".join(lines))
    project.write("evals/graders.py", "def mentions_refund(answer):\n    return 'refund' in answer\n")
    judge = {"model": "openai/judge", "price": {"input": 1, "output": 1}}
    project.write("evals/criteria.yaml", {"judge": judge, "expect": [{"python": "graders.py:mentions_refund"}]})
    assert project.run_cli("worker", "approve", "--log", f"calls={log}").exit_code == 0
    poll_until(lambda: api_client.get_worker(worker)["offer"]["logs"])
    sampling_request = {
        "kind": "sample",
        "log": "calls",
        "criteria": [{"contains": "refund"}, {"judge": "It is polite."}],
    }
    assert api_client.create_preview(worker, **sampling_request, judge={"base_url": host.provider.url})[
        1
    ].status_code in (
        400,
        422,
    )
    host.provider.reply = RawResponse(400, {"error": {"message": ERROR}})
    api_client.start_evaluation("sampled", worker, **sampling_request)
    view = api_client.wait_for_end("sampled")
    assert view["state"] == "completed"
    (cohort,) = api_client.get_results(view)["cohorts"]
    assert [(criterion["passed"], criterion["total"]) for criterion in cohort["criteria"]] == [(2, 3), (0, 0)]
    assert {call.body["model"] for call in host.provider.calls} == {"judge"}

    api_client.start_evaluation("latency", worker, kind="sample", log="calls", criteria=[{"latency": 5}])
    sampling = api_client.get_results(api_client.wait_for_end("latency"))
    (cohort,) = sampling["cohorts"]
    (latency,) = cohort["criteria"]
    assert (latency["passed"], latency["total"], latency["observed"]) == (1, 3, 7)
    assert (cohort["passed"], sampling["exit_code"]) == (1, 1)

    api_client.start_evaluation("checks", worker, kind="sample", log="calls")
    (cohort,) = api_client.get_results(api_client.wait_for_end("checks"))["cohorts"]
    assert [(result["id"], result["passed"], result["total"]) for result in cohort["criteria"]] == [("python", 2, 3)]

    assert project.run_cli("worker", "approve").exit_code == 0
    host.write_suite()  # An approval pins the digests of the approved files.
    poll_until(lambda: api_client.create_preview(worker)[1].status_code == 409)
    assert "changed since it was approved" in api_client.create_preview(worker)[1].text
