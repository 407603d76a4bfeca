"""A command that has no --resume option requests only the missing verdicts when it is rerun after an interruption."""

import json
import signal

import pytest
from support.judging import JUDGE, configure_mock_judge, extract_tag, format_verdict, pop_call_counts
from support.logs import make_log_record, to_jsonl
from support.project import wait_until
from support.provider import HANG, RawResponse
from support.stores import read_store_bytes

AGREE_ARGUMENTS = ["judge", "agree", "labels.csv", "--rubric=Says ok", "--json"]
SAMPLE_ARGUMENTS = ["sample", "log.jsonl", "--json"]


def interrupt_after_verdicts(project, provider, arguments, verdict_count, signal_number):
    """With a concurrency of 1, the call that hangs is sent after the earlier verdicts are committed."""
    provider.set_reply_sequence(*[format_verdict()] * verdict_count, HANG)
    process = project.start(*arguments)
    wait_until(lambda: len(provider.calls) == verdict_count + 1)
    process.send_signal(signal_number)
    project.wait_for_exit(process)
    provider.calls.clear()


@pytest.mark.parametrize(
    ("arguments", "signal_number", "is_ci"),
    [
        (AGREE_ARGUMENTS, signal.SIGINT, False),
        (AGREE_ARGUMENTS, signal.SIGKILL, True),
        (SAMPLE_ARGUMENTS, signal.SIGTERM, False),
    ],
)
def test_verdicts_are_reused_only_by_first_rerun_after_signal(project, provider, arguments, signal_number, is_ci):
    project.env["CI"] = "true" if is_ci else None
    project.write("lanes/live.yaml", {"concurrency": 1})
    project.write("evals/candidates.yaml", {"judge": JUDGE, "candidates": [{"id": "m", "model": "openai/gpt-5-mini"}]})
    project.write("evals/criteria.yaml", {"criteria": [{"judge": "Says ok"}], "judge": JUDGE})
    project.write("labels.csv", "answer,label\n" + "ok,pass\n" * 5)
    project.write("log.jsonl", to_jsonl(make_log_record(reply=f"ok {n}", at=n) for n in range(5)))
    interrupt_after_verdicts(project, provider, arguments, 3, signal_number)
    assert (b"PRIVATE-REASON" in read_store_bytes(project)) is not is_ci

    configure_mock_judge(provider)
    repeated = project.run_cli(*arguments)
    assert (repeated.exit_code, pop_call_counts(provider), json.loads(repeated.stdout)["judge"]["calls"]) == (
        0,
        (0, 2),
        2,
    )
    assert b"PRIVATE-REASON" not in read_store_bytes(project)
    assert (project.run_cli(*arguments).exit_code, pop_call_counts(provider)) == (0, (0, 5))


def test_rule_after_outage_requests_only_missing_order(project, provider):
    project.write_suite(candidates=[{"id": name, "model": f"openai/{name}"} for name in ("old", "new")], judge=JUDGE)
    configure_mock_judge(provider, agent=lambda call: f"ok from {call.body['model']}")
    project.run_live()
    provider.set_reply_sequence(
        json.dumps({"reason": "Better.", "winner": "A"}), RawResponse(503, headers={"x-should-retry": "false"})
    )
    assert "Repeat the command to pay only for the rest" in project.run_cli("judge", "rule", "old", "new").stdout
    provider.calls.clear()
    provider.reply = json.dumps({"reason": "Better.", "winner": "B"})
    repeated = project.run_cli("judge", "rule", "old", "new", "--json")
    assert (pop_call_counts(provider), [pair["winner"] for pair in json.loads(repeated.stdout)["pairs"]]) == (
        (0, 1),
        ["old"],
    )


def test_regrade_killed_between_two_judges_keeps_first_verdict(project, provider):
    project.write_suite()
    project.run_live()
    provider.calls.clear()
    project.write_suite({"expect": [{"judge": "First ok"}, {"judge": "Second ok"}]}, judge=JUDGE)
    interrupt_after_verdicts(project, provider, ["regrade", "1"], 1, signal.SIGKILL)
    configure_mock_judge(provider)
    assert project.run_cli("regrade", "1").outcomes == ["pass"]
    assert [extract_tag(call, "rubric") for call in provider.calls] == ["Second ok"]
