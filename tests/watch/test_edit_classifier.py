from pathlib import Path

from evallanes.watch.cycle import CycleReport
from evallanes.watch.edit_classifier import EditClassifier
from evallanes.watch.state import WatchState

PROMPT, CODE = Path("/project/prompt.md"), Path("/project/agent.js")


def classify_run(classifier, changes):
    report = CycleReport(WatchState(), files={PROMPT, CODE}, run_number=1)
    return classifier.classify_changes(changes, report, written_files=())


def test_prompt_that_is_saved_during_consecutive_runs_is_an_edit():
    classifier = EditClassifier(is_recording=False)
    classify_run(classifier, {})
    assert [classify_run(classifier, {PROMPT: False}).edited_files for _ in range(3)] == [{PROMPT}] * 3


def test_file_that_appears_during_a_run_is_output_until_the_user_edits_it():
    classifier = EditClassifier(is_recording=False)
    assert not classify_run(classifier, {PROMPT: True}).edited_files
    classifier.record_edits({PROMPT})
    classify_run(classifier, {})
    assert classify_run(classifier, {PROMPT: False}).edited_files == {PROMPT}


def test_only_an_input_confirms_an_edit():
    classifier = EditClassifier(is_recording=False)
    assert not classify_run(classifier, {Path("/project/out/trace-1.yaml"): True}).has_confirmed_edit
    assert classify_run(classifier, {CODE: False}).has_confirmed_edit
