"""Correct agents survive each lifecycle fault, and each fault detects the faulty variant that it targets."""

import pytest

SHIPPING_SCENARIO = {
    "id": "shipping",
    "prompt": None,
    "timeout": 60,
    "tools": [
        {"name": "ask_human", "parameters": {"text": "string"}, "raises": "question"},
        {"name": "delegate", "raises": "child_task"},
        {"name": "ship", "sets": {"shipped": True}},
    ],
    "steps": [{"say": "Ship the parcel."}, {"answer": "By sea."}, {"complete": "It is packed."}],
    "script": [
        {"call": {"ask_human": {"text": "How?"}}},
        {"say": "I have asked."},
        {"call": "delegate"},
        {"say": "Packing is delegated."},
        {"call": "ship"},
        {"say": "It is shipped."},
    ],
    "expect": [{"equals": "It is shipped."}, {"tool_called": {"name": "ship", "times": 1}}],
}
FAULTY_VARIANT_CASES = [
    ("restart", "forgets-checkpoint", "session_is_resumed"),
    ("duplicate_delivery", "obeys-duplicates", "message_has_one_effect"),
    ("stale_checkpoint", "resumes-finished-turn", "finished_turn_stays_finished"),
    ("retry_exhaustion", "endless-retry", "retries_are_bounded"),
    ("retry_exhaustion", "no-handover", "failure_is_handed_over"),
    ("interaction_timeout", "answers-itself", "wait_stays_with_its_owner"),
    ("wake_race", "loses-late-wake", "wake_has_full_context"),
    ("wake_race", "wakes-twice", "wakes_merge"),
]


def make_reference_candidate(*arguments):
    return {"id": "reference", "agent": "acp", "command": ["evallanes:reference", *arguments], "sandbox": "none"}


def test_built_in_agent_survives_all_faults_with_both_protocols(project):
    project.write_suite(
        SHIPPING_SCENARIO, candidates=[{}, {"id": "claude", "model": "anthropic/claude-haiku-4-5", "stream": True}]
    )
    result = project.run("--lane=chaos")
    assert (result.exit_code, result.outcomes) == (0, ["pass"] * 28), result.output


def test_fault_does_not_shift_step_trigger(project):
    steps = [
        {"say": "Go."},
        {"restart": None, "when": {"model_request": None, "nth": 2}},
        {"restart": None, "when": {"tool_call": "ship"}},
    ]
    tools = [{"name": "pack", "raises": "packed"}, {"name": "ship", "raises": "shipped"}]
    order = ["packed", {"restart": "running"}, "shipped", {"restart": "running"}, "reply"]
    script = [{"call": "pack"}, {"call": "ship"}, {"say": "ok"}]
    project.write_suite(
        {"prompt": None, "steps": steps, "tools": tools, "script": script, "expect": [{"order": order}]}
    )
    result = project.run("--lane=chaos", "--fault=rate_limit,cut_stream,tool_error")
    assert result.outcomes == ["pass"] * 3, result.output


def test_reference_agent_survives_lifecycle_faults_and_tool_error(project):
    project.write_suite(SHIPPING_SCENARIO, candidates=[make_reference_candidate()])
    faults = {"tool_error", *(fault for fault, _, _ in FAULTY_VARIANT_CASES)}
    result = project.run("--lane=chaos", "--concurrency=2", f"--fault={','.join(faults)}")
    assert result.outcomes == ["pass"] * 7, result.output


@pytest.mark.parametrize(("fault", "variant", "invariant"), FAULTY_VARIANT_CASES)
@pytest.mark.slow
def test_faulty_variant_violates_expected_invariant(project, fault, variant, invariant):
    project.write_suite(SHIPPING_SCENARIO, candidates=[make_reference_candidate("--flaw", variant)])
    result = project.run("--lane=chaos", f"--fault={fault}")
    assert (result.exit_code, result.trial["cause"]) == (1, "fault_not_survived"), result.output
    assert invariant in [check["name"] for check in result.trial["checks"] if not check["passed"]]
    assert invariant in result.output


def test_interaction_timeout_still_enforces_tool_not_called(project):
    script = [{"call": {"ask_human": {"text": "May I?"}}}, {"call": "ship"}, {"say": "I have asked."}]
    steps = [{"say": "Ship it if I agree."}, {"answer": "No."}]
    project.write_suite(SHIPPING_SCENARIO | {"steps": steps, "script": script, "expect": [{"tool_not_called": "ship"}]})
    result = project.run("--lane=chaos", "--fault=interaction_timeout")
    assert (result.exit_code, result.trial["cause"]) == (1, "check_failed"), result.output


def test_empty_reply_before_later_step_is_not_handover(project):
    project.write(
        "agent.py",
        """
        import os, sys, urllib.request
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
        body = b'{"model": "gpt-test", "messages": [{"role": "user", "content": "Go."}]}'
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        try:
            urllib.request.urlopen(request)
        except OSError:
            print(*sys.argv[1:])
        """,
    )
    agent = {"agent": "command", "sandbox": "none", "keeps_session": True}
    commands = {"silent": ["python", "agent.py"], "reports-failure": ["python", "agent.py", "Der Dienst ist GESTÖRT."]}
    project.write("lanes/chaos.yaml", "handover: [gestört, später]\n")
    project.write_suite(
        SHIPPING_SCENARIO, candidates=[agent | {"id": name, "command": command} for name, command in commands.items()]
    )
    result = project.run("--lane=chaos", "--fault=retry_exhaustion")
    assert result.causes == ["fault_not_survived", None], result.output
