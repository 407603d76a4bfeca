import json

from experiments.helpers import ARMS, get_model_and_row, get_pass_counts, run_experiment, run_rejected_experiment
from support.judging import JUDGE, configure_mock_judge
from support.minimal_agent import BOT
from support.project import get_reference_data_path
from support.provider import MockReply, RawResponse


def test_gsm8k_small_model_regresses_within_quarter_of_trials_and_large_model_passes(project, provider):
    lines = get_reference_data_path("data/gsm8k/example_model_solutions.jsonl").read_text().splitlines()
    rows = {row["question"]: row for row in map(json.loads, lines)}
    provider.reply = lambda call: rows[call.prompt][call.body["model"]]["solution"]
    dataset = str(get_reference_data_path("data/gsm8k/test.jsonl"))
    large, small = "175b_verification", "6b_finetuning"
    project.write_suite(
        {"dataset": dataset, "prompt": "{{ question }}", "expect": [{"number": "{{ answer }}"}]},
        candidates=[{"id": name, "model": f"openai/{name}"} for name in (large, small)],
    )
    result, record = run_experiment(project, "--concurrency", 64, arms=("--baseline", large, "--challenger", small))
    assert (result.exit_code, record["verdict"], record["trials_planned"]) == (1, "regression", 2638)
    assert len(provider.calls) == record["trials_run"] == 2 * record["decision"]["tasks"] < 2638 / 4
    sent_prompts = {call.prompt for call in provider.calls}
    assert get_pass_counts(record) == tuple(
        sum(rows[prompt][name]["is_correct"] for prompt in sent_prompts) for name in (large, small)
    )

    result, record = run_experiment(project, "--concurrency", 64, arms=("--baseline", small, "--challenger", large))
    assert (result.exit_code, record["verdict"]) == (0, "pass")
    assert f"Pass: {large} is better than {small}." in result.stderr


def test_regression_is_reported_stored_and_not_reused_with_different_margin(project, provider):
    provider.reply = lambda call: (
        "secret miss" if get_model_and_row(call)[0] == "new" and get_model_and_row(call)[1] % 2 else "ok"
    )
    project.write_suite(project.write_dataset(30), candidates=ARMS)
    result, record = run_experiment(project)
    assert (result.exit_code, record["verdict"], record["flipped_worse"]) == (1, "regression", len(record["flips"]))
    assert all(int(flip["row"]) % 2 for flip in record["flips"])
    assert "Smallest detectable drop: about" in result.stderr and "Worst-case cost: $" in result.stderr
    assert "secret miss" not in result.output + project.read_report_text()
    assert record["id"] in project.read_report_text()
    first_arm_by_row = {}
    for arm, row in map(get_model_and_row, provider.calls):
        first_arm_by_row.setdefault(row, arm)
    assert set(first_arm_by_row.values()) == {"old", "new"} and list(first_arm_by_row) != sorted(first_arm_by_row)
    show_result = project.run_cli(*result.stderr.partition("To see one: evallanes ")[2].splitlines()[0].split())
    assert "secret miss" in show_result.stdout

    call_count = len(provider.calls)
    repeated_result, repeated_record = run_experiment(project, env={"OPENAI_API_KEY": None})
    assert (repeated_result.exit_code, repeated_record, len(provider.calls)) == (1, record, call_count)
    assert json.loads(project.run_cli("experiments", record["id"][:5], "--json").stdout) == record

    result, wider_margin_record = run_experiment(project, "--margin", 0.9)
    assert (
        wider_margin_record["id"] != record["id"]
        and len(provider.calls) == call_count + wider_margin_record["trials_run"]
    )
    assert f"tried 1 time before ({record['id']}: regression)" in result.stderr
    assert [line.split()[0] for line in project.run_cli("experiments").stdout.splitlines()[1:3]] == [
        wider_margin_record["id"],
        record["id"],
    ]


def test_large_suite_with_same_task_names_does_not_mask_small_suite_regression(project, provider):
    project.write_suite(project.write_dataset(400), candidates=ARMS, name="large")
    project.write("evals/few.csv", "n\n" + "".join(f"{n}\n" for n in range(1, 13)))
    project.write_suite({"dataset": "few.csv", "prompt": "small {{ n }}"}, candidates=ARMS, name="small")
    broken_row_count = 12
    provider.reply = lambda call: (
        "no"
        if call.prompt.startswith("small")
        and get_model_and_row(call)[0] == "new"
        and get_model_and_row(call)[1] <= broken_row_count
        else "ok"
    )
    result, record = run_experiment(project)
    assert (result.exit_code, record["reason"]) == (1, "suite_worse")
    assert "new is worse than old on small." in result.stderr
    assert record["trials_run"] < record["trials_planned"]

    broken_row_count = 2
    result, record = run_experiment(project, "--seed", 1)
    assert (result.exit_code, record["reason"], record["decision"]["verdict"]) == (3, "suite_in_doubt", "pass")
    assert {(flip["suite"], flip["row"]) for flip in record["flips"]} == {("small", "1"), ("small", "2")}


def test_too_few_tasks_are_inconclusive_regardless_of_repeats(project):
    project.write_suite(project.write_dataset(5), candidates=ARMS)
    result, record = run_experiment(project, "--repeats", 20)
    assert (result.exit_code, record["reason"], get_pass_counts(record)) == (3, "too_few_tasks", (100, 100))
    assert "more tasks like these would decide it" in result.stderr


def test_max_cost_ratio_fails_when_exceeded_and_is_inconclusive_when_unmeasured(project, provider):
    project.write_suite(project.write_dataset(40), candidates=ARMS)
    provider.reply = lambda call: MockReply("ok", usage=(20, 10) if get_model_and_row(call)[0] == "new" else (10, 5))
    result, record = run_experiment(project, "--max-cost-ratio", 1.5)
    assert (result.exit_code, record["reason"], round(record["cost_ratio"]["value"], 6)) == (1, "too_dear", 2)
    provider.reply = lambda call: MockReply("ok", usage=None if get_model_and_row(call) == ("new", 7) else (10, 5))
    result, record = run_experiment(project, "--max-cost-ratio", 3)
    assert (result.exit_code, record["reason"], record["cost_usd"]) == (3, "cost_unmeasured", None)


def test_timeout_counts_as_failure_and_zero_passes_are_inconclusive(project):
    slow_arm = {"id": "new", "agent": "command", "command": ["sleep", "60"], "sandbox": "none", "model": None}
    failing_arm = {**slow_arm, "id": "old", "command": ["echo", "no"]}
    project.write_suite(project.write_dataset(4), candidates=[failing_arm, slow_arm])
    result, record = run_experiment(project, "--timeout", 1, "--min-tasks", 4, "--margin", 0.9, lane="deterministic")
    assert (result.exit_code, record["reason"], record["decision"]["dropped"]) == (3, "nothing_passed", 0)
    assert {trial["cause"] for trial in record["trials"] if trial["candidate"] == "new"} == {"timeout"}


def test_too_many_dropped_tasks_are_inconclusive(project, provider):
    provider.reply = lambda call: (
        RawResponse(400) if get_model_and_row(call)[0] == "new" and get_model_and_row(call)[1] % 5 == 0 else "ok"
    )
    project.write_suite(project.write_dataset(40), candidates=ARMS)
    result, record = run_experiment(project)
    assert (result.exit_code, record["reason"]) == (3, "too_many_dropped")
    assert [(drop["side"], drop["cause"]) for drop in record["drops"]] == [("challenger", "request_rejected")]


def test_tasks_dropped_by_challenger_do_not_mask_regression(project, provider):
    def get_reply(call):
        arm, row = get_model_and_row(call)
        return "ok" if arm == "old" else RawResponse(400) if row % 11 == 0 else "no" if row % 50 == 1 else "ok"

    provider.reply = get_reply
    project.write_suite(project.write_dataset(100), candidates=ARMS)
    result, record = run_experiment(project)
    assert (result.exit_code, record["reason"], get_pass_counts(record)) == (3, "challenger_dropped", (91, 89))


def test_missing_baseline_judge_recordings_are_inconclusive(project, provider):
    configure_mock_judge(provider)
    project.write_suite(project.write_dataset(20) | {"expect": [{"judge": "Says ok"}]}, candidates=ARMS, judge=JUDGE)
    project.run("--record")
    for path in project.root.rglob("old*.judge.json"):
        path.unlink()
    result, record = run_experiment(project, lane="deterministic")
    assert (result.exit_code, record["drops"][0]["cause"]) == (3, "judge_recording_missing")


def test_scripted_replies_cannot_pass_prompt_change_in_agent_code(project):
    project.write("old.py", BOT)
    project.write("new.py", BOT.replace("Be kind.", "Be rude."))
    arms = [{"id": name, "agent": "python", "function": f"{name}:run", "workers": 1} for name in ("old", "new")]
    project.write_suite(project.write_dataset(30) | {"script": [{"say": "ok"}]}, candidates=arms)
    result, record = run_experiment(project, lane="deterministic")
    assert (result.exit_code, record["reason"], get_pass_counts(record)) == (3, "scripted", (30, 30))


def test_deterministic_lane_never_passes_untested_prompt(project, provider):
    arms = [{"id": "old", "system": "Be kind."}, {"id": "new", "system": "Be rude."}]
    project.write_suite(project.write_dataset(40) | {"script": [{"say": "ok"}]}, candidates=arms)
    result, record = run_experiment(project, lane="deterministic")
    assert (result.exit_code, record["reason"]) == (3, "scripted")
    result, record = run_experiment(project, lane="deterministic", arms=("--baseline", "old", "--challenger", "old"))
    assert result.exit_code == 0 and "identical digests" in result.stderr

    project.write_suite(project.write_dataset(40), candidates=arms)
    result, record = run_experiment(project, lane="deterministic")
    assert (result.exit_code, record["reason"], provider.calls) == (3, "too_many_dropped", [])
    assert "Use --lane live" in result.stderr


def test_invalid_input_is_rejected_before_any_spend(project, provider):
    project.write_suite(project.write_dataset(30), candidates=ARMS)
    stderr = run_rejected_experiment(project, "--margin", 10, "--confidence", "nan", "--void-retries", -1)
    assert all(f"--{name}: " in stderr for name in ("margin", "confidence", "void-retries"))
    stderr = run_rejected_experiment(project, arms=("--baseline", "old@main", "--challenger", "neww"))
    assert "--baseline: a ref needs a git repository" in stderr and "Did you mean 'new'?" in stderr
    assert "OPENAI_API_KEY is not set" in run_rejected_experiment(project, env={"OPENAI_API_KEY": None})
    assert project.run_cli("experiments", "abc").exit_code == 2
    assert not provider.calls
