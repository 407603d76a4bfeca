"""The model calls and system prompts that a transcript stores."""

import json

import pytest

from evallanes.execution.call_records import add_model_calls
from evallanes.gateway.protocols.base import ChatProtocol
from evallanes.gateway.protocols.input_texts import read_system_prompt
from evallanes.gateway.protocols.registry import list_protocols
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.types import CallContent, LoggedCall
from evallanes.results.transcript import Transcript

CHAT_PROTOCOLS = [protocol for protocol in list_protocols() if isinstance(protocol, ChatProtocol)]


@pytest.mark.parametrize("protocol", CHAT_PROTOCOLS, ids=lambda protocol: protocol.name)
def test_system_prompt_is_read_in_every_protocol(protocol):
    assert read_system_prompt(protocol, protocol.build_prompt_request("Be brief.", "Hello.", [])) == "Be brief."
    assert read_system_prompt(protocol, protocol.build_prompt_request(None, "Hello.", [])) == ""


def test_system_prompts_are_stored_once_and_without_earlier_reasoning():
    def build_call(text, system_prompt, reasoning=""):
        body = {"choices": [{"message": {"content": text, "reasoning_content": reasoning}}]}
        content = CallContent(CHAT_PROTOCOLS[0], {}, body, Reply(text, []))
        return LoggedCall("m", None, None, text, "stop", False, 1, 2, content=content, system_prompt=system_prompt)

    transcript = Transcript([], None)
    calls = [
        build_call("<think>first thought</think>The first draft.", "Write."),
        build_call("The second draft.", "Write.", "second thought"),
        build_call("Good.", "Review: <think>first thought</think>The first draft. The second draft. second thought"),
    ]

    add_model_calls(transcript, calls)

    assert transcript.system_prompts == ["Write.", "Review: The first draft. The second draft. [reasoning]"]
    assert [(call.system_prompt_index, call.text) for call in transcript.model_calls] == [
        (0, "The first draft."),
        (0, "The second draft."),
        (1, "Good."),
    ]


def test_regrade_keeps_the_calls_of_the_original_run(project):
    project.write_suite(candidates=[{"system": "Be brief."}])
    project.run_live()
    project.run_cli("regrade")

    transcript = json.loads(project.run_cli("show", "2", "case", "--json").stdout)["trials"][0]["transcript"]

    assert transcript["system_prompts"] == ["Be brief."]
    assert [(call["usage"]["input"], call["cost_usd"]) for call in transcript["model_calls"]] == [(10, 15e-6)]
