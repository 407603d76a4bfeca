import json
import re
import signal

import yaml
from pytest import approx
from support.logs import GOOD_REPLY, index_cohorts, make_log_record, run_sample, to_jsonl
from support.project import wait_until
from support.provider import MockReply

JUDGE = {"model": "openai/judge", "price": {"input": 1000, "output": 1000}, "max_output_tokens": 10}
POLITENESS_CRITERIA = {"criteria": [{"id": "polite", "judge": "It is polite."}], "judge": JUDGE}


def get_call_purpose(call):
    return call.body["response_format"]["json_schema"]["name"]


def build_judge_reply(call):
    is_rude = "rude" in call.prompt
    winner_match = re.search(r'label="(\w)">\n2 of 2', call.prompt)
    replies = {
        "score": {"reason": "PROSE-reason", "score": 0.2 if is_rude else 0.9, "pass": not is_rude},
        "verdict": {"reason": "PROSE-rationale", "winner": winner_match[1] if winner_match else "tie"},
        "recommend": {"recommendation": "PROSE-advice"},
        "define": {"criteria": [{"name": f"PROSE {index}", "rubric": f"It does thing {index}."} for index in range(3)]},
    }
    return json.dumps(replies[get_call_purpose(call)])


def test_judge_scores_and_compares_and_its_text_is_only_printed_locally(project, provider):
    records = [
        make_log_record("kind", prompt="CANARY-prompt"),
        make_log_record("kind"),
        make_log_record("curt"),
        make_log_record("curt", "CANARY-rude"),
        make_log_record("curt", ""),
    ]
    project.write(
        "log.jsonl",
        to_jsonl(
            [*records, make_log_record("CANARY@example.com", user="CANARY-user", id="CANARY-id", error="CANARY-error")]
        ),
    )
    project.write("evals/criteria.yaml", POLITENESS_CRITERIA)
    provider.reply = build_judge_reply
    local_result = project.run_cli("sample", "log.jsonl")
    assert local_result.exit_code == 1
    for text in "PROSE-reason", "PROSE-rationale", "PROSE-advice", "CANARY-rude", "The judge prefers kind.":
        assert text in local_result.stdout
    assert any("CANARY-prompt" in call.prompt for call in provider.calls)

    record = json.loads((project.report / "samplings/1/results.json").read_text())
    assert record["judge"]["calls_by_purpose"] == {"score": 4, "verdict": 2, "recommend": 1}
    assert (record["judge"]["cost_usd"], record["cost"]["total_usd"]) == (approx(7 * 0.015), None)
    curt_criterion = index_cohorts(record)["curt"]["criteria"]["polite"]
    assert [curt_criterion[key] for key in ("passed", "total", "min", "max")] == [1, 3, 0, 0.9]

    ci_result = project.run_cli("sample", "log.jsonl", env={"CI": "1"})
    stored_bytes = b"".join(path.read_bytes() for path in (project.root / ".evallanes").rglob("*") if path.is_file())
    assert "same as #1" in ci_result.stdout
    assert not re.search("CANARY|PROSE|It is polite", ci_result.output + stored_bytes.decode(errors="replace"))


def test_samples_unscored_by_judge_never_pass(project, provider):
    project.write("log.jsonl", to_jsonl(make_log_record(at=offset_seconds) for offset_seconds in range(6)))
    project.write(
        "evals/criteria.yaml", POLITENESS_CRITERIA | {"criteria": ["reply_present", *POLITENESS_CRITERIA["criteria"]]}
    )
    result_without_key = project.run_cli("sample", "log.jsonl", env={"OPENAI_API_KEY": None})
    assert (result_without_key.exit_code, provider.calls, "Export OPENAI_API_KEY." in result_without_key.stdout) == (
        3,
        [],
        True,
    )

    provider.reply = lambda call: (
        MockReply(build_judge_reply(call), usage=(900, 10)) if len(provider.calls) > 1 else "Looks fine."
    )
    record = run_sample(project, "log.jsonl", "--max-cost", "4")
    criterion = index_cohorts(record)["mini"]["criteria"]["polite"]
    assert record["exit_code"] == 3 and 0 < record["judge"]["cost_usd"] <= 4
    assert criterion["unscored"] == {"judge_failed": 1, "cap_reached": 6 - len(provider.calls)}


def test_generated_criteria_are_saved_and_reused(project, provider):
    project.write("log.jsonl", to_jsonl([make_log_record()]))
    path = project.write("evals/criteria.yaml", "# User comment.\n" + yaml.safe_dump({"judge": JUDGE}))
    provider.reply = build_judge_reply
    first, second = (run_sample(project, "log.jsonl", "--draft", "Answers about orders.") for _ in range(2))
    assert first["judge"]["calls_by_purpose"] == {"define": 1, "score": 3}
    assert (second["judge"]["calls_by_purpose"], second["movement"], second["exit_code"]) == (
        {"score": 3},
        "same as #1",
        0,
    )
    assert GOOD_REPLY in provider.calls[0].prompt and "Answers about orders." in provider.calls[0].prompt
    assert path.read_text().startswith("# User comment.\n") and len(yaml.safe_load(path.read_text())["drafted"]) == 3
    assert "PROSE" not in project.read_report_text()


def test_interrupted_sampling_is_recorded_as_failed(project, provider):
    project.write("log.jsonl", to_jsonl([make_log_record()]))
    project.write("evals/criteria.yaml", POLITENESS_CRITERIA)
    provider.reply = MockReply("late", delay=600)
    exit_codes = []
    for call_count, signal_number in enumerate((signal.SIGTERM, signal.SIGKILL), 1):
        process = project.start("sample", "log.jsonl")
        wait_until(lambda call_count=call_count: len(provider.calls) == call_count)
        process.send_signal(signal_number)
        exit_codes.append(project.wait_for_exit(process).exit_code)
    samplings = json.loads(project.run_cli("sample", "--list", "--json").stdout)["samplings"]
    assert exit_codes == [143, -9]
    assert [(sampling["status"], sampling["failure"], sampling["judge"]["cost_usd"]) for sampling in samplings] == [
        ("failed", "killed", None),
        ("failed", "interrupted", None),
    ]
