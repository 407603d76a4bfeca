"""What the trace costs: CPU for a one-call attempt, and the longest pause of the event loop for a full trace."""

import asyncio
import resource
import sys
import time

from evallanes.gateway.call_tracer import CallTracer
from evallanes.gateway.protocols.openai_chat import OPENAI_CHAT
from evallanes.gateway.protocols.types import Reply
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import Request, Response
from evallanes.results.events import Event
from evallanes.trace.sidecar import TraceManager

ATTEMPTS = 500
ROUNDS = 20


async def _measure_one_call_microseconds(traces: TraceManager) -> float:
    """Return the CPU time of the fastest round; slower rounds include background load."""
    request = Request(OPENAI_CHAT, {})
    body = OPENAI_CHAT.write_reply(reply := Reply("The answer is 72.", []), "gpt-test")
    response, events = Response(200, body, reply), [Event("message", reply.text)]
    sent, received, rounds = bytes(400), response.to_bytes(), []
    for _ in range(ROUNDS):
        started = time.process_time()
        for _ in range(ATTEMPTS):
            trace = traces.create_trace([])
            tap = CallTracer(trace, request, set())
            tap.record_sent(sent)
            tap.record_received(received)
            tap.record_response(response, is_side_call=False)
            trace.observed_events += events
            await trace.verify()
            trace.destroy()
        rounds.append((time.process_time() - started) / ATTEMPTS)
        assert trace.summary and trace.summary.lineage == ("one_to_one",)
    return min(rounds) * 1e6


async def _measure_full_trace(traces: TraceManager) -> tuple[float, float]:
    """The seconds that verifying takes, and the longest wait of another task meanwhile."""
    trace, raw = traces.create_trace([]), bytes(100_000)
    for _ in range(600):
        trace.interpret_frame(
            "gateway", trace.add_frame("gateway", "to_provider", "http", "bench", raw), "generic", "request"
        )
    started, longest = time.perf_counter(), 0.0
    verifying = asyncio.create_task(trace.verify())
    while not verifying.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before)
    assert trace.summary and trace.summary.verified and trace.summary.status == "truncated"
    return time.perf_counter() - started, longest


def _get_peak_mebibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def _run_benchmarks() -> None:
    traces = TraceManager(SecretRedactor(["dummy-key"]).redact_bytes)
    try:
        microseconds, before = await _measure_one_call_microseconds(traces), _get_peak_mebibytes()
        seconds, pause = await _measure_full_trace(traces)
    finally:
        traces.close()
    print("| trace | measured | target |\n|---|---|---|")
    print(f"| CPU for a one-call attempt | {microseconds:.0f} µs | 100 µs |")
    print(f"| verifying 64 MiB | {seconds:.2f} s | none |")
    print(f"| longest pause of the loop meanwhile | {pause * 1e3:.0f} ms | 50 ms |")
    print(f"| added peak memory | {_get_peak_mebibytes() - before:.1f} MiB | 8 MiB |")


def main() -> None:
    asyncio.run(_run_benchmarks())


if __name__ == "__main__":
    main()
