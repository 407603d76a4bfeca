"""promptfoo's assertion types, and the nearest alternative to each one that has no translation."""

_CUSTOM_CHECK_HINT = "Write a `python` or `javascript` check."
_TYPES_BY_HINT = {
    "Use `judge`, with a rubric that describes it.": (
        "agent-rubric classifier conversation-relevance guardrails moderation pi search-rubric trajectory:goal-success"
    ),
    "Use `similar` or `edit_distance`, or compute the score in a `python` check.": (
        "bleu gleu meteor rouge-l rouge-n rouge-s similar:dot similar:euclidean"
    ),
    "Use `context_precision`, which scores the ranking of the passages.": "context-relevance",
    "Use `tool_called`, `tools_used` or `tool_order`.": (
        "skill-used tool-call-f1 "
        "trajectory:step-count trajectory:tool-args-match trajectory:tool-sequence trajectory:tool-used"
    ),
    "Use `trace`, `count` or `max_seconds`.": "trace-error-spans trace-span-count trace-span-duration",
    "Remove it: a truncated or filtered reply already fails. For a tool call, use `tool_called`.": "finish-reason",
    _CUSTOM_CHECK_HINT: (
        "contains-html contains-sql contains-xml is-html is-sql is-xml perplexity perplexity-score ruby webhook"
    ),
}
_HINTS = {name: hint for hint, names in _TYPES_BY_HINT.items() for name in names.split()}
_TRANSLATED_TYPES = (
    "answer-relevance contains contains-all contains-any contains-json context-faithfulness context-recall cost equals "
    "factuality g-eval icontains icontains-all icontains-any is-json javascript latency levenshtein llm-rubric "
    "is-refusal model-graded-closedqa model-graded-factuality python regex similar similar:cosine starts-with "
    "word-count is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call"
)
ASSERTION_TYPES = frozenset((*_HINTS, *_TRANSLATED_TYPES.split()))
"""The types that a CSV cell can name."""


def describe_untranslated_type(name: str) -> tuple[str, str]:
    """Return the message and the hint for the assertion type `name`, which is quoted only if it is promptfoo's."""
    if name in ("select-best", "max-score"):
        return f"the assertion '{name}' compares candidates", "Use `evallanes judge rule` or `evallanes experiment`."
    if name in _HINTS:
        return f"the assertion '{name}' has no equivalent", _HINTS[name]
    if name.startswith("promptfoo:redteam"):
        return "a red-team assertion has no equivalent", "Use `judge`, with a rubric that describes the attack."
    return "an assertion has an unknown 'type'", f"Check its spelling. {_CUSTOM_CHECK_HINT}"
