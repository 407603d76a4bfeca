"""The reports of `evallanes judge`. They contain only names and numbers: no criterion, answer or reason."""

from dataclasses import dataclass, field
from typing import Literal, Self

from evallanes.common.money import to_pico, to_usd
from evallanes.results.statistics import Rate

JudgePurpose = Literal["define", "score", "recommend", "verdict", "embed", "user"]


@dataclass(slots=True)
class JudgeSpend:
    """The usage and cost of a judge's provider calls. Replayed verdicts are not counted."""

    models: list[str] = field(default_factory=list)
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    """None if the usage of any call was not reported."""
    calls_by_purpose: dict[JudgePurpose, int] = field(default_factory=dict)

    def add(self, other: JudgeSpend) -> Self:
        """Add `other` in place, and return `self`."""
        self.models = sorted({*self.models, *other.models})
        self.calls += other.calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        if self.cost_usd is None or other.cost_usd is None:
            self.cost_usd = None
        else:
            self.cost_usd = to_usd(to_pico(self.cost_usd) + to_pico(other.cost_usd))
        for purpose, calls in other.calls_by_purpose.items():
            self.calls_by_purpose[purpose] = self.calls_by_purpose.get(purpose, 0) + calls
        return self


@dataclass(slots=True)
class UnansweredCounts:
    """Counts of judge requests that produced no verdict. They are excluded from all rates."""

    unreadable: int = 0
    no_reply: int = 0
    capped: int = 0

    @property
    def total(self) -> int:
        """The number of requests without a verdict."""
        return self.unreadable + self.no_reply + self.capped


@dataclass(slots=True)
class CriteriaGenerationReport:
    """The result of generating criteria for the suite in `file`."""

    file: str
    drafted: dict[str, int] = field(default_factory=dict)
    """The number of criteria saved, by scenario."""
    already_judged: list[str] = field(default_factory=list)
    unanswered: UnansweredCounts = field(default_factory=UnansweredCounts)
    judge: JudgeSpend = field(default_factory=JudgeSpend)


@dataclass(slots=True)
class ComparedPair:
    """The judge's comparison of two candidates' answers in one repeat of a task."""

    suite: str
    scenario: str
    row: str | None
    repeat: int
    winner: str | None
    """None for a tie."""


@dataclass(slots=True)
class ComparisonReport:
    """The pairwise comparison of two candidates in the run numbered `run`."""

    run: int
    wins: dict[str, int]
    """The number of tasks won, by candidate. The candidate that wins more of a task's repeats wins the task."""
    ties: int = 0
    winner: str | None = None
    """None unless the sign test is significant."""
    p_value: float = 1.0
    forfeits: int = 0
    """The number of pairs that one candidate lost by failing without an answer."""
    followed_position: int = 0
    """The number of pairs whose verdict depended on the order of the answers. They count as ties."""
    not_compared: int = 0
    """The number of pairs with an answer missing for a reason other than a candidate's failure."""
    unanswered: UnansweredCounts = field(default_factory=UnansweredCounts)
    pairs: list[ComparedPair] = field(default_factory=list)
    judge: JudgeSpend = field(default_factory=JudgeSpend)


@dataclass(slots=True)
class AgreementReport:
    """The agreement between a judge and the labelled examples in `file`."""

    file: str
    examples: int
    agreement: Rate | None = None
    kappa: float | None = None
    """Cohen's kappa. None if all labels and verdicts are equal, in which case it is undefined."""
    labelled_pass: int = 0
    labelled_fail: int = 0
    """`labelled_pass` and `labelled_fail` count only the examples that have a verdict."""
    false_passes: list[str] = field(default_factory=list)
    false_fails: list[str] = field(default_factory=list)
    """`false_passes` and `false_fails` contain row names."""
    unanswered: UnansweredCounts = field(default_factory=UnansweredCounts)
    judge: JudgeSpend = field(default_factory=JudgeSpend)
