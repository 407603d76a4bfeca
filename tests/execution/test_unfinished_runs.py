"""A live run first reports an unfinished run of the same selection, and --resume continues that run."""

import pytest
from support.project import wait_until
from support.provider import HANG

ARGUMENTS_BY_PROGRAM = {
    "evallanes": ["run", "--lane=live", "--concurrency=1"],
    "pytest": ["evals", "--eval-lane=live", "--eval-concurrency=1"],
}


def kill_after_replies(project, provider, reply_count, program="evallanes"):
    expected_call_count = len(provider.calls) + reply_count + 1
    provider.set_reply_sequence(*["ok"] * reply_count, HANG)
    process = project.start(*ARGUMENTS_BY_PROGRAM[program], program=program)
    wait_until(lambda: len(provider.calls) == expected_call_count)
    process.kill()
    provider.reply = "ok"
    return project.wait_for_exit(process)


@pytest.mark.parametrize("program", ARGUMENTS_BY_PROGRAM)
def test_rerun_reports_killed_run_before_first_reply_and_resume_continues_killed_run(project, provider, program):
    project.write_suite(project.write_dataset(5))
    assert "--resume" not in kill_after_replies(project, provider, 3, program).output
    rerun = kill_after_replies(project, provider, 0, program)
    assert "Run #1 of the same selection was killed, with 3 of 5 trials finished" in rerun.stdout
    assert "add --resume (--eval-resume in pytest)" in rerun.stdout
    provider.calls.clear()
    resumed = project.run_live("--resume")
    assert (resumed.summary["number"], resumed.outcomes, len(provider.calls)) == (1, ["pass"] * 5, 2)


def test_capped_run_is_reported_once_and_does_not_block_ci(project, provider):
    project.env["CI"] = "true"
    project.write_suite(project.write_dataset(3))
    assert project.run_live("--max-cost=0.0001").summary["status"] == "capped"
    second, third = project.run_live(), project.run_live()
    assert (second.outcomes, "Run #1 of the same selection reached its cap" in second.stdout) == (["pass"] * 3, True)
    assert "--resume" not in third.output


def test_resume_is_rejected_after_change_to_module_imported_by_check(project, provider):
    project.write("evals/graders.py", "from rules import accept\n\ndef grade(answer):\n    return accept(answer)\n")
    project.write("evals/rules.py", "def accept(answer):\n    return True\n")
    project.write_suite({**project.write_dataset(2), "expect": [{"python": "graders.py:grade"}]})
    kill_after_replies(project, provider, 1)
    project.write("evals/rules.py", "def accept(answer):\n    return False\n")
    result = project.run_live("--resume")
    assert (result.exit_code, result.stderr.startswith("evals/rules.py: changed since run #1 began")) == (2, True)
