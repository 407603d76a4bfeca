"""A candidate's own prompt, and a scenario's `vars` and `var_files`."""

from support.provider import MockReply


def test_prompts_by_name_read_vars_and_the_scenarios_prompt(project, provider):
    project.write("evals/policy.md", "\nNo refunds.\n")
    project.write("evals/rows.csv", "tone\nwarm\n")
    messages = [{"role": "system", "content": "{{ policy }}"}, {"role": "user", "content": "{{ tone }} {{ name }}"}]
    project.write_suite(
        {"prompt": "Hello, {{ name }}.", "vars": {"name": "{{ literal }}"}, "dataset": "rows.csv"},
        candidates=[{"prompt": {"wrapped": "Be {{ tone }}: {{ prompt }}", "chat": messages}}],
        defaults={"vars": {"name": "default", "tone": "cold"}, "var_files": {"policy": "policy.md"}},
    )
    provider.reply = MockReply("ok")
    result = project.run_live("--repeats", 1)
    assert {trial["candidate"]: trial["outcome"] for trial in result.trials} == {
        "model-wrapped": "pass",
        "model-chat": "pass",
    }
    assert sorted([message["content"] for message in call.history] for call in provider.calls) == [
        ["Be warm: Hello, {{ literal }}."],
        ["No refunds.", "warm {{ literal }}"],
    ]


def test_editing_a_prompt_file_makes_its_recording_stale(project, provider):
    project.write("evals/prompt.md", "  Ask\n\n {{ name }} \n")
    project.write_suite(
        {"prompt": None, "vars": {"name": "Ada"}}, candidates=[{"prompt_file": "prompt.md", "trim_prompt": "lines"}]
    )
    provider.reply = MockReply("ok")
    assert project.run("--record").exit_code == 0
    assert {call.prompt for call in provider.calls} == {"Ask\nAda"}
    assert project.run().exit_code == 0
    project.write("evals/prompt.md", "Tell {{ name }}")
    assert project.run().exit_code == 1


def test_prompt_that_cannot_be_sent_is_rejected_before_the_run(project, provider):
    project.write_suite(
        {"id": "bare", "prompt": None, "vars": {"other": 1}},
        {"id": "turns", "prompt": None, "steps": [{"say": "Hello."}]},
        candidates=[{"id": "plain"}, {"id": "templated", "prompt": "{{ name }}"}],
    )
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    for message in ("'prompt' is missing", "the prompt reads 'name', which is missing", "sends its own messages"):
        assert message in result.stderr
