def list_names(result):
    return sorted(f"{trial['scenario']}/{trial['row']}/{trial['repeat']}" for trial in result.trials)


def write_rows(project, rows, **overrides):
    project.write("evals/rows.csv", "id,reply\n" + "".join(f"{name},{reply}\n" for name, reply in rows.items()))
    project.write_suite(
        {"dataset": "rows.csv", "script": [{"say": "{{ reply }}"}]},
        {"id": "known", "script": [{"say": "no"}], "xfail": "A bug."},
        **overrides,
    )


def test_failures_are_remembered_by_name_across_subset_runs(project):
    write_rows(project, {"a": "ok", "b": "no", "c": "no"})
    missing = project.run("--last-failed")
    assert missing.exit_code == 2
    assert "there is no earlier run of the selected trials in the deterministic lane" in missing.stderr
    assert project.run().exit_code == 1

    write_rows(project, {"new": "no", "c": "no", "a": "ok", "b": "ok"})
    assert project.run("--case", "case/a").exit_code == 0
    rerun = project.run("--last-failed")
    assert (rerun.exit_code, list_names(rerun)) == (1, ["case/b/1", "case/c/1"])
    assert rerun.summary["bundle"]["the selection"].startswith("subset")

    write_rows(project, {"new": "no", "c": "ok", "a": "ok", "b": "ok"})
    through_pytest = project.run_pytest("--eval-lane=deterministic", "--eval-last-failed")
    assert (through_pytest.exit_code, list_names(through_pytest)) == (0, ["case/c/1"])
    none_left = project.run("--last-failed")
    assert none_left.exit_code == 2
    assert "no selected trial failed" in none_left.stderr
    assert "1 of 5 trials have no result yet" in none_left.stderr


def test_live_run_pays_only_for_the_failures_of_its_own_lane(project, provider):
    project.write_suite(project.write_dataset(3))
    assert project.run().exit_code == 1  # Nothing is recorded.
    assert project.run_live("--last-failed").exit_code == 2
    assert not provider.calls

    provider.reply = lambda call: "no" if "case 2" in str(call.body) else "ok"
    project.run_live()
    assert list_names(project.run_live("--last-failed")) == ["case/2/1"]
    assert len(provider.calls) == 4


def test_skip_and_regrade_of_an_older_run_keep_a_failure(project):
    failing = {"script": [{"say": "no"}]}
    project.write_suite(failing | {"expect": [{"contains": "no"}]})
    assert project.run().exit_code == 0
    project.write_suite(failing)
    assert project.run().exit_code == 1
    project.write_suite(failing | {"expect": [{"contains": "no"}]})
    assert project.run_cli("regrade", "1").exit_code == 0
    project.write_suite(failing | {"skip": "Later."}, {"id": "other", "script": [{"say": "ok"}]})
    assert project.run().exit_code == 0
    project.write_suite(failing)
    assert project.run("--last-failed").exit_code == 1


def test_record_repairs_a_failed_replay_and_keeps_a_live_failure(project, provider):
    project.write_suite(project.write_dataset(2))
    project.run("--record", "--case=case/1")
    provider.reply = "no"
    assert project.run_live("--case=case/1").outcomes == ["fail"]
    assert project.run().causes == [None, "recording_missing"]
    provider.reply = "ok"
    assert list_names(project.run("--record", "--last-failed")) == ["case/2/1"]
    assert project.run("--record").outcomes == ["pass", "pass"]
    assert list_names(project.run_live("--last-failed")) == ["case/1/1"]
