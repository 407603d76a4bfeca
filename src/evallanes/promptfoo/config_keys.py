"""Reports the keys of a config, and the settings of a test, that have no equivalent."""

from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.context import ImportedTest
from evallanes.promptfoo.findings import FindingCollector, UntranslatableError
from evallanes.promptfoo.values import list_members

_TRANSLATED_KEYS = frozenset(
    {"$schema", "description", "prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "env"}
)
_UNTRANSLATED_KEYS = {
    "redteam": "Run `promptfoo redteam generate`, and import the tests in its output.",
    "extensions": "Use a candidate's `reset`, or fixtures in a Python scenario.",
    "derivedMetrics": "Compute the score in a `python` check that has a `metric`.",
}
_RUN_OPTION_HINTS = {
    "outputPath": "Every run writes its report, with results.json and junit.xml.",
    "sharing": "Publish the report directory instead.",
    "maxConcurrency": "Use --concurrency.",
    "delay": "Limit the provider's rate in lanes/live.yaml.",
    "cache": "Use --record to replay replies.",
    "timeoutMs": "Set a candidate's `timeout`.",
    "tracing": "Check the agent's calls with `tool_called`.",
}
_TEST_OPTIONS = frozenset({
    "prefix", "suffix", "transform", "postprocess", "providerTransform", "transformVars", "provider", "rubricPrompt",
    "factuality", "repeat", "disableDefaultAsserts", "disableVarExpansion", "disableConversationVar",
})  # fmt: skip
REQUEST_OPTIONS = frozenset({
    "temperature", "max_tokens", "max_completion_tokens", "max_output_tokens", "top_p", "seed", "stop", "tools",
    "tool_choice", "response_format", "reasoning_effort", "reasoning", "thinking", "passthrough",
    "frequency_penalty", "presence_penalty", "functions", "function_call", "top_k", "stop_sequences", "verbosity",
    "instructions", "output_format", "parallel_tool_calls",
})  # fmt: skip
"""The keys of a test's `options` that override the provider's settings."""


def report_config_keys(config: Node, findings: FindingCollector) -> None:
    """Report each top-level key of `config`, and each run option, that the import does not use."""
    members = list_members(config)
    for key in ("evaluateOptions", "commandLineOptions"):
        members |= list_members(members.pop(key, Node(None, config.location)))
    for key, node in members.items():
        if key in _UNTRANSLATED_KEYS:
            if not any(finding.location == node.location for finding in findings.items):
                findings.add_untranslated(node.location, f"'{key}' has no equivalent", _UNTRANSLATED_KEYS[key])
        elif key not in _TRANSLATED_KEYS and key != "repeat" and not key.startswith("x-"):
            hint = _RUN_OPTION_HINTS.get(key, "Anchors and references to it are resolved.")
            findings.add_difference(node.location, f"'{key[:60]}' was not copied", hint)


def report_test_options(test: ImportedTest, findings: FindingCollector) -> None:
    """Report each option of `test` that the import does not use. Raises `UntranslatableError` if it is needed."""
    for key in sorted(test.options.keys() - _TEST_OPTIONS - REQUEST_OPTIONS):
        location = test.options[key].location
        if key == "storeOutputAs":
            hint = "Trials are independent: write the conversation as one scenario's `steps`."
            raise UntranslatableError(location, f"a test's '{key}' has no equivalent", hint)
        hint = "Use --concurrency 1." if key == "runSerially" else "If it is a request setting, add it to `params`."
        findings.add_difference(location, f"the test option '{key[:60]}' was not copied", hint)
