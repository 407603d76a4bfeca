"""The base classes of checks that a judge model grades.

To add one, subclass `ModelGradedCheck` and register it in `checks.registry`. The engine then runs it after the free
checks, skips it when it cannot change the result, resolves its model, reserves its worst-case cost and records its
verdict.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from copy import replace
from pathlib import Path
from typing import ClassVar

from evallanes.checks.base import Check, CheckContext
from evallanes.checks.entry import CheckEntry
from evallanes.checks.expectation import Expectation, get_first_field
from evallanes.common.errors import Diagnostic, InputError
from evallanes.config.judge import JudgeSettings
from evallanes.judge.model import JudgeModel
from evallanes.judge.prompts import JudgePrompt
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import DictWithLines, Node

_DEFAULT_SETTINGS = JudgeSettings.model_construct()


class ModelGradedCheck(Check):
    """A check whose `grade` sends one `JudgePrompt` through `Evidence.judge`.

    The keys of `JudgeSettings` in its YAML entry select the model, and are removed before its fields are validated.
    List `JudgeSettings` as the first base class, so that the JSON Schema accepts those keys. Declare the check's own
    fields in a second base class, as `Judge` does, so that the short form sets the first of them.
    """

    calls_model = True
    uses_embeddings: ClassVar[bool] = False
    """Whether the check's model is an `EmbeddingModel`."""
    has_rubric: ClassVar[bool] = True
    """Whether the judge's verdict on `build_prompt` alone decides the check, through `is_passing`."""
    embeddings_key: ClassVar[str | None] = None
    """If the check also sends `build_embedding_prompt`, the field that selects that second model."""

    @classmethod
    def resolve_settings(cls, node: Node, context: CheckContext) -> tuple[Node, Sequence[Path]]:
        """Return the mapping to validate in place of `node`, and the files that were read to build it."""
        return node, ()

    @abstractmethod
    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        """Build the judge's prompt for an agent's `answer` to `prompt`. The worst-case cost is computed from it."""

    def build_embedding_prompt(self, prompt: str) -> JudgePrompt:
        """Build the request to the second model for `prompt`, without the judge's text. See `embeddings_key`."""
        raise NotImplementedError

    def is_passing(self, value: float, *, passed: bool) -> bool:
        """Return whether the check passes, given the judge's score `value` and its `passed` flag."""
        return passed

    def get_rubric(self) -> str:
        """Return the criterion by which `evallanes judge rule` compares two answers, or "" if there is none."""
        return ""

    def get_reference_answer(self) -> str:
        """Return an answer that is known to be correct, or "" if there is none."""
        return ""


class ModelGradedExpectation(Expectation):
    """An `expect` entry of a `ModelGradedCheck`, with the model that grades it."""

    calls_model = True

    def __init__(self, entry: CheckEntry, context: CheckContext) -> None:
        name, check_class, node = entry.name, entry.check_class, entry.settings
        if not issubclass(check_class, ModelGradedCheck):
            message = f"'{name}' sets calls_model but is not a subclass of ModelGradedCheck"
            raise InputError(Diagnostic(node.location, message, "Change its base class."))
        self.location = node.location
        self.uses_embeddings = check_class.uses_embeddings
        self.model = JudgeModel(_DEFAULT_SETTINGS)
        """A placeholder until planning, which knows the suite and the project, resolves the model."""
        self.has_rubric = check_class.has_rubric
        embeddings_key = check_class.embeddings_key
        self.embedding_model = self.model if embeddings_key else None
        """The second model of a check that has an `embeddings_key`; also a placeholder until planning."""
        keys = list(node.value) if isinstance(node.value, dict) else []
        embeddings_node = node.get_child(embeddings_key) if embeddings_key and embeddings_key in keys else None
        self.embeddings_override = embeddings_node if embeddings_node and embeddings_node.value else None
        model_node = copy_mapping(node, [key for key in keys if key in JudgeSettings.model_fields])
        self.model_override = model_node if model_node.value else None
        """The keys that override the suite's judge settings."""
        settings_node = copy_mapping(node, [key for key in keys if key not in JudgeSettings.model_fields])
        if not isinstance(node.value, dict):  # Expand the short form now, so that a cell is never read as settings.
            set_child(settings_node, get_first_field(check_class), node)
        settings_node, self._settings_files = check_class.resolve_settings(settings_node, context)
        super().__init__(replace(entry, settings=settings_node), context)
        if not all(Template(item).is_constant for item in (self.model_override, self.embeddings_override) if item):
            raise InputError(
                Diagnostic(node.location, "the judge's model cannot be a template", "Write a literal value.")
            )
        if "trial" in self.template.variable_names:
            hint = "Remove it: the judge already receives the answer, tagged so that it cannot be read as instructions."
            raise InputError(Diagnostic(node.location, f"the '{name}' check reads 'trial'", hint))

    @property
    def models(self) -> list[JudgeModel]:
        """The models that the check calls."""
        return [self.model, self.embedding_model] if self.embedding_model else [self.model]

    def prepare(self, variables: Variables) -> Sequence[Path]:
        return [*super().prepare(variables), *self._settings_files]

    def build_check(self, variables: Variables) -> ModelGradedCheck:
        """Return the check, with its templates rendered with `variables`."""
        check = self._constant_check or self._render_check(variables)
        assert isinstance(check, ModelGradedCheck)
        return check


def select_judges(expectations: Iterable[ModelGradedExpectation]) -> list[ModelGradedExpectation]:
    """Return the `expectations` whose prompt describes a good answer to a chat model."""
    return [expectation for expectation in expectations if expectation.has_rubric and not expectation.is_negated]


def copy_mapping(source: Node, keys: Iterable[str]) -> Node:
    """Return a mapping node with only these `keys` of `source`, and their line numbers."""
    mapping = Node(DictWithLines(), source.location)
    for key in keys:
        set_child(mapping, key, source.get_child(key))
    return mapping


def set_child(mapping: Node, key: str, child: Node) -> None:
    """Set `key` of `mapping` to the value and line number of `child`."""
    mapping.value[key] = child.value
    mapping.value.lines[key] = child.location.line
