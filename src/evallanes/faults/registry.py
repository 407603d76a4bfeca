"""The registry of faults, by name."""

from evallanes.common.registry import Registry
from evallanes.faults.base import Fault

FAULTS = Registry(
    "evallanes.faults",
    Fault,
    {
        "rate_limit": "evallanes.faults.provider:RateLimit",
        "server_error": "evallanes.faults.provider:ServerError",
        "stall": "evallanes.faults.provider:Stall",
        "cut_stream": "evallanes.faults.provider:CutStream",
        "malformed_reply": "evallanes.faults.provider:MalformedReply",
        "tool_error": "evallanes.faults.tool_error:ToolError",
        "restart": "evallanes.faults.restart:Restart",
        "duplicate_delivery": "evallanes.faults.post_run:DuplicateDelivery",
        "trace_interruption": "evallanes.faults.trace:TraceInterruption",
        "trace_truncation": "evallanes.faults.trace:TraceTruncation",
        "stale_checkpoint": "evallanes.faults.post_run:StaleCheckpoint",
        "retry_exhaustion": "evallanes.faults.retry_exhaustion:RetryExhaustion",
        "interaction_timeout": "evallanes.faults.interaction_timeout:InteractionTimeout",
        "wake_race": "evallanes.faults.wake_race:WakeRace",
    },
)
