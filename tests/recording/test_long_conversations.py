"""Recordings of conversations whose requests repeat the earlier turns."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evallanes.recording import serialization
from evallanes.recording.serialization import RecordingEncoder, decode_recording
from evallanes.recording.types import RecordedCall, Recording

AGENT = """
    import json, os, urllib.request

    messages = [{"role": "system", "content": "Use api_key='Zq81kLm3Xw90PpT4vB7n'."}]

    def run(prompt):
        messages.append({"role": "user", "content": prompt})
        body = json.dumps({"model": "gpt-test", "messages": messages}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
        return messages[-1]["content"]
"""
LINES = st.lists(st.sampled_from(["", "a", "@delta", "⟦⟧", "2031-05-01", "é" * 600, "x" * 1000]), max_size=4)


def encode_prompts(contents):
    calls = [RecordedCall("openai-chat", {"messages": [{"role": "user", "content": content}]}) for content in contents]
    blocks = []
    encoder = RecordingEncoder(lambda block: blocks.append(block) or str(len(blocks) - 1))
    document = json.loads(json.dumps(encoder.encode_recording(Recording({}, calls=calls))))
    return calls, document, lambda block_id: serialization.decode_value(blocks[int(block_id)], None)


def test_recorded_size_of_simulated_conversation_is_linear_and_repeated_secret_is_redacted(project, provider):
    turn_count, text = 24, "The parcel is on its way. " * 20
    provider.reply = lambda call: f"ok {len(provider.calls)} {text}"
    project.write("agent.py", AGENT)
    user = {"goal": "Keep asking.", "max_turns": turn_count, "model": "openai/gpt-4o-mini"}
    project.write_suite({"user": user}, candidates=[{"agent": "python", "function": "agent:run"}])
    assert project.run("--record").outcomes == ["pass"]
    recorded_text = "".join(path.read_text() for path in project.root.glob("evals/*.recordings/*/*"))
    assert recorded_text.count(text.strip()) < 10 * turn_count
    assert "Zq81kLm3Xw90PpT4vB7n" not in recorded_text
    replayed = project.run(env={"OPENAI_API_KEY": None})
    assert (replayed.trial["outcome"], replayed.trial["user_turns"]) == ("pass", turn_count)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(LINES, st.lists(st.tuples(LINES, st.booleans()), max_size=4))
def test_prompts_with_common_prefix_survive_encoding(prefix, suffixes):
    texts = [("\n".join(prefix + lines), is_part) for lines, is_part in suffixes]
    calls, document, load_block = encode_prompts([{"text": text}] if is_part else text for text, is_part in texts)
    assert decode_recording(document, load_block, include_streams=True).calls == calls


def test_deltas_that_expand_past_limit_are_neither_written_nor_read(monkeypatch):
    prompts = [f"{'x' * 1000}\n{index}" for index in range(10)]
    _, unlimited_document, load_unlimited_block = encode_prompts(prompts)
    monkeypatch.setattr(serialization, "MAX_DELTA_BYTES", 5000)
    with pytest.raises(ValueError, match="expand"):
        decode_recording(unlimited_document, load_unlimited_block, include_streams=True)
    calls, document, load_block = encode_prompts(prompts)
    assert decode_recording(document, load_block, include_streams=True).calls == calls
