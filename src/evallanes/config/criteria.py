"""A criteria file: the requirements that `evallanes sample` applies to logged interactions."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from evallanes.config.base import Name, OneOrMore, Settings, Text, create_validation_error
from evallanes.config.candidate import PriceOrName
from evallanes.config.judge import JudgeEntry
from evallanes.results.metrics import METRIC_NAME_PATTERN
from evallanes.results.sampling import CriterionKind

CRITERION_KINDS: tuple[CriterionKind, ...] = tuple(kind for kind in get_args(CriterionKind) if kind != "check")
DEFAULT_CRITERIA: dict[CriterionKind, float] = {
    "reply_present": True,
    "length": 40,
    "latency": 5,
    "output_tokens": 1000,
    "error_rate": 0.05,
    "mean_latency": 5,
}
"""The criteria that apply when none is listed. Each value is also the default for a criterion given by name only."""
MAX_CRITERIA_PER_LIST = 50
LogField = Literal[
    "time", "model", "provider", "prompt", "reply", "error", "latency_seconds", "latency_ms",
    "input_tokens", "output_tokens", "cost_usd", "context", "tool_calls",
]  # fmt: skip
DateOrder = Literal["day-first", "month-first"]
_CriterionText = Annotated[Text, Field(min_length=1, max_length=10_000)]
_DefaultKind = Literal["reply_present", "length", "latency", "output_tokens", "error_rate", "mean_latency"]


class Criterion(Settings):
    """One requirement. Set exactly one key other than `id`, `exact` and `metric`."""

    id: Name | None = Field(None, description="The criterion's name in reports, which is published. Default: its kind.")
    reply_present: Literal[True] | None = Field(
        None, description="The reply must contain text or a tool call, and no error."
    )
    length: int | None = Field(None, gt=0, description="The minimum length of a reply, in characters.")
    latency: float | None = Field(None, gt=0, description="The maximum latency of a call, in seconds.")
    output_tokens: int | None = Field(None, gt=0, description="The maximum number of output tokens in a reply.")
    contains: _CriterionText | None = Field(
        None,
        description="A case-insensitive regular expression that the reply must match. An invalid one is matched "
        "as plain text.",
    )
    not_contains: _CriterionText | None = Field(
        None,
        description="A case-insensitive regular expression that the reply must not match. An invalid one is "
        "matched as plain text.",
    )
    error_rate: float | None = Field(
        None, ge=0, lt=1, description="The maximum error rate over `window_hours`; 0.05 is 5%."
    )
    mean_latency: float | None = Field(
        None, gt=0, description="The maximum mean latency over `window_hours`, in seconds."
    )
    judge: _CriterionText | None = Field(None, description="A rubric that the reply must meet, evaluated by the judge.")
    exact: bool = Field(False, description="Match `contains` or `not_contains` without Unicode normalization.")
    metric: str | None = Field(
        None,
        pattern=f"^{METRIC_NAME_PATTERN.pattern}$",
        description="The name under which the scores are aggregated, which is published.",
    )

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in CRITERION_KINDS) != 1:
            raise create_validation_error(
                "needs exactly one kind in each item", f"Give each '- ' item one of: {', '.join(CRITERION_KINDS)}."
            )
        return self

    @property
    def kind(self) -> CriterionKind:
        """The name of the one key that is set."""
        return next(kind for kind in CRITERION_KINDS if getattr(self, kind) is not None)


def _expand_criterion(value: Any) -> Any:
    if isinstance(value, dict) and str(value.get("reply_present")).lower() in ("true", "yes"):
        return {**value, "reply_present": True}
    if not isinstance(value, str):
        return value
    if value not in DEFAULT_CRITERIA:
        raise create_validation_error(
            "has an item that is not a criterion", f"Write 'kind: value', or one of: {', '.join(DEFAULT_CRITERIA)}."
        )
    return {str(value): DEFAULT_CRITERIA[value]}


def _convert_all_to_none(value: Any) -> Any:
    if value is None:
        raise create_validation_error("is empty", "Set a number or 'all', or remove the line.")
    return None if value == "all" else value


class CriteriaFile(Settings):
    """The criteria and options of `evallanes sample`."""

    criteria: (
        Annotated[
            list[Annotated[Criterion, BeforeValidator(_expand_criterion, Criterion | _DefaultKind)]],
            Field(min_length=1, max_length=MAX_CRITERIA_PER_LIST),
        ]
        | None
    ) = Field(
        None,
        description="The criteria to apply. Default: reply_present, length, latency, output_tokens, error_rate "
        "and mean_latency, with their default values, unless `expect` is set.",
    )
    # Each kind of check validates its own settings, in the layer above.
    expect: Annotated[list[Any] | dict[str, Any], Field(min_length=1)] | None = Field(
        None, description="Checks to apply, written as in a scenario. Each may also have an `id`."
    )
    drafted: list[Criterion] = Field(
        [], max_length=MAX_CRITERIA_PER_LIST, description="Additional criteria, written by --draft."
    )
    judge: JudgeEntry | None = Field(None, description="The judge model. If set, it also compares the logged models.")
    latest: Annotated[
        Annotated[int, Field(gt=0)] | None,
        BeforeValidator(_convert_all_to_none, Annotated[int, Field(gt=0)] | Literal["all"]),
    ] = Field(100, description="The number of most recent interactions to score per model, or `all`.")
    models: OneOrMore[Name] | None = Field(
        None, description="The models to score; `*` is a wildcard. Default: every model in the logs."
    )
    pass_mark: float = Field(0.7, gt=0, le=1, description="The minimum judge score with which a sample passes.")
    min_pass_rate: float = Field(1, ge=0, le=1, description="The fraction of each model's samples that must pass.")
    window_hours: int = Field(
        168, gt=0, le=8760, description="The time window of `error_rate` and `mean_latency`, in hours."
    )
    prices: dict[str, PriceOrName] = Field({}, description="Token prices, by the model's name in the logs.")
    fields: dict[LogField, Name] = Field(
        {}, description="The path of each field in a log record, as in `reply: data.answer`."
    )
    dates: DateOrder | None = Field(None, description="How to parse an ambiguous date such as 01/02/2026.")

    @field_validator("criteria", "expect", "models", "judge")
    @classmethod
    def _reject_empty_value(cls, value: object) -> object:
        if value is None:
            raise create_validation_error("is empty", "Set a value, or remove the line.")
        return value

    @field_validator("criteria")
    @classmethod
    def _reject_placeholders(cls, criteria: list[Criterion]) -> list[Criterion]:
        if any(re.search(r"\{\{\s*[\w.]+\s*\}\}", criterion.judge or "") for criterion in criteria):
            hint = "Write the rubric as plain text: the judge receives each prompt and reply."
            raise create_validation_error("has a rubric with {{ ... }}, but a criterion is not a template", hint)
        return criteria
