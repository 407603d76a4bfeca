"""`evallanes prune` deletes the recordings that it can prove obsolete, and no others."""

import shutil

from recording.test_replacement import read_recordings
from support.judging import JUDGE, configure_mock_judge

RECORDING = b'{"format": 1, "calls": []}'


def parse_reasons(result):
    lines = [
        line.removeprefix("evals/").split(": ") for line in result.stdout.splitlines() if line.startswith("evals/")
    ]
    return dict(lines)


def test_prune_lists_then_deletes_only_obsolete_files(project, provider):
    configure_mock_judge(provider)
    project.write_suite(
        project.write_dataset(2),
        {"id": "removed", "prompt": "Long. " * 200},
        {"id": "judged", "expect": [{"judge": "Says ok"}]},
        {"id": "repeated", "repeats": 3},
        {"id": "manual"},
        candidates=[{"system": "Shared."}],
        judge=JUDGE,
    )
    project.write_suite(candidates=[{}, {"id": "old"}], name="nested/other")
    project.write_suite(name="deleted")
    project.run("--record")
    project.run("--record", "--case", "manual", "--repeats", "2")

    (project.root / "evals/deleted.yaml").unlink()
    scenarios = [project.write_dataset(1), {"id": "judged"}, {"id": "repeated"}, {"id": "manual"}]
    project.write_suite(*scenarios, candidates=[{"system": "Shared."}])
    project.write_suite(name="nested/other")
    project.write("lanes/chaos.yaml", {"repeats": 2, "suites": ["evals/suite.yaml"], "cases": ["judged"]})
    project.write("evals/suite.recordings/case/notes.txt", "Not a recording.")
    project.write("evals/suite.recordings/case/model@1.json.unfinished", "{")
    project.write("examples/evals/foreign.recordings/case/model.json", RECORDING)
    original_recordings = read_recordings(project)
    blocks = [name for name, text in original_recordings.items() if "_blocks" in name and "Shared." not in text]
    assert len(blocks) == 2  # The long prompt, and the judge's instructions.
    expected = {
        "deleted.recordings/case/model.json": "its suite was removed",
        "nested/other.recordings/case/old.json": "its candidate was removed",
        "suite.recordings/case/model@2.json": "its row was removed",
        "suite.recordings/case/model@1.json.unfinished": "temporary file of an interrupted write",
        "suite.recordings/removed/model.json": "its scenario was removed",
        "suite.recordings/judged/model.judge.json": "its scenario has no judge",
        "suite.recordings/repeated/model+3.json": "its repeat was removed",
        **dict.fromkeys(blocks, "no recording uses this block"),
    }
    assert parse_reasons(project.run_cli("prune", "--dry-run")) == expected
    assert read_recordings(project) == original_recordings

    project.write("evals/broken.yaml", "scenarios: [")
    rejected_result = project.run_cli("prune")
    assert (rejected_result.exit_code, read_recordings(project)) == (2, original_recordings)
    assert "evals/broken.yaml" in rejected_result.stderr
    (project.root / "evals/broken.yaml").unlink()

    assert parse_reasons(project.run_cli("prune", cwd="evals/nested")) == expected
    assert read_recordings(project).keys() == original_recordings.keys() - expected.keys()
    assert not (project.root / "evals/deleted.recordings").exists()
    assert (project.root / "examples/evals/foreign.recordings/case/model.json").exists()
    replay_result = project.run()
    assert (replay_result.exit_code, "prune" in replay_result.output) == (0, False)

    (project.root / "lanes/chaos.yaml").unlink()
    assert parse_reasons(project.run_cli("prune", "--dry-run")).keys() == {"suite.recordings/repeated/model+2.json"}
    assert "suite.recordings/manual/model+2.json" in parse_reasons(project.run_cli("prune", "--repeats", "1"))


def test_prune_keeps_recordings_that_python_file_may_still_define(project, provider):
    project.write(
        "evals/candidates.yaml", [{"id": "model", "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}]
    )
    remaining_tests = """
        import pytest

        @pytest.mark.parametrize("text", ["a", "b"])
        def test_rows(eval_agent, text):
            eval_agent.say(text)

        class TestRefund:
            def test_method(self, eval_agent):
                eval_agent.say("Hello.")
        """
    project.write(
        "evals/test_agent.py", remaining_tests + '\n        def test_gone(eval_agent): eval_agent.say("Bye.")\n'
    )
    assert project.run("--record").outcomes == ["pass"] * 4
    evals_directory = project.root / "evals"
    shutil.copytree(evals_directory / "test_agent.recordings", evals_directory / "test_imported.recordings")
    project.write("evals/test_imported.py", "from shared_tests import *")
    project.write("evals/test_agent.recordings/test_rows/old@1.json", RECORDING)

    project.write("evals/test_agent.py", "def test_rows(eval_agent")
    assert project.run_cli("prune").exit_code == 2
    project.write("evals/test_agent.py", remaining_tests)
    assert parse_reasons(project.run_cli("prune")) == {
        "test_agent.recordings/test_gone/model.json": "its test was removed",
        "test_agent.recordings/test_rows/old@1.json": "its candidate was removed",
    }
