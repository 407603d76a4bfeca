"""`--record` only replaces recordings, and fails when it leaves a trial unrecorded."""

from recording.test_custom_agents import CLIENT
from support.judging import JUDGE, configure_mock_judge, is_judge_call
from support.provider import RawResponse

AGENT = """
def run(prompt):
    if prompt == "crash" and IS_SECOND_RUN:
        raise ValueError(call_model("changed"))
    if prompt == "silent" and IS_SECOND_RUN:
        return "ok, sorry"
    if prompt == "lookup" and IS_SECOND_RUN:
        return lookup()
    return call_model(prompt)

@recorded
def lookup():
    return "ok, sorry"
"""
PYTHON_AGENT = {"agent": "python", "function": "agent:run", "env": ["IS_SECOND_RUN"], "workers": 1}


def read_recordings(project):
    evals_directory = project.root / "evals"
    return {
        path.relative_to(evals_directory).as_posix(): path.read_text()
        for path in evals_directory.glob("*.recordings/*/*")
    }


def test_record_deletes_nothing_when_suite_shrinks(project, provider):
    project.write_suite(project.write_dataset(3), {"id": "other", "repeats": 2}, candidates=[{"system": "Old."}])
    project.run("--record")
    original_recordings = read_recordings(project)
    project.write_suite(project.write_dataset(1), {"id": "other"}, candidates=[{"id": "renamed", "system": "New."}])
    result = project.run("--record", "--case", "other")
    assert result.exit_code == 0
    assert read_recordings(project).items() > original_recordings.items()
    assert "evallanes prune" in result.output


def test_trial_that_crashes_or_makes_no_call_keeps_recording_and_verdict(project, provider):
    configure_mock_judge(provider)
    project.write("agent.py", CLIENT + AGENT)
    names = ["crash", "silent", "lookup"]
    scenarios = [{"id": name, "prompt": name, "expect": [{"contains": "ok"}, {"judge": "Says ok"}]} for name in names]
    project.write_suite(*scenarios, candidates=[PYTHON_AGENT], judge=JUDGE)
    assert project.run("--record").outcomes == ["pass"] * 3
    original_recordings = read_recordings(project)
    assert len([name for name in original_recordings if name.endswith(".judge.json")]) == 3

    result = project.run("--record", env={"IS_SECOND_RUN": "1"})
    assert (result.exit_code, read_recordings(project)) == (3, original_recordings)
    assert result.summary["unrecorded_trials"] == [f"suite::{name}[model]" for name in names]
    assert "Not replaced" in result.output


def test_record_stopped_by_cap_fails_and_lists_unrecorded_trials_until_resumed(project, provider):
    project.write_suite(project.write_dataset(2))
    assert project.run("--record", "--case", "case/1").exit_code == 0
    for result in (
        project.run("--record", "--max-cost", "0.000001"),
        project.run_pytest("evals", "--eval-record", "--eval-max-cost", "0.000001"),
    ):
        assert (result.exit_code, result.summary["unrecorded_trials"]) == (3, ["suite::case/2[model]"])
        assert "suite::case/2[model]" in result.output
    resume_result = project.run("--record", "--resume", "--max-cost", "1")
    assert (resume_result.exit_code, resume_result.summary["unrecorded_trials"], len(provider.calls)) == (0, [], 2)


def test_missing_verdict_marks_trial_unrecorded_and_preserves_other_verdicts(project, provider):
    configure_mock_judge(provider)
    scenario = {"expect": [{"judge": "Says ok"}, {"judge": "Again says ok"}]}
    project.write_suite(scenario, judge=JUDGE)
    project.run("--record")
    original_reply = provider.reply
    provider.reply = lambda call: (
        RawResponse(400) if is_judge_call(call) and "Rejected" in call.prompt else original_reply(call)
    )
    project.write_suite({"expect": [{"judge": "Now says ok"}, {"judge": "Rejected ok"}]}, judge=JUDGE)
    result = project.run("--record")
    assert (result.exit_code, result.summary["unrecorded_trials"]) == (3, ["suite::case[model]"])
    project.write_suite(scenario, judge=JUDGE)
    assert project.run().outcomes == ["pass"]


def test_edited_uuid_or_timestamp_in_data_file_makes_recording_stale(project, provider):
    agent = "def run(prompt):\n    return call_model(uuid.uuid4(), now(), open(os.path.join('data', prompt)).read())\n"
    project.write("agent.py", CLIENT + agent)
    templates = {"uuid": "0b6c1a52-5d4e-4f0a-9c1b-00000000000{}", "timestamp": "2020-01-0{} 10:11:12", "same": "text"}
    project.write_suite(*({"id": name, "prompt": name} for name in templates), candidates=[PYTHON_AGENT])
    for version, arguments in ((1, ["--record"]), (2, [])):
        for name, template in templates.items():
            project.write(f"data/{name}", template.format(version))
        result = project.run(*arguments)
    assert result.causes == ["recording_stale", "recording_stale", None]
