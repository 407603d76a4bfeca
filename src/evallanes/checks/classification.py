"""The `classification` check."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from evallanes.checks.base import Check, CheckContext, Evidence, Missed, Scored
from evallanes.checks.json_paths import DottedPath, find_value
from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.base import OneOrMore, Scalar, create_validation_error
from evallanes.config.project import Project
from evallanes.parsing.code_fences import unwrap_code_fence
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import parse_output
from evallanes.results.metrics import CLASSIFICATION_METRIC

MAX_LABEL_LENGTH = 200
MAX_LABELS = 1000
_DECORATION = " \t\r\n\"'`*“”\u2018\u2019"
_FINAL_PUNCTUATION = ".!\u3002\uff01"


def _normalize_label(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


def _convert_scalar_to_text(value: Any) -> Any:
    return to_text(value) if isinstance(value, int | float) else value


def _validate_label(label: str) -> str:
    if not label.strip():
        raise create_validation_error("is empty", "Set the correct label.")
    if len(label) > MAX_LABEL_LENGTH:
        raise create_validation_error(f"is over {MAX_LABEL_LENGTH} characters", "Use `equals` for free text.")
    return label.strip()


Label = Annotated[str, BeforeValidator(_convert_scalar_to_text, Scalar), AfterValidator(_validate_label)]


class DeclaredLabels:
    """The labels in the loaded suites and their datasets. Any other prediction is model text, and is not published."""

    def __init__(self, _: Project) -> None:
        self.labels_by_key: dict[str, str] = {}
        """The first spelling of each label, by its normalized form."""

    def close(self) -> None:
        """Do nothing: there is no resource to release."""


class Classification(Check):
    """The answer is this label. Adds accuracy, precision, recall, F1 and a confusion matrix to the report."""

    default_metric = CLASSIFICATION_METRIC
    is_classification = True

    label: Label = Field(description="The correct label, which is published.")
    labels: OneOrMore[Label] | None = Field(None, description="All valid labels. Default: those that are expected.")
    path: DottedPath | None = Field(None, min_length=1, description="The dotted path of the label in a JSON output.")

    def prepare(self, context: CheckContext) -> Sequence[Path]:
        if self.labels and _normalize_label(self.label) not in map(_normalize_label, self.labels):
            raise InvalidSettingError("the label is not one of 'labels'", "Correct it, or add it to 'labels'.")
        labels_by_key = context.resources.get_or_create(DeclaredLabels).labels_by_key
        for label in (*(self.labels or ()), self.label):
            labels_by_key.setdefault(_normalize_label(label), label)
        if len(labels_by_key) > MAX_LABELS:
            raise InvalidSettingError(f"there are more than {MAX_LABELS:,} labels", "Use `equals` for free text.")
        return ()

    def get_expected_label(self, context: CheckContext) -> str | None:
        return _find_declared_label(self.label, context)

    async def grade(self, evidence: Evidence) -> Scored:
        text = unwrap_code_fence(evidence.answer) or evidence.answer
        if self.path:
            text = to_text(find_value(parse_output(text), self.path, ""))
        predicted_label = _find_declared_label(text, evidence.context)
        if predicted_label and predicted_label == self.get_expected_label(evidence.context):
            return Scored(1.0, label=predicted_label)
        failure_code = CheckFailureCode.OTHER_LABEL if predicted_label else CheckFailureCode.UNKNOWN_LABEL
        return Scored(0.0, Missed(failure_code, (), self.label, evidence.answer), label=predicted_label)


def _find_declared_label(text: str, context: CheckContext) -> str | None:
    """Ignore letter case and, unless they are part of a label, surrounding quotes, emphasis and final punctuation."""
    labels_by_key, key = context.resources.get_or_create(DeclaredLabels).labels_by_key, _normalize_label(text)
    return labels_by_key.get(key) or labels_by_key.get(
        key.lstrip(_DECORATION).rstrip(f"{_DECORATION}{_FINAL_PUNCTUATION}")
    )
