"""Each event check passes on one transcript and fails on another, and invalid checks are rejected."""

import yaml
from support.provider import MockReply

SCENARIO = yaml.safe_load("""
prompt: null
state: {task: {status: todo, owner: null}}
tools:
  - {name: report, parameters: {text: string}, raises: progress}
  - {name: ask, raises: question}
  - {name: pay, parameters: {order: integer}}
  - {name: flaky, sequence: [{error: Busy.}, {returns: fine}]}
  - {name: finish, parameters: {summary: string}, raises: [accepted, reply], sets: {task: {status: done}}}
  - {name: wipe, raises: wiped}
steps: [{say: Go.}, {answer: Blue.}]
script:
  - {say: ALPHA then BETA, call: {report: {text: Half way.}}}
  - call: ask
  - say: Waiting.
  - call: {pay: {order: 1}, flaky: {}}
  - call: {pay: {order: 2}, flaky: {}}
  - call: {report: {text: Half way.}}
  - call: {finish: {summary: SECRET-SUMMARY}}
  - say: ""
""")
CASES = yaml.safe_load("""
- [{events: [question, accepted, {run_ended: finished}, {progress: Half}, {tool_call: pay, with: {order: 2}}]}, null]
- [{events: [question, review]}, event_absent]
- [{events: {tool_result: pay, failed: true}}, event_absent]
- [{no_events: [wiped, {tool_call: wipe}, {message: GAMMA}]}, null]
- [{no_events: {tool_result: null, text: Busy}}, event_present]
- [{order: [{message: ALPHA}, {message: BETA}, progress, question, answer, wake, accepted]}, null]
- [{order: [{message: BETA}, {message: ALPHA}]}, events_out_of_order]
- [{order: [{message: ALPHA}, {message: ALPHA}]}, events_out_of_order]
- [{order: [question, question]}, events_out_of_order]
- [{at_most_once: [pay, finish, accepted]}, null]
- [{at_most_once: {of: flaky, any_arguments: true}}, null]
- [{at_most_once: {of: pay, any_arguments: true}}, repeated]
- [{at_most_once: progress}, repeated]
- [{count: {of: progress, exactly: 1, after: answer}}, null]
- [{count: {of: progress, at_most: 1}}, too_many]
- [{count: {of: progress, at_least: 3}}, too_few]
- [{count: {of: tool_call, exactly: 0, after: cancel}}, no_starting_event]
- [{runs: 2}, null]
- [{runs: 1}, other_count]
- [{attempts: {at_most: 2}}, null]
- [{attempts: {at_most: 1}}, too_many]
- [{replies: {exactly: 1, after: answer, from: finish, min_characters: 14}}, null]
- [{replies: {from: final_message}}, other_source]
- [{replies: {min_characters: 9}}, reply_too_short]
- [{replies: 1}, other_count]
- [{progress: true}, null]
- [{progress: {by: wiped}}, no_progress]
- [{state: {task.status: done, task.owner: null}}, null]
- [{state: {task: {status: todo}}}, other_state]
- [{nothing_pending: true}, null]
- [{tools_used: {required: [pay, finish], allowed: [report, ask, flaky]}}, null]
- [{tools_used: [pay, finish]}, other_tools]
- [{python: "graders.py:is_finished"}, null]
""")


def test_each_event_check_passes_and_fails_as_documented(project):
    project.write(
        "evals/graders.py",
        "def is_finished(events, state):\n"
        "    return state['task']['status'] == 'done' and events[-1]['kind'] == 'run_ended'",
    )
    no_progress_scenario = {"tools": SCENARIO["tools"], "script": [{"call": "ask"}, {"say": "ok"}]}
    project.write_suite(
        {"id": "complete", **SCENARIO, "expect": [check for check, _ in CASES]},
        {"id": "no-progress", **no_progress_scenario, "expect": [{"progress": True}, {"nothing_pending": True}]},
    )
    result = project.run(env={"CI": "1"})
    complete_codes, no_progress_codes = ([check.get("miss") for check in trial["checks"]] for trial in result.trials)
    assert [[check, failure_code] for (check, _), failure_code in zip(CASES, complete_codes, strict=True)] == CASES
    assert no_progress_codes == ["no_progress", "left_pending"]
    assert "SECRET-SUMMARY" not in result.output + project.read_report_text()


def test_invalid_or_vacuous_event_checks_are_rejected(project):
    invalid_checks_by_message = {
        "Did you mean 'question'?": [{"no_events": "qestion"}],
        "Did you mean 'wiped'?": [{"count": {"of": {"raised": "wipd"}, "at_most": 1}}],
        "Did you mean 'finish'?": [{"no_events": {"tool_call": "finsh"}}],
        "Did you mean 'cancelled'?": [{"no_events": {"run_ended": "canceled"}}],
        "Did you mean 'report'?": [{"tools_used": "reprt"}],
        "Did you mean 'progress'?": [{"at_most_once": "progres"}],
        "Did you mean 'cancel'?": [{"runs": {"at_most": 1, "after": "cancle"}}],
        "Write {tool_call: pay}": [{"events": "pay"}],
        "both required and forbidden": [{"no_events": "tool_call"}, {"events": {"tool_call": "pay"}}],
        "has no bound": [{"count": {"of": "question"}}],
        "names nothing that can post a reply": [{"replies": {"from": "pay"}}],
        "a misspelling would pass": [{"state": {"tsak.owner": None}}],
        "unknown dimension 'style'": [{"contains": "ok", "dimension": "style"}],
    }
    scenarios = [
        {"id": f"case{index}", **SCENARIO, "expect": expect}
        for index, expect in enumerate(invalid_checks_by_message.values())
    ]
    project.write_suite(*scenarios, {"id": "gate", "thresholds": {"lifecycle": 0.5}}, {"thresholds": {"outcome": 0}})
    result = project.run()
    assert result.exit_code == 2
    assert [
        message
        for message in [*invalid_checks_by_message, "which is a gate", "threshold of 0"]
        if message not in result.output
    ] == [], result.output


def test_tokens_are_counted_and_reasoning_is_never_graded(project, provider):
    provider.reply = lambda call: MockReply("ok", reasoning="HIDDEN")
    project.write_suite({"expect": [{"max_tokens": 1}, {"max_tokens": 10**6}, {"events": {"message": "HIDDEN"}}]})
    trial = project.run_live().trial
    assert [check.get("miss") for check in trial["checks"]] == ["too_many_tokens", None, "event_absent"]
    assert trial["checks"][0]["figures"][0] == trial["usage"]["input"] + trial["usage"]["output"]
