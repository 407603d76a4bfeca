"""Recording and replaying the built-in agent: the files, and what makes them stale."""

import json
import shutil
import signal

import pytest
from support.project import API_KEY, wait_until
from support.provider import HANG, MockReply, RawResponse

OFFLINE = {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None}
LOOKUP = {"name": "lookup", "description": "Find an order", "parameters": {"order": "integer"}, "returns": "found it"}


def get_recordings_directory(project):
    return project.root / "evals/suite.recordings"


def read_recording_files(project):
    return {
        str(path.relative_to(get_recordings_directory(project))): path.read_text()
        for path in get_recordings_directory(project).rglob("*.json")
    }


def read_recordings_text(project):
    return "\n".join(read_recording_files(project).values())


def reply_in_two_turns(call):
    return (
        MockReply(calls=[("lookup", {"order": 17})])
        if call.turn == 0
        else MockReply(f"ok {call.prompt}", usage=(70, 7))
    )


@pytest.mark.parametrize("model", ["openai/gpt-test", "anthropic/claude-test"])
def test_trials_replay_in_any_order_without_api_key(project, provider, model):
    provider.reply = reply_in_two_turns
    scenario = {**project.write_dataset(8), "tools": [LOOKUP], "expect": [{"equals": "ok case {{ n }}"}]}
    project.write_suite(scenario, candidates=[{"model": model, "stream": True}])
    record_result = project.run("--record")
    assert record_result.outcomes == ["pass"] * 8
    assert "8 written" in record_result.output
    assert "contain prompts and model output" in record_result.output

    project.write_suite(scenario, candidates=[{"model": model}])
    replay_result = project.run("--seed", "5", "--concurrency", "3", env=OFFLINE)
    assert (replay_result.exit_code, len(provider.calls), replay_result.summary["cost_usd"]) == (0, 16, 0)
    assert {(trial["replies"], trial["usage"]["input"]) for trial in replay_result.trials} == {("recorded", 80)}
    assert project.run_pytest("evals", "--eval-lane", "deterministic", env=OFFLINE).exit_code == 0


def test_mismatch_reports_changed_part_and_only_stale_trials_are_rerecorded(project, provider):
    provider.reply = reply_in_two_turns
    candidate_edits = {
        "same": ({}, None),
        "model": ({"model": "openai/other"}, "model"),
        "system": ({"system": "Be private."}, "system prompt"),
        "params": ({"params": {"temperature": 1}}, "settings"),
    }
    scenario_edits = {
        "tools": ({"tools": [LOOKUP | {"description": "Seek"}]}, (1, "tool list", None)),
        "prompt": ({"prompt": "Order 0b6c1a52-5d4e-4f0a-9c1b-000000000002"}, (1, "message", 1)),
        "result": ({"tools": [LOOKUP | {"returns": "lost it"}]}, (2, "message", 3)),
    }

    def write_suite_version(*, is_edited):
        base_scenario = {"prompt": "Order 0b6c1a52-5d4e-4f0a-9c1b-000000000001", "tools": [LOOKUP]}
        scenarios = [
            base_scenario | {"id": name, "candidates": "same"} | (edit if is_edited else {})
            for name, (edit, _) in scenario_edits.items()
        ]
        candidates = [
            {"id": name, "system": "Be brief."} | (edit if is_edited else {})
            for name, (edit, _) in candidate_edits.items()
        ]
        project.write_suite(base_scenario, *scenarios, candidates=candidates)

    write_suite_version(is_edited=False)
    project.run("--record")
    write_suite_version(is_edited=True)
    provider.calls.clear()
    stale_result = project.run(env={"CI": "1"})
    assert (stale_result.exit_code, provider.calls) == (1, [])
    assert [trial["stale"] and tuple(trial["stale"].values()) for trial in stale_result.trials] == [
        *(part and (1, part, None) for _, part in candidate_edits.values()),
        *(expected for _, expected in scenario_edits.values()),
    ]
    assert "--record" in stale_result.output
    assert "private" not in stale_result.output + project.read_report_text().replace("private transcript", "")
    assert "recorded «Be brief.», sent «Be private.»" in project.run("--candidate", "system").output

    rerecord_result = project.run("--record")
    assert "6 written; 1 already current" in rerecord_result.output
    assert len(provider.calls) == 11  # The first request of "result" is unchanged.
    assert project.run().exit_code == 0


def test_replay_is_regraded_with_recorded_cost(project, provider):
    provider.reply = MockReply("cat", usage=(1000, 1000))
    project.write_suite({"expect": [{"contains": "dog"}]})
    assert project.run("--record").causes == ["check_failed"]
    assert "delete its file" in project.run("--record").output
    project.write_suite({"expect": [{"contains": "cat"}, {"max_cost_usd": 0.003}, {"max_cost_usd": 0.001}]})
    assert [check["passed"] for check in project.run().trial["checks"]] == [True, True, False]
    assert len(provider.calls) == 1


def test_repeats_do_not_share_recordings(project, provider):
    provider.set_reply_sequence("ok", "no", "ok")
    project.write_suite()
    recorded_causes = project.run("--record", "--repeats", "2").causes
    assert project.run("--repeats", "3").causes == [*recorded_causes, "recording_missing"]
    project.write_suite({"prompt": "Changed."})
    project.run("--record")
    assert project.run("--repeats", "2").causes == [None, "recording_stale"]


def test_repeated_blocks_are_stored_once_and_old_text_is_removed(project, provider):
    provider.reply = lambda call: MockReply(calls=[("lookup", {"order": 1})]) if call.turn < 3 else "ok"
    scenario = {**project.write_dataset(4), "tools": [LOOKUP]}
    project.write_suite(
        scenario, {"id": "gone", "prompt": "Abandoned."}, candidates=[{"system": "First rule.\nSecond rule."}]
    )
    project.run("--record")
    text = read_recordings_text(project)
    assert [text.count(fragment) for fragment in ("First rule.", "Find an order", "case 3")] == [1, 1, 1]
    assert '"Second rule."' in [line.strip() for line in text.splitlines()]

    original_files = read_recording_files(project)
    shutil.rmtree(get_recordings_directory(project))
    project.run("--record")
    assert read_recording_files(project) == original_files

    project.write_suite(scenario, candidates=[{"system": "New rule."}])
    project.run("--record", "--limit", "1")
    assert project.run().causes == [None, *["recording_stale"] * 3]
    assert "evallanes prune" in project.run("--record").output
    project.run_cli("prune")
    assert not any(fragment in read_recordings_text(project) for fragment in ("First rule.", "Abandoned."))


def test_credentials_and_redacted_text_are_not_written_to_disk(project, provider):
    def echo_credentials(call):
        message = {"role": "assistant", "content": f"ok {call.prompt} {call.headers['authorization']}"}
        body = {"choices": [{"message": message}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
        return RawResponse(200, body, {"set-cookie": "crumb=made-up-cookie"})

    provider.reply = echo_credentials
    scenario = {"prompt": "Write to ann@example.com", "expect": [{"contains": "ok Write to ann@example.com"}]}
    project.write_suite(scenario)
    project.run("--record")
    assert [
        fragment in read_recordings_text(project) for fragment in (API_KEY, "made-up-cookie", "ann@example.com")
    ] == [False, False, True]
    project.write_suite(scenario, candidates=[{"recording": {"redact": [r"\w+@\w+\.com"]}}])
    assert project.run().causes == ["recording_stale"]
    project.run("--record")
    assert not any(
        fragment in read_recordings_text(project) for fragment in (API_KEY, "made-up-cookie", "ann@example.com")
    )
    assert project.run(env=OFFLINE).exit_code == 0


def test_invalid_patterns_are_reported_together_and_slow_pattern_times_out(project, provider):
    project.write_suite(candidates=[{"recording": {"ignore": ["(", ".+", "x*"], "redact": [r"\w+"]}}])
    rejected_result = project.run("--record")
    assert (rejected_result.exit_code, provider.calls) == (2, [])
    assert "4 problems" in rejected_result.output
    project.write_suite({"prompt": "x" * 60 + "!"}, candidates=[{"recording": {"redact": ["(x|xx)+$"]}}])
    timeout_result = project.run("--record")
    assert (timeout_result.causes, get_recordings_directory(project).exists()) == (["bad_recording"], False)
    assert "nested quantifiers" in timeout_result.output


def test_arbitrary_ids_map_to_distinct_files_in_recordings_directory(project, provider):
    provider.reply = lambda call: call.prompt
    names = ["a", "A", "../a", "a@1", "a+2", "con", "_blocks", "é" * 150, "é" * 149, "a.functions", "."]
    project.write("evals/rows.json", json.dumps([{"id": name} for name in names]).encode())
    scenario = {"dataset": "rows.json", "prompt": "<{{ id }}>", "expect": [{"equals": "<{{ id }}>"}]}
    project.write_suite(*(scenario | {"id": name} for name in ("..", "_blocks")), candidates=[{"id": "a"}, {"id": "A"}])
    assert project.run("--record").exit_code == 0
    assert len({name.lower() for name in read_recording_files(project)}) == 4 * len(names)
    assert "44 already current" in project.run("--record").output


def test_provider_errors_and_budget_errors_are_not_recorded(project, provider):
    provider.reply = RawResponse(401)
    project.write_suite()
    failed_result = project.run("--record")
    assert failed_result.causes == ["unqualified"]
    assert "1 not written" in failed_result.output
    assert project.run("--record", "--max-cost", "0.000001").causes == ["budget"]
    assert not get_recordings_directory(project).exists()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_run_keeps_finished_recordings_and_starts_no_new_trial(project, provider, signal_number):
    provider.set_reply_sequence("ok", "ok", HANG)
    project.write_suite(project.write_dataset(4))
    process = project.start("run", "--record", "--concurrency", "1")
    wait_until(lambda: len(provider.calls) == 3)
    process.send_signal(signal_number)
    project.wait_for_exit(process)
    assert sorted(project.run().outcomes) == ["fail", "fail", "pass", "pass"]
    assert len(provider.calls) == 3


def test_script_shadows_recording_without_model_calls(project, provider):
    project.write_suite()
    project.run("--record")
    original_files = read_recording_files(project)
    project.write_suite({"script": [{"say": "ok, scripted"}]})
    shadowed_result = project.run("--record")
    assert "A script shadows the recording of suite::case" in shadowed_result.output
    assert (shadowed_result.trial["replies"], len(provider.calls), read_recording_files(project)) == (
        "scripted",
        1,
        original_files,
    )


def test_corrupted_file_is_reported_and_rerecorded(project, provider):
    project.write_suite(project.write_dataset(4), {"id": "other", "tools": [LOOKUP]})
    project.run("--record")
    corruptions = {
        "case/model@1.json has an unresolved merge conflict": lambda text: f"<<<<<<< HEAD\n{text}=======\n>>>>>>> b\n",
        "case/model@2.json is corrupted": lambda text: text[:40],
        "case/model@3.json is not in format 1": lambda text: text.replace('"format": 1', '"format": 2'),
        "case/model@4.json is corrupted": lambda text: '{"format": 1, "calls": [{"request": {}}]}',
        f"{next(name for name in read_recording_files(project) if 'blocks' in name)} is corrupted": lambda text: "[]",
    }
    for message, corrupt_text in corruptions.items():
        path = get_recordings_directory(project) / message.split()[0]
        path.write_text(corrupt_text(path.read_text()))
    corrupted_result = project.run(env={"CI": "1"})
    assert (corrupted_result.exit_code, corrupted_result.causes) == (1, ["bad_recording"] * 5)
    assert all(f"evals/suite.recordings/{message}" in corrupted_result.output for message in corruptions)
    project.run("--record")
    for name, text in read_recording_files(project).items():
        (get_recordings_directory(project) / name).write_text(text, newline="\r\n")
    assert project.run().exit_code == 0


def test_recording_write_error_fails_trial_and_stops_spending(project, provider):
    project.write_suite(project.write_dataset(3))
    get_recordings_directory(project).write_text("not a directory")
    result = project.run("--record", "--concurrency", "1")
    assert (result.causes, len(provider.calls)) == (["bad_recording"] * 3, 1)
    assert ".json cannot be written" in result.output
