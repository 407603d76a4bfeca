"""The options of `evallanes experiment`, other than those it shares with `evallanes run`."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.base import Settings, filter_valid_options
from evallanes.execution.policy import VOID_RETRIES
from evallanes.results.experiment import AcceptanceCriteria
from evallanes.results.statistics import DecisionRule
from evallanes.stats.alpha_spending import MAX_ROUNDS

_DEFAULT_RULE = DecisionRule()
PositiveFloat = Annotated[float, Field(gt=0, le=1_000_000)]


class ExperimentOptions(Settings):
    """The validated values of the experiment flags."""

    baseline: str = Field("", min_length=1, max_length=400)
    challenger: str = Field("", min_length=1, max_length=400)
    setup: str | None = None
    limit: int | None = Field(None, gt=0)
    margin: float = Field(_DEFAULT_RULE.margin, ge=0.001, lt=1)
    confidence: float = Field(_DEFAULT_RULE.confidence, gt=0.5, le=0.9999)
    min_tasks: int = Field(_DEFAULT_RULE.min_tasks, gt=0, le=1_000_000, alias="min-tasks")
    max_dropped: float = Field(_DEFAULT_RULE.max_dropped, ge=0, lt=1, alias="max-dropped")
    void_retries: int = Field(VOID_RETRIES, ge=0, le=10, alias="void-retries")
    timeout: PositiveFloat | None = None
    max_cost_ratio: PositiveFloat | None = Field(None, alias="max-cost-ratio")
    max_time_ratio: PositiveFloat | None = Field(None, alias="max-time-ratio")
    seed: int = Field(0, ge=0, lt=2**53)
    metric: str | None = Field(None, min_length=1, max_length=400)
    has_auto_repeats: bool = False

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """Validate `flags`. Raises `InputError` with a diagnostic for each invalid one."""
        diagnostics = DiagnosticCollector()
        valid_flags = filter_valid_options(cls, flags, "--", diagnostics)
        diagnostics.raise_if_any()
        return cls.model_validate(valid_flags)

    def build_acceptance_criteria(self, repeats: int, *, is_live: bool) -> AcceptanceCriteria:
        """Return the acceptance criteria of an experiment with `repeats` repeats per task.

        Repeating a replay adds no information, so `--repeats auto` adds rounds only if `is_live`.
        """
        has_auto_repeats = self.has_auto_repeats and is_live
        rule = DecisionRule(self.margin, self.confidence, self.min_tasks, self.max_dropped)
        return AcceptanceCriteria(
            rule,
            MAX_ROUNDS if has_auto_repeats else repeats,
            self.timeout,
            self.void_retries,
            self.max_cost_ratio,
            self.max_time_ratio,
            self.seed,
            has_auto_repeats,
            self.metric,
        )
