"""Full and read-only disks. EVALLANES_TEST_ALL_DISKS=1 fills a disk in each phase of each workload."""

import json
import os

import pytest
from crash_recovery.environment import InjectionPoint
from crash_recovery.failure_injector import fill_disk
from crash_recovery.workloads import CONCURRENCY, WORKLOADS

DISK_FULL_CASES = [
    ("live", "project", InjectionPoint("trials", 14)),
    ("live-pytest", "project", InjectionPoint("report", 3)),
    ("record", "project", InjectionPoint("recordings", 8)),
    ("live-bwrap", "temporary", InjectionPoint("trials", 4)),
]
if os.environ.get("EVALLANES_TEST_ALL_DISKS"):
    DISK_FULL_CASES += [
        ("live-long", "temporary", InjectionPoint("trials", 9)),
        ("live", "project", InjectionPoint("store", 5)),
    ]
    DISK_FULL_CASES += [
        (name, "project", InjectionPoint(phase, 2))
        for name, workload in WORKLOADS.items()
        for phase in dict.fromkeys(workload.phases)
        if "docker" not in workload.needs and phase not in ("swap", "scratch")
    ]


def assert_write_error(result, reason):
    assert result.exit_code == 3, result.output
    assert f"cannot be written ({reason})" in result.stderr, result.output


@pytest.mark.parametrize(
    ("name", "mount_name", "injection_point"),
    DISK_FULL_CASES,
    ids=lambda parameter: getattr(parameter, "phase", parameter),
)
def test_full_disk_stops_spending_without_data_loss(
    make_environment, disks, provider, name, mount_name, injection_point
):
    environment, is_full_at_call = make_environment(name, disks), []
    original_reply = provider.reply
    provider.reply = lambda call: (
        is_full_at_call.append(disks.get_host_path(f"{mount_name}/filler").exists()) or original_reply(call)
    )
    result, _ = environment.run_workload(
        injection_point, filler=disks.get_filler_path(mount_name), refills=mount_name == "temporary"
    )
    assert_write_error(result, "No space left on device")
    if name in ("live", "record"):
        assert not environment.unfinished_trials, "a billed reply was not stored"
        assert sum(is_full_at_call) <= CONCURRENCY
    disks.remove_filler(mount_name)
    environment.complete_workload()


@pytest.mark.slow
def test_store_of_killed_run_is_readable_on_full_or_read_only_disk_without_spending(make_environment, disks):
    environment = make_environment("live", disks)
    environment.run_workload(InjectionPoint("trials", 30), signal=9)
    disks.make_read_only("project")
    (run,) = json.loads(environment.run_cli("runs", "--json").stdout)["runs"]
    assert (run["status"], run["tally"]["passed"]) == ("killed", len(environment.get_finished_trials()))
    assert run["tally"]["passed"]
    assert_write_error(environment.run_workload()[0], "Read-only file system")
    assert environment.paid_call_count == 0
    disks.make_writable("project")
    environment.complete_workload()
    fill_disk(disks.get_host_path("project/filler"))
    assert "ok, case 7" in environment.run_cli("show", "--case=*").stdout
    assert_write_error(environment.run_cli("report", expected_exit_code=3), "No space left on device")
    assert_write_error(environment.run_cli("init", expected_exit_code=3), "No space left on device")
    assert not any(path.is_file() for path in disks.get_host_path("project/.github").rglob("*"))


def test_read_only_recordings_directory_prevents_model_calls(make_environment, disks):
    environment = make_environment("record", disks)
    disks.make_read_only("project/evals")
    assert_write_error(environment.run_workload()[0], "Read-only file system")
    assert environment.paid_call_count == 0
    disks.make_writable("project/evals")
    environment.complete_workload()
