"""`evallanes sample` on 100,000 interactions, with the usual criteria and two patterns."""

import json
import random
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from bench.harness import BIN, time_command

INTERACTIONS, SPANS_PER_EXPORT = 100_000, 500
MAX_SECONDS, MAX_MEBIBYTES = 10, 200
MODELS = ("gpt-5-mini", "claude-haiku-4-5", "house-model")
ENV = {"PATH": f"{BIN}:/usr/bin:/bin", "LANG": "C.UTF-8"}
CRITERIA = """min_pass_rate: 0.5
criteria: [reply_present, length, latency, output_tokens, error_rate, mean_latency,
           contains: 'order|refund', not_contains: '\\b\\d{3}-\\d{2}-\\d{4}\\b']
"""
WORDS = ["order", "refund", "parcel", "arrives", "on", "Tuesday", "sorry", "café", "we", "will", "check", "your"]


def _build_flat_record(number: int, prompt: str, reply: str, seconds: float) -> dict[str, object]:
    return {
        "timestamp": datetime.fromtimestamp(1_790_000_000 + 9 * number, UTC).isoformat(),
        "model": MODELS[number % 3],
        "prompt": prompt,
        "response": reply,
        "latency_ms": round(seconds * 1000),
        "usage": {"prompt_tokens": 300, "completion_tokens": 120},
        "error": "timeout" if number % 100 == 0 else None,
    }


def _build_span(number: int, prompt: str, reply: str, seconds: float) -> dict[str, object]:
    def encode_messages(role: str, text: str) -> dict[str, str]:
        return {"stringValue": json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])}

    attributes = {
        "operation.name": {"stringValue": "chat"},
        "request.model": {"stringValue": MODELS[number % 3]},
        "usage.input_tokens": {"intValue": "300"},
        "usage.output_tokens": {"intValue": "120"},
        "input.messages": encode_messages("user", prompt),
        "output.messages": encode_messages("assistant", reply),
    }
    start = (1_790_000_000 + 9 * number) * 10**9
    return {
        "traceId": random.randbytes(16).hex(),
        "spanId": f"{number + 1:016x}",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + int(seconds * 1e9)),
        "attributes": [{"key": f"gen_ai.{key}", "value": value} for key, value in attributes.items()],
    }


def _write_logs(directory: Path) -> None:
    random.seed(0)
    spans = []
    with (directory / "calls.jsonl").open("w") as flat, (directory / "traces.json").open("w") as traces:
        for number in range(INTERACTIONS):
            prompt, reply = (" ".join(random.choices(WORDS, k=word_count)) for word_count in (40, 90))
            call = number, prompt, reply, random.lognormvariate(0, 0.8)
            print(json.dumps(_build_flat_record(*call)), file=flat)
            spans.append(_build_span(*call))
            if len(spans) == SPANS_PER_EXPORT:
                print(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}), file=traces)
                spans = []


def main() -> None:
    print(f"| {INTERACTIONS:,} interactions | scored | time | peak memory | target |\n|---|---|---|---|---|")
    is_met = True
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "evals").mkdir()
        (directory / "evals/criteria.yaml").write_text(CRITERIA)
        _write_logs(directory)
        for kind, log in (("JSONL", "calls.jsonl"), ("OTLP JSON", "traces.json")):
            size = f"{kind}, {(directory / log).stat().st_size / 2**20:.0f} MiB"
            for latest in ("100", "all"):
                seconds, mebibytes = time_command(
                    [str(BIN / "evallanes"), "sample", log, "--latest", latest], directory, ENV
                )
                is_met &= seconds < MAX_SECONDS and mebibytes < MAX_MEBIBYTES
                target = f"under {MAX_SECONDS} s and {MAX_MEBIBYTES} MiB"
                print(f"| {size} | {latest} of each model | {seconds:.1f} s | {mebibytes:.0f} MiB | {target} |")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
