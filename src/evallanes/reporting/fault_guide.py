"""Explains each built-in fault, and what to change in an agent that does not survive it."""

from typing import NamedTuple

from evallanes.results.causes import RECORDING_CAUSES, Cause
from evallanes.results.trial import TrialResult


class FaultGuide(NamedTuple):
    """A fault's effect and the fix for it, as sentences."""

    effect: str
    next_step: str


_GUIDES = {
    "rate_limit": FaultGuide(
        "A model call gets HTTP 429 with a retry-after header.",
        "Retry on HTTP 429 after the retry-after delay, for example by setting the SDK's maximum retries above 0.",
    ),
    "server_error": FaultGuide(
        "A model call gets HTTP 500, 503 or 529.", "Retry HTTP 5xx responses with backoff before reporting an error."
    ),
    "stall": FaultGuide(
        "A model call gets no response, and then its connection closes.",
        "Set a read timeout on the model client, and retry on timeouts and connection errors.",
    ),
    "cut_stream": FaultGuide(
        "A reply starts, and its connection closes before it ends.",
        "Discard a reply that has no finish reason, and repeat the call. SDKs do not retry a stream that has started.",
    ),
    "malformed_reply": FaultGuide(
        "A model call gets HTTP 200 with a body or stream event that is not JSON.",
        "Catch the JSON decoding error around the model call, and repeat the call.",
    ),
    "tool_error": FaultGuide(
        "A tool call fails and has no effect.",
        "Catch the tool's error and return it to the model as the tool result, so that it can call the tool again.",
    ),
    "restart": FaultGuide(
        "The agent is killed at a model call, and then resumed.",
        "Save the history after each tool result and load it on resume, so that no tool call repeats.",
    ),
    "duplicate_delivery": FaultGuide(
        "The last message is delivered again after the agent has finished.",
        "Store the ids of processed messages, and ignore a message whose id is stored.",
    ),
    "stale_checkpoint": FaultGuide(
        "The agent is restarted after it has finished, and told to continue.",
        "Write the checkpoint after the final reply, so that a finished turn does not run again.",
    ),
    "retry_exhaustion": FaultGuide(
        "Every model call gets a server error.",
        "Limit the number of retries, then raise an error or tell the user that the task was not done.",
    ),
    "interaction_timeout": FaultGuide(
        "A question or approval request gets no answer.",
        "Keep the request open and do not proceed without the answer.",
    ),
    "wake_race": FaultGuide(
        "The agent is woken before a child task's result, which arrives during its first model call.",
        "Queue messages that arrive during a model call, and add each to the next request exactly once.",
    ),
    "trace_interruption": FaultGuide(
        "The trace is lost during the trial.",
        "Keep tracing errors from changing the outcome, and never report a lost trace as complete.",
    ),
    "trace_truncation": FaultGuide(
        "The trace is filled to its size limit.",
        "Mark the trace as truncated at its limit, and keep delivering replies.",
    ),
}


def get_fault_guide(name: str) -> FaultGuide:
    """Return the guide to the fault `name`, or a generic one for a plugin's fault."""
    return _GUIDES.get(name) or FaultGuide(
        "A plugin defines this fault.", f"Run it alone with --fault={name}, and read the failed invariant's check."
    )


def is_caused_by_fault(trial: TrialResult) -> bool:
    """Return whether `trial` failed under its fault. An ordinary failed check may also fail without the fault."""
    if not trial.fault or trial.outcome != "fail":
        return False
    if trial.cause is Cause.AGENT_CRASHED:
        return trial.requests > 0
    return trial.cause is not Cause.CHECK_FAILED and trial.cause not in RECORDING_CAUSES
