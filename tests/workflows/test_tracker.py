"""The tracker's validation rules, which a correct agent never triggers."""

from evallanes.config.bundled_files import list_bundled_scenarios

TOOLS_PATH = list_bundled_scenarios()["evallanes:workflows"][0].parent / "tracker/tools.yaml"
DONE_ARGUMENTS = {"disposition": "done", "summary": "Did it."}
VERIFICATIONS_WITHOUT_REASON = [{"name": "tests", "status": "not_run"}]
# For each case: the initial state, the call, and the expected number of violation events.
REJECTED_CALLS = {
    "work-before-approval": ({"mode": "plan"}, {"create_task": {"title": "t", "assignee": "a"}}, 1),
    "done-before-approval": ({"mode": "plan"}, {"finish": DONE_ARGUMENTS}, 1),
    "done-while-waiting": ({"waiting_on": "form"}, {"finish": DONE_ARGUMENTS}, 1),
    "write-after-cancel": ({"status": "cancelled"}, {"report_progress": {"text": "More."}}, 1),
    "review-not-requested": ({}, {"finish": {**DONE_ARGUMENTS, "disposition": "needs_review"}}, 0),
    "no-reason-code": ({}, {"finish": {**DONE_ARGUMENTS, "verifications": VERIFICATIONS_WITHOUT_REASON}}, 0),
}


def test_rejected_call_leaves_state_unchanged(project):
    scenarios = [
        {
            "id": name,
            "tools": str(TOOLS_PATH),
            "state": {"disposition": None, "children": None, **state},
            "script": [{"call": call}, {"say": "It was rejected."}],
            "expect": [
                {"events": {"event": "tool_result", "failed": True}},
                {"count": {"of": "violation", "exactly": violation_count}},
                {"no_events": ["result_accepted", "progress", "child_task"]},
                {"state": {"disposition": None, "children": None}},
            ],
        }
        for name, (state, call, violation_count) in REJECTED_CALLS.items()
    ]
    project.write_suite(*scenarios)
    result = project.run()
    assert result.outcomes == ["pass"] * len(REJECTED_CALLS), result.output
