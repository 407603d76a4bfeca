"""Truncated replies and interrupted runs."""

import json
import signal
from collections import Counter

from sandbox.scenarios.helpers import SHELL, make_shell_scenario
from sandbox.support import SleepCommands
from support.project import wait_until
from support.provider import MockReply, build_sse_response, format_sse_events


def test_responses_in_band_errors_and_truncation_get_expected_causes(project, provider):
    def build_failed_stream(code):
        delta = {"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "delta": "stale "}
        error = {"status": "failed", "error": {"code": code, "message": "No."}}
        return build_sse_response(format_sse_events(delta, {"type": "response.failed", "response": error}, named=True))

    first_replies = {code: build_failed_stream(code) for code in ("server_error", "invalid_prompt")}
    first_replies["incomplete"] = MockReply(finish="max_output_tokens", usage=(10, 16), reasoning="Hm.")
    scenarios = [{"id": name, "prompt": name, "expect": [{"equals": "ok"}]} for name in first_replies]
    project.write_suite(*scenarios, candidates=[{"api": "responses", "stream": True}])
    provider.reply = lambda call: first_replies.pop(call.prompt, "ok")
    result = project.run_live()
    assert result.causes == [None, "refused", "truncated"]
    assert Counter(call.prompt for call in provider.calls) == {"server_error": 2, "invalid_prompt": 1, "incomplete": 1}
    assert (result.trials[2]["usage"]["output"], result.trials[2]["cost_usd"]) == (16, 26e-6)


def test_job_cancellation_signals_preserve_finished_trials_and_leave_no_processes(project, bubblewrap):
    sleep_commands = SleepCommands()
    signal_ignoring_command = f"trap '' INT TERM; {sleep_commands.three_process_command}"
    scenarios = [
        make_shell_scenario(name, prompt, {"contains": "ok"})
        for name, prompt in (("done", "echo ok"), ("hung", signal_ignoring_command))
    ]
    project.write_suite(*scenarios, candidates=[SHELL])
    process = project.start("run")
    wait_until(lambda: sleep_commands.count_processes() == 3 and project.run_cli("show", "done").exit_code == 0)
    # A CI runner waits between the signals, but each can arrive at any stage of the harness's shutdown.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        process.send_signal(signal_number)
    project.wait_for_exit(process)
    wait_until(lambda: sleep_commands.count_processes() == 0)
    stored_run = json.loads(project.run_cli("show", "done", "--json").stdout)
    assert (
        stored_run["run"]["status"] in ("killed", "interrupted")
        and stored_run["trials"][0]["result"]["outcome"] == "pass"
    )
