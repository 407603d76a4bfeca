"""A lane file: the trials that a lane runs, its limits and its thresholds.

The `repr()` of `Slot`, `BalancedSchedule` and `TrialBudget` is hashed into digests, so their names must not change.
"""

from typing import Annotated

from pydantic import Field, field_validator

from evallanes.config.base import Name, OneOrMore, Settings, create_validation_error
from evallanes.config.suite import Repeats

DEFAULT_CAP_USD = 12.0
Cap = Annotated[float, Field(gt=0, le=1_000_000)]
Concurrency = Annotated[int, Field(gt=0, le=10_000)]
Proportion = Annotated[float, Field(ge=0, le=1)]


class Slot(Settings):
    """A position in a balanced schedule that one candidate fills each week."""

    candidates: OneOrMore[Name] = Field(description="The candidates that fill the slot, one per week in rotation.")
    tier: Name | None = Field(None, description="A label for the slot's tier, such as strong or inexpensive.")


class BalancedSchedule(Settings):
    """A weekly rotating sample of the cases and candidates."""

    slots: Annotated[dict[Name, Slot], Field(min_length=1)] | None = Field(
        None, description="The slots, by name. Default: one slot per candidate of the lane."
    )
    slots_per_case: int | None = Field(
        None,
        gt=0,
        description="The number of slots that run each case per week. Default: 2, or the minimum that uses every slot.",
    )
    weeks: int | None = Field(
        None,
        gt=0,
        le=1000,
        description="The length of one rotation in weeks. Default: 7, or the minimum that covers every slot and "
        "candidate.",
    )
    repeats: dict[Name, Repeats] = Field(
        {}, description="The number of repeats, by scenario name as --case accepts it."
    )


class TrialBudget(Settings):
    """The limits on one trial of a candidate. A trial that exceeds one fails."""

    seconds: float | None = Field(None, gt=0, description="The maximum run time of the agent, in seconds.")
    tokens: int | None = Field(
        None, gt=0, description="The maximum number of input and output tokens over all live calls."
    )
    cost_usd: float | None = Field(None, gt=0, le=1_000_000, description="The maximum cost of all live calls, in USD.")


class CampaignSettings(Settings):
    """The keys of a lane that concern its schedule and trend."""

    build: Name | None = Field(None, description="A label for the build under test. Changing it resets the trend.")
    prompt_policy: Name | None = Field(None, description="A label for the prompt policy. Changing it resets the trend.")
    schedule: BalancedSchedule | None = Field(None, description="Run a rotating sample instead of the full matrix.")
    budgets: dict[Name, TrialBudget] = Field({}, description="Per-trial budgets, by candidate id.")


class ProviderLimits(Settings):
    """Client-side limits on the calls to one provider."""

    requests_per_minute: float = Field(gt=0, description="The maximum request rate. Requests are spaced evenly.")


class ChaosSettings(Settings):
    """The keys of a lane that concern fault injection."""

    faults: OneOrMore[Name] | None = Field(
        None, description="Chaos lane only: the faults to inject. Default: all built-in faults."
    )
    fault_at_call: int = Field(
        1, gt=0, le=1000, description="Chaos lane only: the number of the first model call that a fault affects."
    )
    fault_times: int = Field(
        1, gt=0, le=1000, description="Chaos lane only: the number of consecutive calls that a fault affects."
    )
    stall_seconds: float | None = Field(
        None,
        gt=0,
        le=3600,
        description="Chaos lane only: the seconds that `stall` waits before it disconnects. Default: 10.",
    )
    handover: OneOrMore[Name] | None = Field(
        None,
        description="Chaos lane only: the phrases with which an agent reports a failure. Default: common English "
        "phrases.",
    )


class Lane(ChaosSettings, CampaignSettings):
    """The settings in `lanes/NAME.yaml`."""

    suites: OneOrMore[str] | None = Field(
        None, description="The suite files or directories to run, relative to the project root. Default: evals/."
    )
    candidates: OneOrMore[Name] | None = Field(
        default=None, description="The ids of the candidates to run. Default: all."
    )
    cases: OneOrMore[Name] | None = Field(
        None, description="The cases to run, as globs in the syntax of --case. Default: all."
    )
    repeats: Repeats = Field(1, description="The number of repeats if neither the scenario nor its suite sets one.")
    concurrency: Concurrency = Field(default=16, description="The maximum number of concurrent trials.")
    max_cost_usd: Cap | None = Field(
        None, description=f"The cap on the run's cost, in USD. Default: {DEFAULT_CAP_USD:g}."
    )
    min_pass_rate: Proportion | None = Field(
        None,
        description="Live lane only: exit 1 if the pass rate is lower. A pass requires this or `min_metrics`.",
    )
    min_metrics: dict[Name, Annotated[float, Field(gt=0, le=1)]] = Field(
        {}, description="Minimum means, by metric. Exit 1 if a candidate's is lower, or 3 if it has too little data."
    )
    min_scored: Proportion = Field(
        0.9, description="Exit 3 if a smaller fraction of a suite's or a candidate's trials was scored."
    )
    retries: int = Field(
        3, ge=0, le=10, description="The maximum number of retries of a call after a transient provider error."
    )
    seed: int = Field(0, description="The seed of the trial order, combined with the date and the run number.")
    providers: dict[str, ProviderLimits] = Field({}, description="Rate limits, by provider name.")

    @field_validator("max_cost_usd", "min_pass_rate")
    @classmethod
    def _reject_empty_value(cls, limit: float | None) -> float:
        """Reject an empty value, which would silently remove the cap or the gate."""
        if limit is None:
            raise create_validation_error("is empty", "Set a number, or remove the line.")
        return limit
