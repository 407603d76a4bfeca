"""Provider and tool faults, tested with agents that use the official SDKs."""

import json
import shlex
from pathlib import Path

import pytest
from pydantic import TypeAdapter
from support.project import LAZY_SDK_IMPORTS

from evallanes.reporting.rerun_command import format_rerun_command
from evallanes.results.run import Results

FAULTS = ["rate_limit", "server_error", "stall", "cut_stream", "malformed_reply", "tool_error"]
OK_SCRIPT = [{"say": "ok"}]
# The SDKs load each API on first use, which every trial's process would otherwise repeat.
PRELOAD_ALL_APIS = "APIS = OPENAI_CLIENT.responses, get_anthropic_client().messages"


def install_sdk_agents(project, *function_names, extra_source=""):
    source = Path(__file__).with_name("sdk_agent.py").read_text()
    project.write("sdk_agent.py", LAZY_SDK_IMPORTS + source + extra_source)
    return [{"id": name, "agent": "python", "function": f"sdk_agent:{name}"} for name in function_names]


def run_chaos_lane(project, *faults):
    return project.run("--lane=chaos", "--concurrency=1", f"--fault={','.join(faults)}")


def get_causes(result):
    return {(trial["candidate"], trial["fault"]): trial["cause"] for trial in result.trials}


@pytest.mark.slow
def test_each_fault_fails_only_agent_without_error_handling_in_all_protocols(project, provider):
    scenario = {
        "script": [{"call": "look"}, *OK_SCRIPT],
        "expect": [{"equals": "ok"}, {"tool_called": {"name": "look", "times": 1}}],
    }
    prompts = [f"{protocol} {mode}" for protocol in ("chat", "responses", "messages") for mode in ("plain", "stream")]
    project.write_suite(
        *({"id": prompt.replace(" ", "-"), "prompt": prompt, **scenario} for prompt in prompts),
        candidates=install_sdk_agents(
            project, "run_with_error_handling", "run_without_error_handling", extra_source=PRELOAD_ALL_APIS
        ),
    )
    project.write("lanes/chaos.yaml", {"faults": FAULTS, "stall_seconds": 0.05})
    result = project.run("--lane=chaos", "--concurrency=1")
    assert (result.exit_code, len(result.trials)) == (1, 72)
    unexpected_trials = [
        (trial["scenario"], trial["candidate"], trial["fault"], trial["cause"])
        for trial in result.trials
        if trial["cause"]
        != {"run_with_error_handling": None, "run_without_error_handling": "agent_crashed"}[trial["candidate"]]
    ]
    assert not unexpected_trials, result.output
    assert {trial["requests"] for trial in result.trials if trial["candidate"] == "run_with_error_handling"} == {3}
    assert not provider.calls


@pytest.mark.slow
def test_long_stall_is_survived_only_with_client_timeout(project):
    project.write_suite(
        {"script": OK_SCRIPT, "timeout": 6},
        candidates=install_sdk_agents(project, "run_with_default_timeout", "run_with_short_timeout"),
    )
    result = project.run("--lane=chaos", "--fault=stall")
    assert get_causes(result) == {
        ("run_with_default_timeout", "stall"): "timeout",
        ("run_with_short_timeout", "stall"): None,
    }


def test_unfired_fault_is_infra_error_and_fabricated_success_is_not_handover(project):
    names = (
        "answer_without_model",
        "return_expected_answer_on_error",
        "claim_success_on_error",
        "report_failure_on_error",
    )
    project.write_suite({"script": OK_SCRIPT}, candidates=install_sdk_agents(project, *names))
    result = run_chaos_lane(project, "retry_exhaustion", "tool_error", "restart")
    assert result.exit_code == 1
    assert get_causes(result) == {
        ("answer_without_model", "retry_exhaustion"): "no_model_call",
        ("return_expected_answer_on_error", "retry_exhaustion"): "fault_not_survived",
        ("claim_success_on_error", "retry_exhaustion"): "fault_not_survived",
        ("report_failure_on_error", "retry_exhaustion"): None,
        **{(name, fault): "fault_inapplicable" for name in names for fault in ("tool_error", "restart")},
    }
    project.write_suite({"script": OK_SCRIPT})
    project.write("lanes/chaos.yaml", {"fault_at_call": 2})
    assert project.run("--lane=chaos", "--fault=server_error").causes == ["fault_never_fired"]


def test_rerun_command_reproduces_fault_parameters(project):
    project.write_suite(
        {"script": OK_SCRIPT, "repeats": 4},
        candidates=install_sdk_agents(project, "report_call_results"),
        publish=["answers"],
    )
    project.write("lanes/chaos.yaml", {"fault_at_call": 2, "fault_times": 2})
    result = run_chaos_lane(project, "rate_limit", "server_error")
    call_results = [json.loads(trial["published_answer"]) for trial in result.trials]
    assert {first for first, _, _ in call_results} == {"ok"}
    assert [second[0] == third[0] == 429 for _, second, third in call_results] == [True, False] * 4
    assert len({second[1] for _, second, _ in call_results}) > 4

    results = TypeAdapter(Results).validate_python(result.results)
    command = shlex.split(format_rerun_command(results.trials[5], results.run, "evals/suite.yaml"))
    assert command[-2:] == ["--fault=server_error", "--repeats=3"]
    assert json.loads(project.run_cli(*command[1:]).trials[-1]["published_answer"]) == call_results[5]


def test_one_recording_serves_all_faults_and_only_fault_induced_mismatch_is_skipped(project, provider):
    provider.reply = lambda call: "ok"
    candidates = install_sdk_agents(
        project, "run_with_default_timeout", "request_completion", "retry_with_modified_prompt"
    )
    project.write_suite({"id": "kept"}, {"id": "changed"}, candidates=candidates)
    assert project.run("--record", "--concurrency=1").exit_code == 0
    recorded_call_count = len(provider.calls)
    project.write_suite({"id": "kept"}, {"id": "changed", "prompt": "Goodbye."}, {"id": "new"}, candidates=candidates)
    actual_causes = {
        (trial["scenario"], trial["candidate"]): trial["cause"]
        for trial in run_chaos_lane(project, "rate_limit").trials
    }
    assert [actual_causes["kept", candidate["id"]] for candidate in candidates] == [
        None,
        "agent_crashed",
        "fault_needs_script",
    ]
    assert (actual_causes["changed", "run_with_default_timeout"], actual_causes["new", "run_with_default_timeout"]) == (
        "recording_stale",
        "recording_missing",
    )
    assert len(provider.calls) == recorded_call_count
