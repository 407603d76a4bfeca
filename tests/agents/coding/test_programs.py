"""The real coding agent programs, run in bubblewrap through the CLI."""

import asyncio
import json
import os
import re

import pytest
from privacy.canaries import KEYS, find_keys, find_private_text, read_files
from support.coding_agents import (
    CANDIDATES,
    CLAUDE,
    MAIN_AGENTS,
    build_agent_candidates,
    get_causes_by_candidate,
    load_transcripts,
    make_shell_responder,
    omit_slow_agents,
    summarize_transcript,
)
from support.project import API_KEY, REPOSITORY, skip_if_missing
from support.provider import MockReply, RawResponse, build_sse_response, format_sse_events

from evallanes.agents.registry import AGENTS
from evallanes.config.project import Project

CONCURRENCY_ARGUMENTS = ("--concurrency", "3")
CI_ENVIRONMENT = KEYS | {"CI": "1"}
NO_KEYS = {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None}
TASK = {
    "prompt": "Write a greeting.",
    "files": {"name.txt": "Ada"},
    "timeout": 120,
    "expect": [{"equals": "All done."}, {"file_contains": {"greeting.txt": "Hello Ada"}}],
}
GREETING_COMMAND = 'echo "Hello $(cat name.txt)" > greeting.txt'


def test_all_programs_run_scripted_shell_task_with_identical_events(agents, provider):
    script = [
        {"say": "Writing.", "shell": GREETING_COMMAND},
        {"shell": "echo canaryStderr >&2; exit 3"},
        {"say": "All done."},
    ]
    agents.write_suite(
        TASK | {"prompt": "Greet canaryPrompt.", "script": script}, candidates=build_agent_candidates(*CANDIDATES)
    )
    result = agents.run(*CONCURRENCY_ARGUMENTS, env=NO_KEYS)
    assert get_causes_by_candidate(result) == dict.fromkeys(CANDIDATES), result.output
    expected_events = ["Writing.", "tool_call", "tool_result", "tool_call", "tool_result failed", "All done."]
    assert {
        name: summarize_transcript(transcript) for name, transcript in load_transcripts(agents).items()
    } == dict.fromkeys(CANDIDATES, expected_events)
    assert find_private_text(read_files(agents.report)) == []
    assert not provider.calls


@pytest.mark.slow
def test_recorded_programs_replay_without_api_keys(agents, provider):
    provider.reply = make_shell_responder(
        f"{GREETING_COMMAND}; echo canaryArgument", reasoning="canaryReasoning", text="canaryAnswer"
    )
    task = TASK | {"prompt": "Write a greeting, canaryPrompt."}
    agents.write_suite(task, candidates=build_agent_candidates(*MAIN_AGENTS, system="canarySystem"))
    agents.env |= CI_ENVIRONMENT
    recorded = agents.run("--record", "--json", *CONCURRENCY_ARGUMENTS)
    assert get_causes_by_candidate(recorded) == dict.fromkeys(MAIN_AGENTS), recorded.output
    call_count = len(provider.calls)
    replayed = agents.run(*CONCURRENCY_ARGUMENTS, env=NO_KEYS)
    assert get_causes_by_candidate(replayed) == dict.fromkeys(MAIN_AGENTS), replayed.output
    assert {trial["replies"] for trial in replayed.trials} == {"recorded"}
    assert len(provider.calls) == call_count >= 2 * len(MAIN_AGENTS)
    recordings = read_files(agents.root / "evals/suite.recordings")
    assert "canaryAnswer" in recordings and find_keys(recordings) == []
    assert find_private_text(recorded.output + replayed.output + read_files(agents.root / ".evallanes")) == []


@pytest.mark.slow
def test_provider_failure_is_infrastructure_error_with_program_retries_disabled(agents, provider):
    provider.reply = lambda call: RawResponse(500, {"error": {"message": f"canaryBody {call.headers}"}})
    agents.write("lanes/live.yaml", {"retries": 0})
    # A distinct header gives each candidate its own circuit breaker, so that every program starts.
    names = omit_slow_agents(*MAIN_AGENTS, "acp-pi")
    candidates = [
        candidate | {"headers": {"x-candidate": candidate["id"]}} for candidate in build_agent_candidates(*names)
    ]
    agents.write_suite(TASK, candidates=candidates)
    result = agents.run_live(*CONCURRENCY_ARGUMENTS, env=CI_ENVIRONMENT)
    assert (result.exit_code, get_causes_by_candidate(result)) == (3, dict.fromkeys(names, "outage")), result.output
    assert find_private_text(result.output + read_files(agents.root / ".evallanes")) == []
    # With their default retry settings, Codex makes 30 requests and Claude Code 11.
    assert all(1 <= trial["requests"] <= 5 for trial in result.trials), result.trials


def test_exhausted_script_ends_turn_immediately(agents):
    agents.write_suite(
        TASK | {"script": [{"shell": GREETING_COMMAND}]}, candidates=build_agent_candidates("codex", "pi", "acp-codex")
    )
    result = agents.run()
    assert set(result.causes) == {"script_exhausted"}, result.output


def test_shell_environment_contains_gateway_url_and_env_variables_without_api_key(agents, provider):
    provider.reply = make_shell_responder("env; cat /proc/self/environ; grep -rh dummy-key ~ | head -c 2000")
    names = omit_slow_agents(*MAIN_AGENTS[:4])
    agents.write_suite(
        {"expect": [{"equals": "All done."}]}, candidates=build_agent_candidates(*names, env=["SHOP_REGION"])
    )
    result = agents.run_live(*CONCURRENCY_ARGUMENTS, env={"SHOP_REGION": "north-7", "UNNAMED": "not-passed"})
    assert result.outcomes == ["pass"] * len(names), result.output
    request_bodies = [json.dumps(call.body) for call in provider.calls if call.turn]
    assert len(request_bodies) == len(names)
    for body in request_bodies:
        assert "SHOP_REGION=north-7" in body and "EVALLANES_GATEWAY_URL=" in body
        assert API_KEY not in body and "not-passed" not in body


TWO_TURN_PLUGIN = """
    from evallanes.agents.coding import acp, claude_code, codex, opencode, pi

    def create_two_turn_class(base_class):
        class TwoTurnAgent(base_class):
            def session(self, assignment):
                session = super().session(assignment)
                send = session.send

                async def send_prompts(prompts):
                    return " ".join([await send(prompt) for prompt in prompts.split("<then>")])

                session.send = send_prompts
                return session

        return TwoTurnAgent

    base_classes = [acp.AcpAgent, claude_code.ClaudeCodeAgent, codex.CodexAgent, opencode.OpenCodeAgent, pi.PiAgent]
    acp, claude_code, codex, opencode, pi = map(create_two_turn_class, base_classes)
"""


def collect_strings(value):
    if isinstance(value, dict | list):
        return [
            text for item in (value.values() if isinstance(value, dict) else value) for text in collect_strings(item)
        ]
    return [value] if isinstance(value, str) else []


@pytest.mark.slow
def test_prompts_and_settings_reach_model_verbatim_and_second_turn_resumes_session(agents, provider):
    names = omit_slow_agents(*MAIN_AGENTS, "acp-claude")
    entry_points = "".join(
        f"twice-{agent_type} = twice:{agent_type.replace('-', '_')}\n" for agent_type in [*MAIN_AGENTS[:4], "acp"]
    )
    agents.write("plugin/twice.py", TWO_TURN_PLUGIN)
    agents.write("plugin/twice-1.dist-info/METADATA", "Name: twice\nVersion: 1\n")
    agents.write("plugin/twice-1.dist-info/entry_points.txt", f"[evallanes.agents]\n{entry_points}")
    first_prompt = "--help @notes.txt \"two\" 'one' $(touch made) é😀\n" + "many words " * 19_000 + "end"
    second_prompt, system_prompt = "/compact the list", 'Answer in "haiku" 😀.\nAlways.'
    candidates = build_agent_candidates(*names, system=system_prompt, effort="low", context_window=900_000)
    agents.write_suite(
        {
            "prompt": f"{first_prompt}<then>{second_prompt}",
            "files": {"notes.txt": "file-content"},
            "expect": [{"equals": "0 1"}],
        },
        candidates=[
            candidate | {"agent": f"twice-{candidate['agent']}", "headers": {"x-candidate": candidate["id"]}}
            for candidate in candidates
        ],
    )
    provider.reply = lambda call: str(call.turn)
    result = agents.run_live(*CONCURRENCY_ARGUMENTS, env={"PYTHONPATH": str(agents.root / "plugin")})
    assert get_causes_by_candidate(result) == dict.fromkeys(names), result.output
    for name in names:
        body = next(call.body for call in provider.calls if call.headers["x-candidate"] == name and call.turn)
        sent_strings = collect_strings(body)
        for expected_text in (first_prompt, second_prompt, system_prompt):
            assert any(expected_text in text for text in sent_strings), (name, expected_text[:9])
        assert "low" in collect_strings(
            [body.get(key) for key in ("reasoning", "reasoning_effort", "output_config")]
        ), name
        if name in MAIN_AGENTS:
            assert not any("file-content" in text for text in sent_strings), f"{name} expanded @notes.txt"


@pytest.mark.slow
def test_answer_excludes_text_of_interrupted_reply(agents, provider):
    partial_chunk = {
        "id": "1",
        "object": "chat.completion.chunk",
        "choices": [{"index": 0, "delta": {"content": "Partial "}}],
    }
    replies = iter([build_sse_response(format_sse_events(partial_chunk), disconnect=True)])
    provider.reply = lambda _: next(replies, "All done.")
    agents.write_suite(
        {"expect": [{"equals": "All done."}]}, candidates=build_agent_candidates("acp-opencode", model="openai/mock")
    )
    result = agents.run_live()
    assert result.outcomes == ["pass"], result.output
    assert summarize_transcript(load_transcripts(agents)["acp-opencode"]) == ["All done."]


def test_reply_truncated_at_token_limit_fails_trial(agents, provider):
    provider.reply = MockReply("ok, but", finish="length")
    agents.write_suite(candidates=build_agent_candidates("pi"))
    assert agents.run_live().causes == ["truncated"]


def test_denied_permission_blocks_command(agents):
    task = TASK | {"script": [{"shell": GREETING_COMMAND}, {"say": "All done."}]}
    candidates = build_agent_candidates(*omit_slow_agents("acp-claude", "acp-opencode"), permissions="deny")
    agents.write_suite(task, candidates=[*candidates, candidates[0] | {"id": "acpx", "client": "acpx"}])
    result = agents.run()
    assert result.causes == ["check_failed"] * (len(candidates) + 1), result.output
    assert not any(trial["checks"][1]["passed"] for trial in result.trials)


def test_programs_run_in_docker_and_unsandboxed(agents):
    if "evallanes-engine" not in os.environ.get("DOCKER_HOST", ""):
        skip_if_missing("Docker")
    task = TASK | {"script": [{"shell": GREETING_COMMAND}, {"say": "All done."}]}
    agents.write_suite(
        task | {"image": "evallanes-base"}, candidates=build_agent_candidates("codex", "claude-code", sandbox="docker")
    )
    missing_program_candidates = build_agent_candidates("pi", sandbox="docker", program="not-in-the-image")
    agents.write_suite(task | {"image": "evallanes-base"}, name="absent", candidates=missing_program_candidates)
    agents.write_suite(task, name="unsandboxed", candidates=build_agent_candidates("pi", sandbox="none", model=CLAUDE))
    result = agents.run()
    assert result.causes == ["program_missing", None, None, None], result.output


def test_programs_report_pinned_versions(agents, monkeypatch):
    monkeypatch.setenv("PATH", agents.env["PATH"])
    install_script = (REPOSITORY / "scripts/install-agents").read_text()
    for name in MAIN_AGENTS[:4]:
        agent_class = AGENTS.find_class(name)
        settings = agent_class.settings(id=name, model=CANDIDATES[name].get("model", "openai/mock"))
        program, version = asyncio.run(
            agent_class(settings, Project(agents.root), agents.root).inspect_program()
        ).split()
        assert re.search(rf"{program}=\S+@{re.escape(version)}\n", install_script)


def test_args_are_passed_to_program_even_if_they_disable_tools(agents):
    script = [{"shell": GREETING_COMMAND}, {"say": "ok"}]
    candidates = [
        *build_agent_candidates("claude-code", args=["--tools", ""]),
        *build_agent_candidates("pi", args=["--no-tools"]),
    ]
    agents.write_suite({"id": "say", "script": script[1:]}, {"id": "shell", "script": script}, candidates=candidates)
    result = agents.run()
    causes = {(trial["scenario"], trial["cause"]) for trial in result.trials}
    assert causes == {("say", None), ("shell", "not_applicable")}, result.output
