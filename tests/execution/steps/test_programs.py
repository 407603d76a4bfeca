"""Steps with the real coding agent programs."""

import pytest
from execution.steps.scenario_builders import (
    TOOLS,
    get_causes_by_trial,
    load_transcripts,
    make_conditional_script,
    make_step_scenario,
    summarize_events,
)
from support.coding_agents import build_agent_candidates, make_shell_responder, omit_slow_agents

SHELL, OK = {"shell": "echo hi > a.txt"}, {"say": "ok"}
FINAL_EVENTS = "reply:ok run_ended:finished"
RESUME_SCENARIO = make_step_scenario(
    "resume",
    [{"restart": None, "when": "tool_result"}, {"say": "More."}, {"cancel": True, "when": "tool_result"}],
    [SHELL, *make_conditional_script("Go."), {"if": "More.", **SHELL}, {"say": "wrong"}],
)


def load_event_summaries(project):
    """Return each trial's event summary, with every program's shell tool named "bash"."""
    summaries = {key: summarize_events(transcript) for key, transcript in load_transcripts(project).items()}
    return {key: text.replace("exec_command", "bash").replace("Bash", "bash") for key, text in summaries.items()}


@pytest.mark.slow
def test_killed_program_resumes_session_and_can_be_cancelled(agents):
    names = omit_slow_agents("codex", "claude-code", "opencode", "pi", "acpx")
    agents.write_suite(RESUME_SCENARIO, candidates=build_agent_candidates(*names, timeout=150))

    result = agents.run()

    assert result.exit_code == 0, result.output
    expected = f"tool_result:bash restart:running {FINAL_EVENTS} tool_result:bash cancel run_ended:cancelled"
    assert list(load_event_summaries(agents).values()) == [expected] * len(names)


def test_acp_adapters_support_steer_permission_and_cancel_steps(agents):
    steer = make_step_scenario(
        "steer", [{"steer": "Shorter."}], [SHELL, *make_conditional_script("Shorter.")], candidates=["acp-codex"]
    )
    permit = make_step_scenario(
        "permit",
        [{"allow": "once"}, "deny", {"say": "More."}, {"cancel": True, "when": "permission_request"}],
        [SHELL, {"shell": "rm a.txt"}, {"unless": "More.", **OK}, {"shell": "rm a.txt"}],
        expect=[{"file_contains": {"a.txt": "hi"}}],
        candidates=["acp-claude"],
    )
    agents.write_suite(steer, permit, candidates=build_agent_candidates("acp-codex", "acp-claude", timeout=150))

    result = agents.run()

    assert result.exit_code == 0, result.output
    permission_event = "permission_request:bash"
    assert load_event_summaries(agents) == {
        ("steer", "acp-codex"): f"steer:active tool_result:bash {FINAL_EVENTS}",
        (
            "permit",
            "acp-claude",
        ): f"{permission_event} permission:once tool_result:bash {permission_event} permission:deny tool_result:bash "
        f"{FINAL_EVENTS} {permission_event} cancel run_ended:cancelled",
    }


def test_program_killed_before_first_reply_or_during_tool_call_resumes(agents):
    steps = [{"restart": None, "when": "model_request"}, {"restart": None, "when": "tool_call"}, {"answer": "Blue."}]
    script = [{"if": "Go.", "call": "work"}, {"call": "ask"}, OK, *make_conditional_script("Blue.")]
    agents.write_suite(
        make_step_scenario("tools", steps, script, tools=TOOLS),
        candidates=build_agent_candidates("codex", "claude-code", "pi"),
    )

    result = agents.run()

    assert list(get_causes_by_trial(result).values()) == [None, None, "not_applicable"], result.output
    expected = (
        f"restart:running tool_result:work restart:running question:ask tool_result:ask {FINAL_EVENTS} "
        f"answer:full wake:answer {FINAL_EVENTS}"
    )
    summaries = load_event_summaries(agents)
    assert summaries["tools", "codex"] == summaries["tools", "claude-code"] == expected


@pytest.mark.slow
def test_recording_with_restart_replays(agents, provider):
    provider.reply = make_shell_responder("echo hi")
    steps = [{"restart": None, "when": "tool_result"}, {"say": "More."}]
    agents.write_suite(
        make_step_scenario("live", steps, None, expect=[{"equals": "All done."}]),
        candidates=build_agent_candidates("codex", "pi"),
    )

    assert agents.run("--record").outcomes == ["pass", "pass"]
    call_count = len(provider.calls)
    result = agents.run()

    assert result.outcomes == ["pass", "pass"], result.output
    assert len(provider.calls) == call_count
