"""Recovery from seeded kills. `python -m bench.kills` runs the same checks on 400 kills."""

import signal
from dataclasses import replace

import pytest
from crash_recovery import state_inspection
from crash_recovery.environment import InjectionPoint, kill_and_finish
from crash_recovery.workloads import EXPERIMENT
from support.project import wait_until
from support.provider import HANG


@pytest.mark.parametrize(
    ("name", "seed"), [("live-capped", 1), ("record", 2), ("live-bwrap", 5), ("live-docker", 6), ("experiment", 16)]
)
def test_kills_cause_no_data_loss_duplicate_spend_or_resource_leak(make_environment, name, seed):
    assert kill_and_finish(make_environment(name), seed, max_signals=2)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("user-record", 3),
        *(
            pytest.param(name, 3, marks=pytest.mark.slow)
            for name in ("rerecord", "archive-user", "service-record", "javascript-record")
        ),
    ],
)
def test_kills_of_own_agents_lose_no_reply_recording_or_transcript(make_environment, name, seed):
    assert kill_and_finish(make_environment(name), seed, max_signals=2)


def test_kill_while_the_archive_is_written_loses_no_transcript_and_leaves_no_file(make_environment, project):
    environment = make_environment("archive")
    _, was_injected = environment.run_workload(InjectionPoint("archive-rename"), signal=signal.SIGKILL)
    assert was_injected and len(environment.get_finished_trials()) == 12
    environment.run_cli("run", "--lane=live", "--limit=1")
    assert not state_inspection.find_leaked_files(project.root, environment.temp_directory)


def test_paid_run_does_not_survive_a_killed_watch(make_environment, provider):
    environment, provider.reply = make_environment("live"), HANG
    environment.workload = replace(environment.workload, arguments=("run", "--lane=live", "--watch"))
    _, was_injected = environment.run_workload(InjectionPoint("ledger"), signal=signal.SIGKILL)
    assert was_injected


def test_setup_command_terminates_when_harness_is_killed(make_environment, project):
    make_environment("experiment")
    process = project.start(*EXPERIMENT, "--setup=sleep 100 & touch started; wait")
    wait_until(lambda: any(project.root.glob(".evallanes/worktrees/*/started")))
    process.kill()
    process.wait()
    wait_until(lambda: not state_inspection.find_processes(project.root), timeout=20)
