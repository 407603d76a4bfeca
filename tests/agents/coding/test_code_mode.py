from support.coding_agents import build_agent_candidates, load_transcripts, summarize_transcript


def test_scripted_shell_step_runs_in_codex_code_mode(agents):
    script = [{"shell": 'echo "Hello $((1 + 1))" > greeting.txt'}, {"shell": "exit 3"}, {"say": "All done."}]
    agents.write_suite(
        {"script": script, "timeout": 120, "expect": [{"file_contains": {"greeting.txt": "Hello 2"}}]},
        candidates=build_agent_candidates("codex", model="openai/gpt-5.6-luna"),
    )
    result = agents.run()
    assert result.outcomes == ["pass"], result.output
    calls = ["tool_call"] * 2  # `exec` and its nested `exec_command` call.
    expected = [*calls, *["tool_result"] * 2, *calls, *["tool_result failed"] * 2, "All done."]
    assert summarize_transcript(load_transcripts(agents)["codex"]) == expected
