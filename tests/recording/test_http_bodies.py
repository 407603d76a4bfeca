"""A recorded response body is replayed byte for byte, since an agent may pass it to its model."""

import json
import random

from evallanes.recording.http.bodies import decode_event, decode_response_body, encode_event, encode_response_body


def build_value(rng, depth=0):
    if depth < 3 and rng.random() < 0.6:
        items = [build_value(rng, depth + 1) for _ in range(rng.randrange(3))]
        return items if rng.random() < 0.5 else dict(zip(rng.sample(["a", "é", "@lines"], 3), items, strict=False))
    return rng.choice([None, True, 1, 1.0, 1e22, 2**70, float("nan"), "", "ü\n<", "\u2028", "😀"])


def test_bodies_and_events_round_trip():
    rng = random.Random(14)
    parsed_count = 0
    for _ in range(500):
        text = json.dumps(
            build_value(rng),
            indent=rng.choice([None, None, 1, 2, 4]),
            separators=rng.choice([None, (",", ":")]),
            ensure_ascii=rng.random() < 0.5,
        )
        body = rng.choice([text.encode(), text.encode() + b"\n", text.encode()[:-1], rng.randbytes(8)])
        recorded = encode_response_body(body, "application/json")
        assert decode_response_body(recorded, "application/json") == body
        parsed_count += "json" in recorded

        lines = rng.sample(["id: 7", "event: note", f"data: {text}", "data:x", ": comment"], rng.randrange(1, 4))
        block = rng.choice(["\n", "\r\n"]).join([*lines, "", ""])
        assert decode_event(encode_event(block)) == block
    assert parsed_count > 50
