"""Every kind of step, with the built-in chat agent."""

from execution.steps.scenario_builders import (
    TOOLS,
    get_causes_by_trial,
    load_transcripts,
    make_conditional_script,
    make_step_scenario,
    summarize_events,
)
from support.provider import MockReply

WORK, SAVE, OK = {"call": "work"}, {"call": "save"}, {"say": "ok"}
FINAL_EVENTS = "reply:ok run_ended:finished"
CASES = {
    "say": (
        [{"say": "More."}],
        [{"say": "one"}, *make_conditional_script("Go.")],
        f"reply:one run_ended:finished {FINAL_EVENTS}",
    ),
    "duplicate": ([{"say": "More.", "times": 2}], [OK, OK], f"{FINAL_EVENTS} {FINAL_EVENTS} run_ended:finished"),
    "steer": (
        [{"steer": "Shorter.", "when": {"tool_call": "work", "nth": 2}, "times": 2}],
        [WORK, {"unless": "Shorter.", **WORK}, {"if": {"text": "Shorter.", "times": 2}, "say": "wrong"}, OK],
        f"tool_result:work tool_result:work steer:active steer:active {FINAL_EVENTS}",
    ),
    "steer-last-call": (
        [{"steer": "Shorter."}],
        [{"say": "long"}, *make_conditional_script("Shorter.")],
        f"steer:active {FINAL_EVENTS}",
    ),
    "queued": (
        [{"steer": "Later.", "queued": True}],
        [WORK, {"unless": "Later.", "say": "one"}, *make_conditional_script({"text": "Later.", "latest": True})],
        f"steer:queued tool_result:work reply:one run_ended:finished {FINAL_EVENTS}",
    ),
    "answer": (
        [{"answer": {"size": 2}, "partly": True}, {"answer": "Blue."}],
        [
            {"call": "ask"},
            OK,
            *make_conditional_script("size"),
            {"if": {"text": "size", "latest": True}, "say": "wrong"},
            OK,
        ],
        f"question:ask tool_result:ask {FINAL_EVENTS} answer:partial wake:answer {FINAL_EVENTS} "
        f"answer:full wake:answer {FINAL_EVENTS}",
    ),
    "review": (
        [{"reject": "Too long."}, "approve"],
        [
            {"call": "submit"},
            OK,
            {"if": "Rejected. Too long.", "call": "submit"},
            OK,
            *make_conditional_script("Approved."),
        ],
        f"review:submit tool_result:submit {FINAL_EVENTS} rejection:submit wake:reject "
        f"review:submit tool_result:submit {FINAL_EVENTS} approval:submit wake:approve {FINAL_EVENTS}",
    ),
    "child": (
        [{"complete": "It is 7.", "queued": True}],
        [{"call": "delegate"}, OK, *make_conditional_script("It is 7.")],
        f"child_task:delegate tool_result:delegate child_done:delegate {FINAL_EVENTS} wake:complete {FINAL_EVENTS}",
    ),
    "permissions": (
        ["deny", {"allow": "once"}, {"allow": "session"}],
        [SAVE, {"if": "denied", **SAVE}, SAVE, SAVE, OK],
        " ".join(
            f"permission_request:save permission:{decision} tool_result:save"
            for decision in ("deny", "once", "session")
        )
        + f" tool_result:save {FINAL_EVENTS}",
    ),
    "cancel": (
        [{"cancel": True, "when": {"tool_result": "work"}}],
        [WORK, {"say": "wrong"}],
        "tool_result:work cancel run_ended:cancelled",
    ),
    "cancel-immediately": (["cancel", {"say": "Again."}], [OK], f"cancel run_ended:cancelled {FINAL_EVENTS}"),
    "restart": (
        [
            {"restart": None, "when": {"model_request": None, "nth": 2}},
            {"restart": "Up.", "when": {"tool_call": "work"}},
        ],
        [WORK, {"if": "You were restarted", **WORK}, *make_conditional_script("interrupted")],
        f"tool_result:work restart:running tool_result:work restart:running {FINAL_EVENTS}",
    ),
    "restart-idle": (
        ["restart", {"say": "More."}],
        [OK, *make_conditional_script("Go.")],
        f"{FINAL_EVENTS} restart:idle {FINAL_EVENTS}",
    ),
}


def test_every_step_runs_at_its_trigger_event(project):
    scenarios = [make_step_scenario(name, steps, script, tools=TOOLS) for name, (steps, script, _) in CASES.items()]
    project.write_suite(*scenarios, candidates=[{"asks_before": ["save"]}])

    result = project.run()

    assert result.exit_code == 0, result.output
    event_summaries = {
        name: summarize_events(transcript) for (name, _), transcript in load_transcripts(project).items()
    }
    assert event_summaries == {name: expected for name, (_, _, expected) in CASES.items()}


def test_step_without_trigger_event_fails_when_agent_becomes_idle(project):
    unreachable_steps = {
        "steer": [{"steer": "No.", "when": {"tool_result": "save"}}],
        "answer": [{"answer": "Blue."}],
        "approve": ["approve"],
        "allow": [{"allow": "once"}],
        "cancel": [{"cancel": True, "when": {"tool_call": "work", "nth": 2}}],
    }
    scenarios = [
        make_step_scenario(name, steps, [WORK, OK], tools=TOOLS, timeout=3600)
        for name, steps in unreachable_steps.items()
    ]
    project.write_suite(*scenarios, candidates=[{"asks_before": ["save"]}])

    result = project.run()

    assert result.exit_code == 1
    assert [(trial["cause"], trial["step"]) for trial in result.trials] == [
        ("step_not_reached", kind) for kind in unreachable_steps
    ]


def test_steps_render_templates_and_update_state(project):
    project.write("evals/rows.csv", "colour\nred\nblue\n")
    steps = [{"answer": "It is {{ colour }}.", "sets": {"status": "answered"}}]
    script = [{"call": "ask"}, {"say": "?"}, *make_conditional_script("It is {{ colour }}.")]
    expect = [{"equals": "ok"}, {"state": {"status": "answered"}}]
    project.write_suite(make_step_scenario("rows", steps, script, tools=TOOLS, dataset="rows.csv", expect=expect))

    assert project.run().outcomes == ["pass", "pass"]


def test_steps_run_live_and_replay_from_recording(project, provider):
    provider.reply = lambda call: MockReply(calls=[("work", {})]) if len(call.body["messages"]) < 5 else "ok"
    steps = [{"steer": "Shorter.", "when": "tool_call"}, {"restart": None, "when": "model_request"}, {"say": "More."}]
    project.write_suite(make_step_scenario("live", steps, None, tools=TOOLS))

    assert project.run("--record").outcomes == ["pass"]
    live_transcript = load_transcripts(project)["live", "model"]
    user_messages = [message["content"] for message in provider.calls[-1].body["messages"] if message["role"] == "user"]
    assert user_messages == ["Go.", "Shorter.", "You were restarted. Continue where you left off.", "More."]
    assert len(provider.calls) == 3, "the request that the restart interrupted must not reach the provider"

    assert project.run().outcomes == ["pass"]
    assert summarize_events(load_transcripts(project)["live", "model"]) == summarize_events(live_transcript)
    assert len(provider.calls) == 3


def test_custom_agent_accepts_further_messages_only_with_keeps_session(project):
    project.write("agent.py", "seen = []\ndef run(prompt):\n    seen.append(prompt)\n    return ' '.join(seen)\n")
    command = {"agent": "command", "command": 'cat >> "$HOME/seen"; printf " " >> "$HOME/seen"; cat "$HOME/seen"'}
    kinds = {
        "python": {"agent": "python", "function": "agent:run", "workers": 1},
        "command": command | {"sandbox": "none"},
    }
    candidates = [
        {"id": f"{name}-{keeps_session}", "keeps_session": keeps_session, **kinds[name]}
        for name in kinds
        for keeps_session in (0, 1)
    ]
    project.write_suite(
        make_step_scenario("two", [{"say": "More."}], [], expect=[{"equals": "Go. More."}], repeats=2),
        candidates=candidates,
    )

    result = project.run()

    assert sorted(result.outcomes) == ["pass"] * 6 + ["skip"] * 2, result.output
    assert {name for (_, name), cause in get_causes_by_trial(result).items() if cause == "step_unsupported"} == {
        "command-0",
    }
    assert {trial.get("step") for trial in result.trials} == {None, "say"}


INVALID_SCENARIOS_BY_MESSAGE = {
    "both 'prompt' and 'steps'": {"prompt": "Hi.", "steps": [{"say": "Go."}]},
    "the first step is not 'say'": {"steps": ["cancel"]},
    "'prompt' is missing": {},
    "exactly one action": {"steps": [{"say": "Go.", "steer": "No."}]},
    "only text": {"steps": ["A secret prompt"]},
    "Did you mean 'tool_result'": {"steps": [{"say": "Go."}, {"cancel": True, "when": "tool_reslt"}]},
    "'say' that waits for an event": {"steps": [{"say": "Go."}, {"say": "More.", "when": "tool_call"}]},
    "'times' on a 'cancel' step": {"steps": [{"say": "Go."}, {"cancel": True, "times": 2}]},
    "'question', which no tool raises": {"steps": [{"say": "Go."}, {"answer": "Blue."}]},
    "the template reads 'colour'": {"steps": [{"say": "{{ colour }}"}]},
}


def test_all_step_errors_are_reported_before_any_provider_call(project, provider):
    project.write_suite(
        *(
            {"id": f"s{index}", "prompt": None, **overrides}
            for index, overrides in enumerate(INVALID_SCENARIOS_BY_MESSAGE.values())
        )
    )

    result = project.run_live(env={"CI": "1"})

    assert result.exit_code == 2 and not provider.calls
    assert [message for message in INVALID_SCENARIOS_BY_MESSAGE if message not in result.output] == [], result.output
    assert "secret" not in result.output
