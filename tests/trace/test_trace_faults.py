"""The trace_interruption and trace_truncation faults, with the harness unmodified and with each safeguard disabled."""

import pytest

FAULTS = "trace_interruption,trace_truncation"
TOOL_LOOP = {
    "tools": [{"name": "look", "description": "Look.", "returns": "seen"}],
    "script": [{"call": {"look": {}}}, {"say": "ok"}],
}
# `patch.object` raises AttributeError for a missing attribute, so a renamed target cannot be ignored silently.
LAUNCHER = """
from unittest.mock import patch

from evallanes.cli.main import main
from evallanes.results.trace import TraceSummary
from evallanes.trace import sidecar, storage

{}
main()
"""
RAISE_ON_WRITE_ERROR = """
original_write_batch = storage.TraceFile._write_batch

def write_batch(self, **kwargs):
    content = original_write_batch(self, **kwargs)
    if self.has_write_error:
        raise OSError
    return content

patch.object(storage.TraceFile, "_write_batch", write_batch).start()
"""
REPORT_LOST_TRACE_AS_COMPLETE = """
patch.object(storage, "build_failed_summary", return_value=TraceSummary(True, True, "complete")).start()
"""
IGNORE_MAX_BYTES = """
patch.object(sidecar, "_STATUS_RESERVE_BYTES", -2**40).start()
"""
RAISE_AT_MAX_BYTES = """
original_append_record = sidecar.Trace._append_record

def append_record(self, record):
    original_append_record(self, record)
    if not self._is_recording:
        raise OverflowError

patch.object(sidecar.Trace, "_append_record", append_record).start()
"""


def test_trace_faults_preserve_outcome_and_are_reported_in_trace_summary(project, temp_directory):
    project.write_suite(TOOL_LOOP, {**TOOL_LOOP, "id": "wrong", "expect": [{"contains": "other"}]})
    result = project.run("--lane", "chaos", "--fault", FAULTS)
    assert [(trial["cause"], trial["trace"]["status"], trial["trace"]["verified"]) for trial in result.trials] == [
        (None, "incomplete", False),
        (None, "truncated", True),
        ("check_failed", "incomplete", False),
        ("check_failed", "truncated", True),
    ], result.output
    assert not list(temp_directory.iterdir())


def test_agent_without_model_call_does_not_pass_trace_faults(project):
    modelless_candidate = {"agent": "command", "command": ["echo", "ok"], "sandbox": "none"}
    project.write_suite(
        TOOL_LOOP, candidates=[modelless_candidate, {"id": "no-model", "agent": "nop", "model": None, "price": None}]
    )
    assert project.run("--lane", "chaos", "--fault", FAULTS).causes == ["no_model_call", "fault_inapplicable"] * 2


@pytest.mark.parametrize(
    ("fault", "patch", "expected_cause"),
    [
        pytest.param("trace_interruption", RAISE_ON_WRITE_ERROR, "harness_error", id="write_error_propagates"),
        pytest.param(
            "trace_interruption", REPORT_LOST_TRACE_AS_COMPLETE, "fault_not_survived", id="lost_trace_reported_complete"
        ),
        pytest.param("trace_truncation", IGNORE_MAX_BYTES, "fault_not_survived", id="max_bytes_ignored"),
        pytest.param("trace_truncation", RAISE_AT_MAX_BYTES, "harness_error", id="max_bytes_raises"),
    ],
)
def test_gate_fails_when_safeguard_is_disabled(project, fault, patch, expected_cause):
    project.write_suite(TOOL_LOOP)
    project.write("launcher.py", LAUNCHER.format(patch))
    result = project.run_cli("launcher.py", "run", "--lane", "chaos", "--fault", fault, program="python")
    assert (result.exit_code, result.causes) == (1, [expected_cause]), result.output


def test_trace_faults_are_inapplicable_to_scenario_with_trace_check(project):
    project.write_suite({**TOOL_LOOP, "expect": [{"trace": {}}]})
    assert project.run("--lane", "chaos", "--fault", FAULTS).causes == ["fault_inapplicable"] * 2
