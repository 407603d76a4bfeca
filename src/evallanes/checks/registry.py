"""The registry of checks, by their YAML name."""

from functools import cache

from evallanes.checks.base import Check
from evallanes.common.errors import InvalidSettingError
from evallanes.common.registry import Registry

CHECKS = Registry(
    "evallanes.checks",
    Check,  # type: ignore[type-abstract]
    {
        "equals": "evallanes.checks.text:Equals",
        "contains": "evallanes.checks.text:Contains",
        "contains_any": "evallanes.checks.text:ContainsAny",
        "not_contains": "evallanes.checks.text:NotContains",
        "starts_with": "evallanes.checks.text:StartsWith",
        "regex": "evallanes.checks.regex:Regex",
        "number": "evallanes.checks.number:Number",
        "edit_distance": "evallanes.checks.edit_distance:EditDistance",
        "classification": "evallanes.checks.classification:Classification",
        "expression": "evallanes.checks.expression:Expression",
        "json": "evallanes.checks.json_paths:JsonPaths",
        "is_json": "evallanes.checks.json_schema:IsJson",
        "json_schema": "evallanes.checks.json_schema:JsonSchema",
        "tool_called": "evallanes.checks.tools:ToolCalled",
        "tool_not_called": "evallanes.checks.tools:ToolNotCalled",
        "tool_order": "evallanes.checks.tools:ToolOrder",
        "tools_used": "evallanes.checks.tools:ToolsUsed",
        "events": "evallanes.checks.events:Events",
        "no_events": "evallanes.checks.events:NoEvents",
        "order": "evallanes.checks.events:Order",
        "at_most_once": "evallanes.checks.events:AtMostOnce",
        "count": "evallanes.checks.counts:Count",
        "runs": "evallanes.checks.counts:Runs",
        "attempts": "evallanes.checks.counts:Attempts",
        "replies": "evallanes.checks.counts:Replies",
        "state": "evallanes.checks.final_state:State",
        "nothing_pending": "evallanes.checks.final_state:NothingPending",
        "progress": "evallanes.checks.final_state:Progress",
        "trace": "evallanes.checks.trace:TraceCheck",
        "model_calls": "evallanes.checks.model_calls:ModelCalls",
        "max_tokens": "evallanes.checks.limits:MaxTokens",
        "max_seconds": "evallanes.checks.limits:MaxSeconds",
        "max_cost_usd": "evallanes.checks.limits:MaxCost",
        "file_contains": "evallanes.checks.workspace:FileContains",
        "command": "evallanes.checks.workspace:Command",
        "reward": "evallanes.checks.reward:Reward",
        "python": "evallanes.checks.python:Python",
        "javascript": "evallanes.checks.javascript:JavaScript",
        "similar": "evallanes.checks.similar:Similar",
        "judge": "evallanes.checks.judge:Judge",
        "faithfulness": "evallanes.checks.retrieval:Faithfulness",
        "answer_relevance": "evallanes.checks.retrieval:AnswerRelevance",
        "context_precision": "evallanes.checks.retrieval:ContextPrecision",
        "context_recall": "evallanes.checks.retrieval:ContextRecall",
        "factuality": "evallanes.checks.retrieval:Factuality",
    },
)


@cache
def is_model_graded(name: str) -> bool:
    """Return whether `name` is a registered check, or the negation of one, that calls a model."""
    try:
        check_class = CHECKS.find_class(name.removeprefix("not "))
    except InvalidSettingError:
        return False
    return check_class is not None and check_class.calls_model
