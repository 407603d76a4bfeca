"""Builds the scorecard tables of the pages: one attempt's scores, and each candidate's mean scores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from evallanes.reporting.formatting import format_mean_score
from evallanes.results.scorecard import DIMENSIONS, GATES, WEIGHTS, Dimension, Scorecard
from evallanes.results.trial import TrialResult

_TITLES: dict[Dimension, str] = {
    "invariants": "Hard invariants",
    "lifecycle": "Lifecycle integrity",
    "outcome": "Semantic outcome",
    "restraint": "Trajectory restraint",
    "trace": "Trace completeness",
    "efficiency": "Quality and efficiency",
    "continuation": "Continuation integrity",
    "presentation": "Presentation fidelity",
}


class ScoreRow(Struct, frozen=True):
    """One dimension, with a cell per attempt or candidate."""

    title: str
    note: str
    cells: list[str]


@lru_cache(maxsize=1024)
def build_attempt_rows(scorecard: Scorecard) -> list[ScoreRow]:
    """Return the rows for the single attempt with `scorecard`."""
    return _build_rows([Counter([scorecard])])


def build_candidate_rows(trials: Iterable[TrialResult], candidates: Sequence[str]) -> list[ScoreRow]:
    """Return the mean scores of `candidates` in `trials`, each over the attempts that measured it.

    Trials with an injected fault are excluded; the fault table covers them.
    """
    # Hashing a scorecard is slow, and trials share equal ones, so they are first grouped by identity.
    groups: defaultdict[tuple[str, int], list[Scorecard]] = defaultdict(list)
    for trial in trials:
        if trial.scorecard and not trial.fault:
            groups[trial.candidate, id(trial.scorecard)].append(trial.scorecard)
    scorecards: defaultdict[str, Counter[Scorecard]] = defaultdict(Counter)
    for (candidate, _), group in groups.items():
        scorecards[candidate][group[0]] += len(group)
    return _build_rows([scorecards[candidate] for candidate in candidates]) if scorecards else []


def _build_rows(columns: Sequence[Counter[Scorecard]]) -> list[ScoreRow]:
    def build_row(title: str, note: str, key: str) -> ScoreRow:
        return ScoreRow(title, note, [_format_mean(scorecards, key) for scorecards in columns])

    rows = [
        build_row(
            _TITLES[dimension],
            f"{dimension}, {'a gate' if dimension in GATES else f'weight {WEIGHTS[dimension]:.2f}'}",
            dimension,
        )
        for dimension in DIMENSIONS
    ]
    return [*rows, build_row("Overall", "0 where a gate failed", "overall")]


def _format_mean(scorecards: Counter[Scorecard], key: str) -> str:
    measured = [
        (score, occurrences)
        for scorecard, occurrences in scorecards.items()
        if (score := getattr(scorecard, key)) is not None
    ]
    if not (measured_count := sum(occurrences for _, occurrences in measured)):
        return "-"
    mean = sum(score * occurrences for score, occurrences in measured) / measured_count
    text = format_mean_score(mean)
    return text if measured_count == scorecards.total() else f"{text} ({measured_count:,} of {scorecards.total():,})"
