import json
import signal
import sqlite3
import stat
from contextlib import closing

import pytest
from support.project import wait_until
from support.provider import HANG, MockReply, RawResponse

ARGUMENTS_BY_PROGRAM = {
    "evallanes": ["run", "--lane", "live", "--concurrency", "1"],
    "pytest": ["evals", "--eval-lane", "live", "--eval-concurrency", "1"],
}


def interrupt_after_replies(
    project, provider, reply_count, signal_number=signal.SIGKILL, program="evallanes", extra_arguments=()
):
    """Answer `reply_count` calls, then send `signal_number` while the next call hangs."""
    expected_call_count = len(provider.calls) + reply_count + 1
    provider.set_reply_sequence(*[MockReply("ok", usage=(60, 40))] * reply_count, HANG)
    process = project.start(*ARGUMENTS_BY_PROGRAM[program], *extra_arguments, program=program)
    wait_until(lambda: len(provider.calls) == expected_call_count)
    process.send_signal(signal_number)
    provider.reply = MockReply("ok", usage=(60, 40))
    return project.wait_for_exit(process)


@pytest.mark.parametrize("program", ARGUMENTS_BY_PROGRAM)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_writes_report_and_resume_runs_only_remaining_trials(project, provider, program, signal_number):
    project.write_suite(project.write_dataset(5))
    result = interrupt_after_replies(project, provider, 3, signal_number, program)
    assert (result.exit_code, result.summary["status"]) == (128 + signal_number, "interrupted")
    assert sorted(result.outcomes) == ["pass"] * 3 + ["skip"] * 2
    finished = [trial for trial in result.trials if trial["outcome"] == "pass"]
    resumed = project.run_cli(
        *ARGUMENTS_BY_PROGRAM[program], "--eval-resume" if program == "pytest" else "--resume", program=program
    )
    assert (resumed.exit_code, resumed.summary["number"], len(provider.calls)) == (0, 1, 6)
    assert all(trial in resumed.trials for trial in finished)
    assert sum(trial["usage"]["input"] + trial["usage"]["output"] for trial in resumed.trials) == 500


def test_finished_attempt_is_unchanged_by_later_interruptions(project, provider):
    project.write_suite({**project.write_dataset(4), "prompt": "case {{ n }} " + "x" * 5000})

    def load_passed_trials():
        trials = json.loads(project.run_cli("show", "--case", "*", "--json").stdout)["trials"]
        return [trial for trial in trials if trial["result"]["outcome"] == "pass"]

    interrupt_after_replies(project, provider, 1, signal.SIGINT)
    (first_trial,) = load_passed_trials()
    interrupt_after_replies(project, provider, 1, signal.SIGINT, extra_arguments=["--resume"])
    assert project.run_live("--resume").outcomes == ["pass"] * 4
    assert first_trial in load_passed_trials()
    assert len(first_trial["transcript"]["events"][1]["text"]) > 5000


@pytest.mark.parametrize("name", ["evals/suite.yaml", "evals/rows.csv", "evals/system.txt", "evals/graders.py"])
def test_resume_after_file_change_is_rejected_and_names_file(project, provider, name):
    project.write("evals/system.txt", "Be brief.")
    project.write("evals/graders.py", "def grade(answer):\n    return True\n")
    project.write_suite(
        {**project.write_dataset(3), "expect": [{"python": "graders.py:grade"}]},
        candidates=[{"system_file": "system.txt"}],
    )
    interrupt_after_replies(project, provider, 1)
    project.write(name, (project.root / name).read_text() + "# changed\n")
    result = project.run_live("--resume")
    assert (result.exit_code, len(provider.calls)) == (2, 2)
    assert result.stderr.startswith(f"{name}: changed since run #1 began")


def test_resume_with_different_selection_is_rejected_without_provider_calls(project, provider):
    project.write_suite(project.write_dataset(3))
    interrupt_after_replies(project, provider, 1, extra_arguments=["--limit", "2"])
    result = project.run_live("--resume")
    assert (result.exit_code, len(provider.calls)) == (2, 2)
    assert "killed" in project.run_cli("runs").stdout


def test_resume_of_complete_run_retries_only_infra_trials(project, provider):
    project.write_suite(project.write_dataset(3))
    provider.reply = lambda call: {"case 1": "ok", "case 2": "no"}.get(call.prompt, RawResponse(404))
    assert project.run_live().exit_code == 3
    provider.reply = "ok"
    result = project.run_live("--resume")
    assert (result.exit_code, result.outcomes, len(provider.calls)) == (0, ["pass", "fail", "pass"], 4)


def test_run_in_progress_cannot_be_resumed_and_does_not_block_other_runs(project, provider):
    project.write_suite({"prompt": "slow"}, name="slow")
    project.write_suite(name="fast")
    provider.reply = lambda call: HANG if call.prompt == "slow" else "ok"
    project.start("run", "evals/slow.yaml", "--lane", "live")
    wait_until(lambda: provider.calls)
    assert "run #1 is still running" in project.run_live("evals/slow.yaml", "--resume").stderr
    assert project.run_live("evals/fast.yaml").summary["number"] == 2
    assert [run["status"] for run in json.loads(project.run_cli("runs", "--json").stdout)["runs"]] == [
        "complete",
        "running",
    ]


def test_concurrent_runs_keep_all_trials(project):
    project.write_suite(project.write_dataset(300))
    processes = [project.start("run", "--lane", "live", "--json") for _ in range(3)]
    outputs = [json.loads(project.wait_for_exit(process).stdout) for process in processes]
    assert sorted((output["run"]["number"], output["run"]["tally"]["passed"]) for output in outputs) == [
        (n, 300) for n in (1, 2, 3)
    ]
    assert json.loads((project.report / "results.json").read_text()) in outputs


def test_store_is_private_and_gitignored_and_rejects_newer_format(project):
    project.write_suite()
    project.run_live()
    path = project.root / ".evallanes" / "store.sqlite"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.with_name(".gitignore").read_text() == "*\n"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")
    result = project.run_live()
    assert (result.exit_code, "newer evallanes" in result.stderr) == (2, True)
