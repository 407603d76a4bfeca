"""Event streams of the three protocols, with unknown fields, block types and deltas."""

import json
from itertools import pairwise

from hypothesis import strategies as st

TEXTS = st.text('ab é😀"\\\n\0', max_size=12)
UNKNOWN_VALUES = st.one_of(TEXTS, st.integers(0, 9), st.booleans(), st.none(), st.fixed_dictionaries({"k": TEXTS}))
UNKNOWN_FIELDS = st.dictionaries(st.sampled_from(["x_one", "x_two"]), UNKNOWN_VALUES, max_size=2)
ARGUMENTS = st.dictionaries(st.sampled_from(["a", "b"]), TEXTS | st.integers(), max_size=2).map(json.dumps)
CITATION = {"type": "char_location", "document_index": 0, "start_char_index": 0, "end_char_index": 1}
CHAT_ENVELOPE = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-test"}
MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-test", "content": []}


def draw_fragments(draw, text):
    boundaries = sorted(draw(st.lists(st.integers(0, len(text)), max_size=3)))
    return [text[start:end] for start, end in pairwise([0, *boundaries, len(text)])]


def draw_interleaving(draw, sequences):
    """Merge `sequences` in a random order that keeps the order within each."""
    order = draw(st.permutations([index for index, sequence in enumerate(sequences) for _ in sequence]))
    iterators = list(map(iter, sequences))
    return [next(iterators[index]) for index in order]


def draw_chat_choice(draw, index):
    fields = ["content", "refusal", "reasoning_content", "reasoning", "x_text"]
    sequences = [
        [{field: fragment} for fragment in draw_fragments(draw, draw(TEXTS))]
        for field in draw(st.lists(st.sampled_from(fields), unique=True, max_size=3))
    ]
    optional = [
        [{"audio": {"id": "audio_1", "transcript": "He"}}, {"audio": {"data": "AA==", "transcript": "llo"}}],
        [{"annotations": [{"type": "url_citation", "url_citation": {"url": "https://example.com"}}]}],
        [{"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]} for text in "abc"],
        [{"x_count": 1}, {"x_count": 1}, {"x_list": ["a"]}, {"x_list": ["b"]}],
    ]
    sequences += [sequence for sequence in optional if draw(st.booleans())]
    call_starts = []
    for call_index in range(draw(st.integers(0, 2))):
        call = {"index": call_index, "id": f"call_{call_index}", "type": "function", **draw(UNKNOWN_FIELDS)}
        call |= {"extra_content": {"google": {"thought_signature": "signed"}}}
        call_starts.append({"tool_calls": [call | {"function": {"name": "search", "arguments": ""}}]})
        repeated = {"index": call_index} | ({"id": call["id"]} if draw(st.booleans()) else {})
        fragments = draw_fragments(draw, draw(ARGUMENTS))
        sequences.append([{"tool_calls": [repeated | {"function": {"arguments": text}}]} for text in fragments])
    repeated = {"role": "assistant"} if draw(st.booleans()) else {}
    has_logprobs = draw(st.booleans())
    chunks = []
    for delta in [{"role": "assistant"}, *call_starts, *draw_interleaving(draw, sequences)]:
        chunks.append({"index": index, "delta": repeated | delta, "finish_reason": None})
        if has_logprobs and "content" in delta:
            token = {"token": delta["content"], "logprob": -0.5, "bytes": [97], "top_logprobs": []}
            chunks[-1]["logprobs"] = {"content": [token], "refusal": None}
    chunks[0] |= draw(UNKNOWN_FIELDS)
    return [*chunks, {"index": index, "delta": {}, "finish_reason": "stop", **draw(UNKNOWN_FIELDS)}]


@st.composite
def generate_chat_events(draw):
    choices = [draw_chat_choice(draw, index) for index in range(draw(st.integers(1, 2)))]
    chunks = [choice[0] for choice in choices] + draw_interleaving(draw, [choice[1:] for choice in choices])
    envelope = CHAT_ENVELOPE | draw(UNKNOWN_FIELDS)
    events = [{**envelope, "choices": [chunk], "obfuscation": str(index)} for index, chunk in enumerate(chunks)]
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5, **draw(UNKNOWN_FIELDS)}
    return [*events, {**envelope, "choices": [], "usage": usage}]


def draw_anthropic_block(draw):
    """Return the start of a block, and its deltas."""

    def draw_deltas(delta_type, field, text):
        return [{"type": delta_type, field: fragment} for fragment in draw_fragments(draw, text)]

    block_type = draw(st.sampled_from(["text", "thinking", "tool_use", "server_tool_use", "compaction", "x_block"]))
    if block_type == "text":
        citations = [{"type": "citations_delta", "citation": CITATION | {"cited_text": draw(TEXTS)}} for _ in range(2)]
        sequences = [draw_deltas("text_delta", "text", draw(TEXTS)), citations[: draw(st.integers(0, 2))]]
        start = {"text": draw(TEXTS) if draw(st.booleans()) else ""}
    elif block_type == "thinking":
        signatures = draw_deltas("signature_delta", "signature", "signed")
        sequences = [draw_deltas("thinking_delta", "thinking", draw(TEXTS)) + signatures]
        start = {"thinking": "", "signature": ""}
    elif block_type == "compaction":
        sequences = [[{"type": "compaction_delta", "content": draw(TEXTS), "encrypted_content": "sealed"}]]
        start = {"content": None}
    elif block_type == "x_block":
        sequences, start = [], {"text": draw(TEXTS), "input": draw(UNKNOWN_VALUES)}
    else:
        sequences = [draw_deltas("input_json_delta", "partial_json", draw(ARGUMENTS))]
        start = {"id": "toolu_1", "name": "web_search", "input": {}}
    if draw(st.booleans()):
        sequences.append(draw_deltas("x_delta", "x_text", draw(TEXTS)))
    return {"type": block_type, **start, **draw(UNKNOWN_FIELDS)}, draw_interleaving(draw, sequences)


@st.composite
def generate_anthropic_events(draw):
    usage = {"input_tokens": 3, "output_tokens": 1, **draw(UNKNOWN_FIELDS)}
    events = [{"type": "message_start", "message": {**MESSAGE, "usage": usage, **draw(UNKNOWN_FIELDS)}}]
    index = 0
    for _ in range(draw(st.integers(1, 3))):
        start, deltas = draw_anthropic_block(draw)
        is_incomplete = start["type"] == "text" and draw(st.booleans())
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "ping"},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index} | ({"incomplete": True} if is_incomplete else {}),
        ]
        index += not is_incomplete
    delta = {"stop_reason": "end_turn", "container": {"id": "container_1"}, **draw(UNKNOWN_FIELDS)}
    last = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 2, **draw(UNKNOWN_FIELDS)}}
    return [*events, last | {"context_management": {"applied_edits": []}}, {"type": "message_stop"}]


def draw_responses_item(draw, index):
    """Return an output item, and the events that stream it."""
    item_type = draw(st.sampled_from(["message", "function_call", "reasoning", "x_item"]))
    item = {"type": item_type, "id": f"item_{index}", **draw(UNKNOWN_FIELDS)}
    text = draw(ARGUMENTS if item_type == "function_call" else TEXTS)
    before, after, initial, name = [], [], {}, "x_text"
    if item_type == "message":
        name, field = draw(st.sampled_from([("output_text", "text"), ("refusal", "refusal")]))
        annotation = {"type": "url_citation", "url": "https://example.com", **draw(UNKNOWN_FIELDS)}
        part = {"type": name, field: text, "annotations": [annotation]}
        item |= {"role": "assistant", "status": "completed", "content": [part]}
        initial = {"content": []}
        before = [("content_part.added", {"part": part | {field: "", "annotations": []}})]
        after = [("output_text.annotation.added", {"annotation": annotation}), ("content_part.done", {"part": part})]
    elif item_type == "function_call":
        item |= {"call_id": f"call_{index}", "name": "search", "arguments": text}
        initial, name = {"arguments": ""}, "function_call_arguments"
    elif item_type == "reasoning":
        item |= {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": "sealed"}
        initial, name = {"summary": []}, "reasoning_summary_text"
    deltas = [(f"{name}.delta", {"delta": fragment, "logprobs": []}) for fragment in draw_fragments(draw, text)]
    steps = [("output_item.added", {"item": item | initial}), *before, *deltas, *after]
    indexes = {"output_index": index, "content_index": 0, "item_id": item["id"]}
    steps.append(("output_item.done", {"item": item}))
    return item, [{"type": f"response.{step}", **indexes, **fields} for step, fields in steps]


@st.composite
def generate_responses_events(draw):
    items = [draw_responses_item(draw, index) for index in range(draw(st.integers(1, 3)))]
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-test", **draw(UNKNOWN_FIELDS)}
    # Some servers omit the items or the status from the last event.
    output = draw(st.sampled_from([[item for item, _ in items], None]))
    last = response | {"output": output} | draw(st.sampled_from([{"status": "completed"}, {}]))
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
        *(event for _, item_events in items for event in item_events),
        {"type": "response.completed", "response": last},
    ]
    return [event | {"sequence_number": index} for index, event in enumerate(events)]
