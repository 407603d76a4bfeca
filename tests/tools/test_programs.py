"""The real coding agent programs call a scenario's tools from a sandbox without network access."""

from support.coding_agents import build_agent_candidates, get_causes_by_candidate, omit_slow_agents

PROGRAMS = omit_slow_agents("codex", "claude-code", "opencode", "acp-codex")
DEFERRED_TOOL_MODELS = ["gpt-5.5", "gpt-6-sol"]
"""Models for which Codex, by default, exposes tools only through tool search or code mode."""


def test_all_programs_call_tools_and_calls_are_recorded_once(agents):
    agents.write_suite(
        {
            "tools": [
                {"name": "refund", "parameters": {"order": "integer"}, "returns": "R-4711", "sets": {"done": True}},
                {"name": "look-up", "error": "Busy."},
            ],
            "script": [{"call": "look-up"}, {"call": {"refund": {"order": 17}}}, {"if": "R-4711", "say": "ok"}],
            "expect": [
                {"tools_used": ["refund", "look-up"]},
                {"count": {"of": "tool_call", "exactly": 2}},
                {"count": {"of": "tool_result", "exactly": 2}},
                {"order": [{"tool_result": "look-up", "failed": True}, {"tool_call": "refund", "with": {"order": 17}}]},
                {"state": {"done": True}},
                {"nothing_pending": True},
            ],
        },
        candidates=[
            *build_agent_candidates(*PROGRAMS),
            *(build_agent_candidates("codex", id=model, model=f"openai/{model}")[0] for model in DEFERRED_TOOL_MODELS),
        ],
    )
    result = agents.run()
    assert get_causes_by_candidate(result) == dict.fromkeys(PROGRAMS + DEFERRED_TOOL_MODELS), result.output
