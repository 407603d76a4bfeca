"""Translates all assertions of a test: their sets, weights, thresholds, metrics and transforms."""

import re
from collections.abc import Callable
from typing import Any

from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.assertions import text_checks
from evallanes.promptfoo.assertions.assertion import MARKUP, Assertion, DifferenceReporter, Entry, NunjucksText
from evallanes.promptfoo.assertions.assertion_types import describe_untranslated_type
from evallanes.promptfoo.assertions.model_graded import ModelGradedTranslator
from evallanes.promptfoo.assertions.scripts import translate_script, translate_transform
from evallanes.promptfoo.assertions.tool_calls import translate_valid_calls
from evallanes.promptfoo.context import ImportContext, ImportedTest
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.results.metrics import MAX_METRIC_NAME_LENGTH, METRIC_NAME_PATTERN

_TRANSFORM_OPTIONS = ("providerTransform", "transform")
_READ_OPTIONS = (*_TRANSFORM_OPTIONS, "postprocess", "provider", "rubricPrompt", "factuality")
_HAS_TEXT_CHECK = {"regex": r"\S"}


class AssertionTranslator:
    """Translates the assertions of the tests of one import."""

    def __init__(self, context: ImportContext) -> None:
        self._context, self._reporter = context, DifferenceReporter(context)
        self._cache: dict[tuple[int, ...], tuple[object, list[Entry]]] = {}
        graded = self._model_graded = ModelGradedTranslator()
        handlers: dict[str, Callable[[Assertion], Entry]] = {
            "equals": text_checks.translate_equals,
            "contains contains-all contains-any icontains icontains-all icontains-any": text_checks.translate_contains,
            "starts-with": text_checks.translate_starts_with,
            "regex": text_checks.translate_regex,
            "is-refusal": text_checks.translate_refusal,
            "levenshtein": text_checks.translate_levenshtein,
            "word-count": text_checks.translate_word_count,
            "latency cost": text_checks.translate_limit,
            "is-json contains-json": text_checks.translate_json,
            "is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call": translate_valid_calls,
            "javascript python": translate_script,
            "llm-rubric model-graded-closedqa": graded.translate_rubric,
            "g-eval": graded.translate_g_eval,
            "similar similar:cosine": graded.translate_similar,
            "factuality model-graded-factuality": graded.translate_factuality,
            "answer-relevance context-faithfulness context-recall": graded.translate_retrieval,
        }
        self._handlers = {name: handler for names, handler in handlers.items() for name in names.split()}

    def translate_test(self, test: ImportedTest) -> list[Entry]:
        """Return the `expect` entries of `test`, or none if it has no assertion. Raises `UntranslatableError`."""
        if scoring_function := test.settings.get("assertScoringFunction"):
            hint = "Use `weighted` or `any_of`, or one `python` check."
            raise UntranslatableError(scoring_function.location, "'assertScoringFunction' has no equivalent", hint)
        entries = self._translate_set(test.assertions, test.settings.get("threshold"), test)
        if entries:
            self._reporter.report_once(
                test.assertions[0].location,
                "an empty answer fails whatever the assertions, and inline reasoning (<think>) is not graded",
                "promptfoo grades both as text.",
            )
        if entries and all(entry.get("weighted", {}).get("threshold") == 0 for entry in entries):
            message = "a test that could never fail, because of a threshold or weight of 0, now requires an answer"
            self._reporter.report_once(test.location, message, "Replace its `regex` with a real check.")
            entries.append(_HAS_TEXT_CHECK)
        return entries

    def finish(self) -> dict[str, Any]:
        """Return the top-level keys that the translated checks need in their suite."""
        self._model_graded.report_inherited_connections()
        judge, context_setting = self._model_graded.suite_judge, self._model_graded.context_setting
        keys: dict[str, Any] = {"judge": judge} if judge else {}
        return keys | ({"defaults": {"context": context_setting}} if context_setting else {})

    def _translate_set(
        self, nodes: list[Node], threshold_node: Node | None, test: ImportedTest, *, is_scored: bool = False
    ) -> list[Entry]:
        """Translate a test's or an `assert-set`'s assertions. With `is_scored`, only their mean score matters."""
        is_scored = is_scored or threshold_node is not None
        entries: list[Entry] = []
        errors = []
        for node in nodes:
            try:
                entries += self._translate_cached(node, test, is_scored=is_scored)
            except UntranslatableError as error:  # Continue, so that one import reports them all.
                errors.append(error)
                self._context.findings.add(error.finding)
        if errors:
            raise errors[0]
        if not (is_scored and entries):
            return entries
        threshold = threshold_node.value if threshold_node else 0
        if type(threshold) not in (int, float) or not 0 <= threshold <= 1 or all(e.get("weight") == 0 for e in entries):
            message = "a 'threshold' is not from 0 to 1, or all of its weights are 0"
            raise UntranslatableError((threshold_node or nodes[0]).location, message, "Use `weighted`.")
        return [_create_weighted(threshold, entries)]

    def _translate_cached(self, node: Node, test: ImportedTest, *, is_scored: bool) -> list[Entry]:
        options = [option and option.value for option in map(test.options.get, _READ_OPTIONS)] if test.options else []
        key = (is_scored, id(node.value), *map(id, options))
        if key in self._cache:
            return self._cache[key][1]
        assertion = Assertion(node, test, self._context, self._reporter)
        entries = self._translate_member(assertion, is_scored=is_scored)
        if not assertion.depends_on_test:
            self._cache[key] = (node, options), entries  # The references keep the ids unique.
        return entries

    def _translate_member(self, assertion: Assertion, *, is_scored: bool) -> list[Entry]:
        weight = assertion.get_number("weight")
        if weight is not None and weight < 0:
            raise assertion.create_error("a 'weight' is negative", "Negate the assertion instead.")
        siblings = {"metric": metric} if (metric := self._translate_metric(assertion)) else {}
        if assertion.type == "assert-set":
            assertion.depends_on_test = True
            children = assertion.node.get_child("assert").list_items()
            entries = self._translate_set(
                children, assertion.members.get("threshold"), assertion.test, is_scored=is_scored
            )
            if siblings:
                message = "the 'metric' of an 'assert-set' is the unweighted mean of its checks that have no other"
                assertion.report_difference(message, "Give the checks their own metrics.")
        else:
            if assertion.type not in self._handlers:
                raise assertion.create_error(*describe_untranslated_type(assertion.type))
            entry = self._handlers[assertion.type](assertion)
            entries = entry.get("all_of", [entry])
            siblings |= _translate_transforms(assertion, entry.pop("transform", None))
            if is_scored and (len(entries) > 1 or "any_of" in entry):
                message = "under a 'threshold', a 'similar' with several texts has another score than in promptfoo"
                assertion.report_difference(message, "Review the `weighted` threshold.")
            if is_scored and assertion.type == "levenshtein":
                entries = [{"any_of": entries}]  # It scores 0 or 1.
            if len(entries) > 1 if is_scored else weight == 0:
                entries = [_create_weighted(0, entries)]
        entries = [_add_siblings(entry, siblings) for entry in entries] if siblings else entries
        return [entry | {"weight": weight} for entry in entries] if is_scored and weight not in (None, 1) else entries

    def _translate_metric(self, assertion: Assertion) -> Any:
        if not isinstance(name := assertion.get_setting("metric"), str):
            return None
        name = assertion.render_text(NunjucksText(name)) if MARKUP.search(name) else name
        if not name or METRIC_NAME_PATTERN.fullmatch(name):
            return name
        hint = f"A name has up to {MAX_METRIC_NAME_LENGTH} letters, digits, spaces and the characters _-./@."
        assertion.report_difference("a metric was renamed", hint)
        return "_".join(re.findall(r"[^\W_]+", name))[:MAX_METRIC_NAME_LENGTH].strip("_") or "metric"


def _create_weighted(threshold: float, entries: list[Entry]) -> Entry:
    return {"weighted": {"threshold": threshold, "checks": entries}}


def _translate_transforms(assertion: Assertion, last_step: Entry | None) -> dict[str, Any]:
    if assertion.type in ("latency", "cost"):
        return {}
    options = assertion.test.options
    nodes = [
        options.get("providerTransform"),
        options.get("transform") or options.get("postprocess"),
        assertion.members.get("transform"),
    ]
    steps = [translate_transform(assertion, node) for node in nodes if node and node.value]
    steps += [last_step] if last_step else []
    return {"transform": steps if len(steps) > 1 else steps[0]} if steps else {}


def _add_siblings(entry: Entry, siblings: dict[str, Any]) -> Entry:
    """Return `entry` with `siblings` beside its check, or beside each check of its group. Existing keys are kept."""
    if "any_of" in entry:
        return entry | {"any_of": [_add_siblings(check, siblings) for check in entry["any_of"]]}
    if group := entry.get("weighted"):
        return entry | _create_weighted(
            group["threshold"], [_add_siblings(check, siblings) for check in group["checks"]]
        )
    return entry | {key: value for key, value in siblings.items() if key not in entry}
