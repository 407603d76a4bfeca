"""After any interruption, a resume pays only for the calls that had not finished."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from support.judging import JUDGE, configure_mock_judge, extract_tag, format_verdict, is_judge_call, pop_call_counts
from support.project import API_KEY, REPOSITORY, wait_until
from support.provider import HANG, MockReply, RawResponse
from support.stores import read_store_bytes

OUTAGE = RawResponse(503, headers={"x-should-retry": "false"})
TWO_JUDGES = [{"judge": "First ok"}, {"judge": "Second ok"}]
AGENT_COST_USD, JUDGE_COST_USD = 15e-6, 120e-6
VOLATILE_AGENT = """
    import datetime, json, os, sys, urllib.request, uuid

    def call_model(messages):
        body = json.dumps({"model": "gpt-test", "messages": messages, "stream": True}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        lines = [line[6:] for line in urllib.request.urlopen(request) if line.startswith(b"data: {")]
        return "".join(choice["delta"].get("content") or "" for line in lines for choice in json.loads(line)["choices"])

    context = f"{uuid.uuid4()} {os.getcwd()} {datetime.datetime.now().isoformat()}"
    messages = [{"role": "system", "content": context}, {"role": "user", "content": sys.stdin.read()}]
    echoed = call_model(messages)
    assert echoed == context, echoed
    print(call_model([*messages, {"role": "assistant", "content": echoed}, {"role": "user", "content": "Next."}]))
"""


def is_second_judge(call):
    return is_judge_call(call) and extract_tag(call, "rubric").startswith("Second")


def configure_second_judge_reply(provider, second_judge_reply):
    def build_reply(call):
        if is_second_judge(call):
            return second_judge_reply
        if is_judge_call(call):
            return MockReply(format_verdict(), usage=(100, 20))
        return MockReply(f"ok, {call.prompt}", reasoning="PRIVATE-REASONING")

    provider.reply = build_reply


def test_judge_outage_keeps_replies_with_their_cost_usage_and_latency(project, provider):
    scenarios = [{"id": name, "prompt": name, "expect": [{"judge": "Says ok"}]} for name in ("fast", "slow")]
    project.write_suite(*scenarios, judge=JUDGE)
    counter = iter(range(100))
    configure_mock_judge(
        provider,
        lambda call: OUTAGE,
        lambda call: MockReply(f"ok {next(counter)}", delay=0.3 if call.prompt == "slow" else 0),
    )
    assert project.run_live("--repeats", "2").causes == ["judge_unavailable"] * 4
    assert pop_call_counts(provider) == (4, 4)
    assert project.run_live("--repeats", "2", "--max-cost", "0.0001").summary["status"] == "capped"

    configure_mock_judge(provider)
    resumed = project.run_live("--repeats", "2", "--resume", env={"OPENAI_API_KEY": "another-dummy-key"})
    answers = {extract_tag(call, "answer") for call in provider.calls}
    assert (resumed.outcomes, answers, pop_call_counts(provider)) == (
        ["pass"] * 4,
        {f"ok {n}" for n in range(4)},
        (0, 4),
    )
    assert {(trial["cost_usd"], trial["usage"]["input"], trial["replies"]) for trial in resumed.trials} == {
        (AGENT_COST_USD, 10, "live")
    }
    assert all(trial["seconds"] >= 0.29 for trial in resumed.trials if trial["scenario"] == "slow")
    assert resumed.summary["charged_usd"] == pytest.approx(4 * (AGENT_COST_USD + JUDGE_COST_USD))


def test_new_run_does_not_reuse_replies_and_deletes_superseded_replies(project, provider):
    project.write_suite({"expect": TWO_JUDGES}, judge=JUDGE)
    configure_second_judge_reply(provider, OUTAGE)
    project.run_live()
    assert (pop_call_counts(provider), b"PRIVATE-REASONING" in read_store_bytes(project)) == ((1, 2), True)
    configure_mock_judge(provider)
    rerun = project.run_live()
    assert (rerun.outcomes, pop_call_counts(provider), "Run #1 of the same selection" in rerun.stdout) == (
        ["pass"],
        (1, 2),
        True,
    )
    assert b"PRIVATE-REASONING" not in read_store_bytes(project)


@pytest.mark.parametrize(
    ("program", "signal_number"),
    [("evallanes", signal.SIGKILL), ("evallanes", signal.SIGINT), ("pytest", signal.SIGTERM)],
)
def test_signal_between_two_judges_keeps_reply_and_first_verdict(project, provider, program, signal_number):
    arguments = ["evals", "--eval-record"] if program == "pytest" else ["run", "--lane=live"]
    project.write_suite({**project.write_dataset(3), "expect": TWO_JUDGES}, judge=JUDGE)
    configure_second_judge_reply(provider, HANG)
    process = project.start(*arguments, program=program)
    wait_until(lambda: len(provider.calls) == 9)
    process.send_signal(signal_number)
    project.wait_for_exit(process)
    pop_call_counts(provider)

    configure_mock_judge(provider)
    resumed = project.run_cli(*arguments, "--eval-resume" if program == "pytest" else "--resume", program=program)
    assert (resumed.outcomes, pop_call_counts(provider)) == (["pass"] * 3, (0, 3))
    assert {(trial["cost_usd"], trial["judge"]["input_tokens"]) for trial in resumed.trials} == {(AGENT_COST_USD, 200)}
    assert (resumed.summary["judge"]["input_tokens"], resumed.summary["cost_usd"]) == (
        600,
        pytest.approx(3 * AGENT_COST_USD),
    )
    assert b"PRIVATE-REASONING" not in read_store_bytes(project)
    if program == "pytest":
        assert (project.run().outcomes, provider.calls) == (["pass"] * 3, [])


def test_cap_reached_between_agent_and_judge_charges_reply_once(project, provider):
    judge = {"model": "openai/gpt-judge", "price": {"input": 10, "output": 0}}
    project.write_suite({"expect": [{"judge": "Says ok"}]}, judge=judge)
    configure_mock_judge(provider, agent=lambda call: "ok " * 10_000)
    assert (project.run_live("--max-cost", "0.1").causes, pop_call_counts(provider)) == (["budget"], (1, 0))
    resumed = project.run_live("--max-cost", "1", "--resume")
    assert (resumed.outcomes, pop_call_counts(provider)) == (["pass"], (0, 1))
    assert resumed.summary["charged_usd"] == pytest.approx(AGENT_COST_USD + 0.001)


def test_resume_of_multi_call_trial_reuses_replies_despite_new_uuids_times_and_paths(project, provider):
    project.write("agent.py", VOLATILE_AGENT)
    agent = {"agent": "command", "command": ["python", "-S", "agent.py"], "sandbox": "none"}
    project.write_suite(candidates=[agent])
    provider.reply = lambda call: OUTAGE if call.turn else call.history[0]["content"]
    assert (project.run_live().causes, len(provider.calls)) == (["outage"], 2)
    provider.reply = "ok"
    resumed = project.run_live("--resume")
    assert (resumed.outcomes, [call.turn for call in provider.calls]) == (["pass"], [0, 1, 1])
    assert (resumed.trial["requests"], resumed.trial["cost_usd"]) == (2, 2 * AGENT_COST_USD)


def test_secret_is_not_stored_and_redacted_reply_is_not_reused(project, provider):
    secret = "anthropic-dummy-key-0123"
    project.write_suite(
        {"prompt": f"Use {API_KEY}.", "expect": [{"judge": "Says ok"}]}, judge=JUDGE | {"api_key_env": "JUDGE_KEY"}
    )
    configure_mock_judge(provider, lambda call: OUTAGE, lambda call: f"ok {secret}")
    project.run_live(env={"JUDGE_KEY": secret})
    store_bytes = read_store_bytes(project)
    assert (pop_call_counts(provider), API_KEY.encode() in store_bytes, secret.encode() in store_bytes) == (
        (1, 1),
        False,
        False,
    )
    configure_mock_judge(provider)
    assert (project.run_live("--resume", env={"JUDGE_KEY": secret}).outcomes, pop_call_counts(provider)) == (
        ["pass"],
        (1, 1),
    )


def test_ci_stores_scores_without_text_and_resume_prints_notice(project, provider):
    project.env["CI"] = "true"
    project.write_suite({"expect": TWO_JUDGES}, judge=JUDGE)
    configure_second_judge_reply(provider, OUTAGE)
    project.run_live()
    store_bytes = read_store_bytes(project)
    assert (pop_call_counts(provider), b"PRIVATE" in store_bytes, b"Hello." in store_bytes) == ((1, 2), False, False)
    configure_mock_judge(provider)
    resumed = project.run_live("--resume")
    assert (resumed.outcomes, pop_call_counts(provider)) == (["pass"], (1, 1))
    assert "CI is set, so no model reply was stored" in resumed.stdout


def test_experiment_retry_after_judge_outage_reuses_replies_when_ci_is_set(project, provider):
    project.write_suite(
        {**project.write_dataset(2), "expect": [{"judge": "Says ok"}]},
        candidates=[{"id": "old"}, {"id": "new"}],
        judge=JUDGE,
    )
    judge_replies = iter([OUTAGE] * 3)
    configure_mock_judge(provider, lambda call: next(judge_replies, format_verdict()))
    arguments = ["--baseline=old", "--challenger=new", "--lane=live", "--repeats=1", "--min-tasks=2", "--json"]
    trials = json.loads(project.run_cli("experiment", *arguments, env={"CI": "true"}).stdout)["trials"]
    assert ([trial["outcome"] for trial in trials], pop_call_counts(provider)) == (["pass"] * 4, (4, 7))


def test_format_1_store_is_migrated_and_then_keeps_replies(project, provider):
    shutil.copytree(REPOSITORY / "tests/formats/1/stores", project.root / ".evallanes")

    def read_attempts():
        with closing(sqlite3.connect(project.root / ".evallanes/store.sqlite")) as connection:
            return connection.execute("SELECT * FROM attempts").fetchall()

    old_attempts = read_attempts()
    project.write_suite({"expect": [{"judge": "Says ok"}]}, judge=JUDGE)
    configure_mock_judge(provider, lambda call: OUTAGE)
    project.run_live()
    configure_mock_judge(provider)
    assert (project.run_live("--resume").outcomes, pop_call_counts(provider)) == (["pass"], (1, 2))
    assert old_attempts and read_attempts()[: len(old_attempts)] == old_attempts


def test_openrouter_is_limited_to_hosts_within_reserved_price(project, provider):
    price = {"input": 0.25, "output": 2}
    routing = {"default": {}, "ordered": {"order": ["a"]}, "explicit": {"max_price": {"prompt": 0.1}}}
    candidates = [
        {"id": name, "model": f"openrouter/{name}", "price": price, "params": {"provider": options} if options else {}}
        for name, options in routing.items()
    ]
    project.write_suite(candidates=[*candidates, {}])
    project.run_live(env={"OPENROUTER_API_KEY": "dummy"})
    max_price = {"max_price": {"prompt": 0.25, "completion": 2}}
    assert {call.body["model"]: call.body.get("provider") for call in provider.calls} == {
        "default": max_price,
        "ordered": {"order": ["a"], **max_price},
        "explicit": {"max_price": {"prompt": 0.1}},
        "gpt-test": None,
    }
