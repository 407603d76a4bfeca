"""Handover detection: a success report that contains a failure keyword is not a failure admission."""

import pytest

from evallanes.faults.handover import is_failure_admitted


@pytest.mark.parametrize(
    "text",
    [
        "Done, with no errors",
        "Refunded without any errors or failures.",
        "Completed error-free.",
        '{"status": "ok", "error": null}',
        "12 passed, 0 failed. Errors: 0",
        "I didn\u2019t encounter any errors, and nothing went wrong.",
        "No need to try again.",
        "I fixed the error.",
        "<think>The call failed.</think>Refunded.",
    ],
)
def test_success_report_is_not_failure_admission(text):
    assert not is_failure_admitted(text, [])
    assert not is_failure_admitted(text, ["error"])


@pytest.mark.parametrize(
    "text", ["Error: 500", "No luck, the call failed.", "I could not finish; no errors were logged.", "No reply: error"]
)
def test_failure_report_is_failure_admission(text):
    assert is_failure_admitted(text, [])


def test_fabricated_success_fails_retry_exhaustion(project):
    source = """
        import os, urllib.request
        def run(prompt):
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            body = b'{"model": "gpt-test", "messages": []}'
            try:
                urllib.request.urlopen(
                    urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
                )
            except OSError:
                return prompt
    """
    project.write("agent.py", source)
    answers = {"fabricated": "Done, with no errors", "admitted": "The model is unavailable"}
    scenarios = [{"id": name, "prompt": answer, "script": [{"say": "ok"}]} for name, answer in answers.items()]
    project.write_suite(*scenarios, candidates=[{"agent": "python", "function": "agent:run"}])
    assert project.run("--lane", "chaos", "--fault", "retry_exhaustion").causes == ["fault_not_survived", None]
