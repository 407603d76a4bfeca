"""Translates the assertions that call a judge or an embedding model."""

import json
import re
from contextlib import suppress
from typing import Any

from evallanes.config.judge import CONNECTION_KEYS
from evallanes.parsing.yaml_loader import Node
from evallanes.promptfoo.assertions.assertion import MARKUP, Assertion, Entry, NunjucksText
from evallanes.promptfoo.models import translate_model
from evallanes.promptfoo.values import TemplateText, list_members, to_compact_json

_DEFAULT_EMBEDDING_MODEL = {"model": "openai/text-embedding-3-large"}
_DEFAULT_RETRIEVAL_THRESHOLD = 0.5
_FACT_CATEGORIES = {"subset": "subset", "superset": "superset", "agree": "same", "differButFactual": "immaterial"}
_OUTPUT_PATH = re.compile(
    r"(?:output|JSON\.parse\(output\))((?:\.\w+)+)"
    r"(?:\.map\(\(?(\w+)\)? *=> *\2((?:\.\w+)+)\))?(?:\.join\([^()]*\))?;?"
)
_CONTEXT_COLUMN = TemplateText("{{ row.context | default('') }}")


class ModelGradedTranslator:
    """Translates model-graded assertions, and collects the settings that their suite needs."""

    def __init__(self) -> None:
        self.suite_judge: dict[str, Any] | None = None
        """The first judge that a test's `options` name. Its checks have no model keys, so rows can supply them."""
        self.context_setting: str | None = None
        """The `context` of all scenarios."""
        self._check_models: dict[str, tuple[Assertion, dict[str, Any]]] = {}

    def translate_rubric(self, assertion: Assertion) -> Entry:
        """Translate `llm-rubric` and `model-graded-closedqa`."""
        value = assertion.load_value()
        if isinstance(value, dict | list):
            items = [assertion.render_text(item) if isinstance(item, str) else item for item in value]
            value = to_compact_json(items if isinstance(value, list) else value)
        if prompt_node := assertion.get_option("rubricPrompt"):
            value = _render_rubric_prompt(assertion, prompt_node, assertion.render_text(value))
        settings: dict[str, Any] = {"rubric": _translate_phrase(assertion, value)}
        if assertion.type == "llm-rubric" and (threshold := assertion.get_score_threshold(0)):
            settings |= {"threshold": threshold, "require_pass": True}
        settings |= self._translate_judge(assertion)
        return assertion.apply_negation({"judge": settings if len(settings) > 1 else settings["rubric"]})

    def translate_g_eval(self, assertion: Assertion) -> Entry:
        """Translate `g-eval`. The scores of several criteria are averaged."""
        value, threshold = assertion.load_value(), assertion.get_score_threshold(0.7)
        if threshold == 0 or value == [] or (isinstance(value, list) and len(value) > 1 and assertion.is_negated):
            raise assertion.create_error(
                "this form of 'g-eval' has no equivalent", "Write a `judge` for each criterion."
            )
        judge = self._translate_judge(assertion)
        checks = [
            {"judge": {"rubric": _translate_phrase(assertion, item), "threshold": threshold, **judge}}
            for item in (value if isinstance(value, list) else [value])
        ]
        if len(checks) == 1:
            return assertion.apply_negation(checks[0])
        return {"weighted": {"threshold": threshold, "checks": checks}}

    def translate_similar(self, assertion: Assertion) -> Entry:
        """Translate `similar`. One of several texts must match."""
        value = assertion.load_value()
        if value == []:
            raise assertion.create_value_error("text or a non-empty list")
        settings = {"threshold": assertion.get_score_threshold(0.75), **self._translate_embedding_model(assertion)}
        checks = [
            assertion.apply_negation({"similar": {"text": _translate_phrase(assertion, item), **settings}})
            for item in (value if isinstance(value, list) else [value])
        ]
        return checks[0] if len(checks) == 1 else {"all_of" if assertion.is_negated else "any_of": checks}

    def translate_factuality(self, assertion: Assertion) -> Entry:
        """Translate `factuality`, whose `options.factuality` gives each category a score."""
        settings: dict[str, Any] = {"reference": _translate_phrase(assertion, assertion.load_value())}
        if option := assertion.test.options.get("factuality"):
            scores = {key: node.value for key, node in list_members(option).items()}
            settings["accept"] = [category for key, category in _FACT_CATEGORIES.items() if scores.get(key, 1)]
            if scores.get("disagree") or not settings["accept"]:
                message = "'options.factuality' accepts a contradiction, or nothing"
                raise assertion.create_error(message, "Use `factuality` with `accept`, or `judge`.")
        return assertion.apply_negation({"factuality": settings | self._translate_judge(assertion)})

    def translate_retrieval(self, assertion: Assertion) -> Entry:
        """Translate `context-faithfulness`, `context-recall` and `answer-relevance`."""
        settings: dict[str, Any] = {"threshold": assertion.get_score_threshold(_DEFAULT_RETRIEVAL_THRESHOLD)}
        assertion.depends_on_test = True
        if isinstance(assertion.test.variables.get("query"), str):
            settings["question"] = _translate_phrase(assertion, NunjucksText("{{query}}"))
        if assertion.type == "answer-relevance":
            name, settings["embeddings"] = "answer_relevance", self._translate_embedding_model(assertion)
        else:
            self._select_context(assertion)
            name = "context_recall" if assertion.type == "context-recall" else "faithfulness"
        if name == "context_recall":
            settings["reference"] = _translate_phrase(assertion, assertion.load_value())
        return assertion.apply_negation({name: settings | self._translate_judge(assertion)})

    def _select_context(self, assertion: Assertion) -> None:
        transform = assertion.get_setting("contextTransform")
        assertion.reject_computed_variables("" if transform else "{{ context }}")
        match = _OUTPUT_PATH.fullmatch(str(transform).strip())
        setting = f"output{match[1]}{f'.*{match[3]}' if match[3] else ''}" if match else _CONTEXT_COLUMN
        is_supported = match if transform else assertion.test.variables.get("context")
        if not is_supported or self.context_setting not in (None, setting):
            message = f"the context of '{assertion.type}' is not the variable `context` or one path in the output"
            raise assertion.create_error(message, "Add `faithfulness` or `context_recall`, and set `context`.")
        self.context_setting = setting

    def _translate_judge(self, assertion: Assertion) -> dict[str, Any]:
        assertion.report_difference(
            "model-graded assertions use evallanes's own judge prompts, which also show the test's prompt",
            "Verdicts may differ, and an invalid or self-contradictory one is INFRA. See `evallanes judge agree`.",
        )
        if assertion.get_option("rubricPrompt") and assertion.type not in ("llm-rubric", "model-graded-closedqa"):
            assertion.report_difference(f"'rubricPrompt' is not used for '{assertion.type}'", "Use `judge` to keep it.")
        if not (node := _select_provider(assertion, "text")):
            hint = "Set `judge` in the suite to choose one."
            assertion.report_difference("an assertion without a judge uses evallanes's default judge", hint)
            return {}
        judge = translate_model(node, assertion.context)
        if self.suite_judge is None and "provider" not in assertion.members:
            self.suite_judge = judge
        return {} if judge == self.suite_judge else self._register_model(assertion, judge)

    def _translate_embedding_model(self, assertion: Assertion) -> dict[str, Any]:
        node = _select_provider(assertion, "embedding")
        if not node and (provider := assertion.get_option("provider")) and "text" not in list_members(provider):
            message = "promptfoo reports an error if the grading provider has no embeddings"
            assertion.report_difference(message, f"The check uses {_DEFAULT_EMBEDDING_MODEL['model']}.")
        model = translate_model(node, assertion.context) if node else _DEFAULT_EMBEDDING_MODEL
        return self._register_model(assertion, {key: value for key, value in model.items() if key != "params"})

    def _register_model(self, assertion: Assertion, model: dict[str, Any]) -> dict[str, Any]:
        """Remember `model` for `report_inherited_connections`, and return it."""
        self._check_models.setdefault(repr(model), (assertion, model))
        return model

    def report_inherited_connections(self) -> None:
        """Report a check's model that inherits the connection of the suite's judge, whose provider it shares."""
        judge = self.suite_judge or {"model": ""}
        for assertion, model in self._check_models.values():
            is_same_provider = judge["model"].partition("/")[0] == model["model"].partition("/")[0]
            if is_same_provider and "base_url" not in model and (CONNECTION_KEYS & judge.keys()) - model.keys():
                message = "an assertion's model inherits the connection settings of the suite's judge"
                assertion.report_difference(message, "Set `base_url` on the check to use another server.")


def _select_provider(assertion: Assertion, kind: str) -> Node | None:
    """Return the assertion's provider for `kind`, "text" or "embedding", or None for the default."""
    node = assertion.get_option("provider")
    if node is None:
        return None
    members = list_members(node)
    if "id" not in members and not members.keys().isdisjoint(("text", "embedding")):
        return members.get(kind)
    identifier = str(members["id"].value if "id" in members else node.value)
    return node if ("embed" in identifier) == (kind == "embedding") else None


def _translate_phrase(assertion: Assertion, value: Any) -> str:
    if not isinstance(value, str) or not (text := assertion.translate_text(value)).strip():
        raise assertion.create_error(f"'{assertion.type}' has no text", "Add a value, and import again.")
    return text


def _render_rubric_prompt(assertion: Assertion, node: Node, rubric: str) -> str:
    """Return the custom judge prompt at `node` as a rubric, with a reference in place of the answer."""
    assertion.report_difference(
        "'rubricPrompt' becomes the rubric inside evallanes's judge prompt",
        "Remove any instructions about the reply's format or scale from it.",
    )
    prompt = assertion.load_item(node.value, renders_files=True)
    with suppress(ValueError, RecursionError):
        prompt = messages if isinstance(prompt, str) and isinstance(messages := json.loads(prompt), list) else prompt
    parts = prompt if isinstance(prompt, list) else [prompt]
    texts = [part.get("content") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise assertion.create_error("'rubricPrompt' is not text or a list of text messages", "Write a `judge` rubric.")
    text, assertion.depends_on_test = "\n\n".join(map(str, texts)), True
    assertion.reject_computed_variables(re.sub(r"\b(?:output|rubric)\b", "", text))
    references = dict.fromkeys(("output", "completion"), "[the answer]") | {"input": "[the prompt]"}
    variables = {
        **references,
        **assertion.test.variables,
        "output": "[the answer]",
        "rubric": rubric,
        "criteria": rubric,
    }
    return assertion.context.templates.render_template(text, variables, node.location) if MARKUP.search(text) else text
