"""The error text that an agent receives from the gateway or from a tool, by `Cause` value.

Do not reword it: an agent may forward it to its model, and then it is part of a recorded request.
"""

AGENT_MESSAGES = {
    "agent_crashed": "the agent crashed",
    "no_answer": "the agent ended without an answer",
    "truncated": "the reply was cut off at its limit",
    "refused": "the model or its content filter refused to answer",
    "timeout": "the agent ran out of time",
    "request_cap": "the agent kept calling the model",
    "invalid_request": "the provider rejected a request that the agent or its model's output made invalid",
    "invalid_output": "the provider could not parse the model's tool call or JSON output",
    "trial_budget": "the agent reached its own budget of tokens or cost",
    "limit_exceeded": "the agent passed its limit on memory or output",
    "recording_missing": "there is no script or recording to serve offline",
    "recording_stale": "the recording is stale",
    "script_exhausted": "the agent asked for more replies than the script has",
    "no_credentials": "a variable that the provider needs is not set",
    "unqualified": "the provider refused the key, the account or the model",
    "outage": "the provider did not answer",
    "incomplete_reply": "the reply's finish reason does not say that it is complete",
    "unsupported_reply": "the provider's reply has a structure that evallanes cannot parse",
    "rate_limited": "the provider kept limiting the rate",
    "provider_stalled": "the provider was silent or slow until time ran out",
    "request_rejected": "the provider rejected the request",
    "unbounded_request": "the request's cost has no upper bound, so it was not sent",
    "unpriced_model": "the agent called a model with no known price, so the call was not sent",
    "no_model": "the agent called a model, but its candidate names none",
    "tool_broken": "one of the scenario's tools broke",
    "bad_recording": "the recording cannot be read or written",
    "web_search": "the agent asked for a provider's web search",
    "harness_error": "evallanes itself failed",
    "budget": "the cap was reached",
    "fault_inapplicable": "the fault cannot apply to this agent or scenario",
    "not_applicable": "the scenario cannot apply to this agent in this lane",
    "cancelled": "the run was stopped first",
}
