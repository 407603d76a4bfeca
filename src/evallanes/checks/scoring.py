"""Computes an attempt's verdict, scorecard and metric scores from its check results.

A scorecard measures whether checks passed, by fixed dimensions. A metric keeps their scores, under the user's names.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import fsum

from evallanes.checks.expectation import Expectation
from evallanes.common.errors import DiagnosticCollector
from evallanes.parsing.yaml_loader import Node
from evallanes.results.causes import RECORDING_CAUSES, Cause
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES, CheckFailureCode
from evallanes.results.scorecard import GATES, WEIGHTS, Dimension, Scorecard
from evallanes.results.trial import CheckResult

_ALL_OR_NOTHING = ("invariants", "outcome")
_DIGITS = 4
_CheckScores = tuple[tuple[Dimension, float], ...]


def validate_thresholds(
    expectations: Sequence[Expectation],
    thresholds: Mapping[Dimension, float],
    scenario: Node,
    diagnostics: DiagnosticCollector,
) -> None:
    """Add an error to `diagnostics` if `thresholds` make it impossible for `expectations` to fail `scenario`."""
    if expectations and not can_any_check_fail(expectations, thresholds):
        message = "every check has a threshold of 0, so the scenario could never fail"
        diagnostics.add(scenario.get_child("thresholds").location, message, "Raise one of them.")


def can_any_check_fail(expectations: Iterable[Expectation], thresholds: Mapping[Dimension, float]) -> bool:
    """Return whether one of `expectations` has no threshold of 0, in `thresholds` or on its group."""
    return any(expectation.can_fail and thresholds.get(expectation.dimension) != 0 for expectation in expectations)


def compute_failure_cause(
    expectations: Sequence[Expectation], results: Sequence[CheckResult], thresholds: Mapping[Dimension, float]
) -> Cause | None:
    """Return the reason why `results` do not meet `thresholds`, or None for a pass.

    `results` are parallel to `expectations`. A dimension below its threshold fails the trial even if another check
    could not be evaluated.
    """
    if all(result.passed for result in results):
        return None
    check_scores = tuple(
        (expectation.dimension, 1.0 if result.miss in UNEVALUATED_CHECK_CAUSES else _score_result(result))
        for expectation, result in zip(expectations, results, strict=True)
    )
    if any(
        score < thresholds.get(dimension, 1) for dimension, score in _compute_dimension_scores(check_scores).items()
    ):
        return Cause.CHECK_FAILED
    failure_codes = {result.miss for result in results}
    return next(
        (cause for failure_code, cause in UNEVALUATED_CHECK_CAUSES.items() if failure_code in failure_codes), None
    )


def is_check_redundant(
    dimension: Dimension,
    expectations: Sequence[Expectation],
    results: Sequence[CheckResult],
    thresholds: Mapping[Dimension, float],
) -> bool:
    """Return whether, given `results`, another check of `dimension` can change neither verdict nor scorecard."""
    graded = zip(expectations, results, strict=True)
    has_failed = any(
        expectation.dimension == dimension and not (result.passed or result.miss in UNEVALUATED_CHECK_CAUSES)
        for expectation, result in graded
    )
    return (
        has_failed
        and dimension in _ALL_OR_NOTHING
        and compute_failure_cause(expectations, results, thresholds) is Cause.CHECK_FAILED
    )


def build_scorecard(
    cause: Cause | None, expectations: Sequence[Expectation], results: Sequence[CheckResult], trace_score: float | None
) -> Scorecard | None:
    """Build the scorecard from `results`, or return None if an attempt that ended with `cause` is not scored.

    `trace_score` is the completeness of the attempt's trace.
    """
    if cause and cause.outcome != "fail":
        return None
    # The lengths can differ: a crashed attempt has no results, and a fault appends its invariants.
    graded = zip(expectations, results, strict=False)
    check_scores = tuple(
        (expectation.dimension, _score_result(result))
        for expectation, result in graded
        if result.miss not in UNEVALUATED_CHECK_CAUSES
    )
    return _build_cached_scorecard(check_scores, cause in (None, Cause.CHECK_FAILED), trace_score)


def compute_metric_scores(
    cause: Cause | None, metric_names: Iterable[str], results: Sequence[CheckResult]
) -> dict[str, float | None]:
    """Return the mean score of `results` for each of `metric_names`, for an attempt that ended with `cause`.

    An attempt that failed before its checks ran scores 0. A metric with a check that was not evaluated is None.
    """
    if not results:
        is_candidate_failure = cause and cause.outcome == "fail" and cause not in RECORDING_CAUSES
        return dict.fromkeys(metric_names, 0.0 if is_candidate_failure else None)
    scores: dict[str, float | None] = {}
    for name in metric_names:
        values = [_get_metric_score(result) for result in results if result.metric == name]
        scores[name] = fsum(filter(None, values)) / len(values) if values and None not in values else None
    return scores


def _get_metric_score(result: CheckResult) -> float | None:
    if result.miss in UNEVALUATED_CHECK_CAUSES:
        return None
    return _score_result(result) if result.score is None else result.score


def _score_result(result: CheckResult) -> float:
    if result.miss is CheckFailureCode.OTHER_TOOLS:
        missing, required, extra = result.figures
        return (required - missing) / (required + extra)
    return float(result.passed)


def _compute_dimension_scores(check_scores: _CheckScores) -> dict[Dimension, float]:
    scores_by_dimension: defaultdict[Dimension, list[float]] = defaultdict(list)
    for dimension, score in check_scores:
        scores_by_dimension[dimension].append(score)
    return {
        dimension: float(min(scores) == 1) if dimension in _ALL_OR_NOTHING else _round_score(fsum(scores) / len(scores))
        for dimension, scores in scores_by_dimension.items()
    }


def _round_score(score: float) -> float:
    """Never round up to 1, which would hide a failed check."""
    return min(round(score, _DIGITS), 1.0 if score == 1 else 1 - 10**-_DIGITS)


@lru_cache(maxsize=4096)
def _build_cached_scorecard(
    check_scores: _CheckScores, has_ended_normally: bool, trace_score: float | None
) -> Scorecard:
    scores = _compute_dimension_scores(check_scores)
    scores["lifecycle"] = scores.get("lifecycle", 1.0) if has_ended_normally else 0.0
    if trace_score is not None:
        scores["trace"] = min(_round_score(trace_score), scores.get("trace", 1.0))
    weighted_dimensions = [dimension for dimension in WEIGHTS if dimension in scores]
    overall = None
    if any(scores.get(gate, 1) < 1 for gate in GATES):
        overall = 0.0
    elif weighted_dimensions:
        total = fsum(scores[dimension] * WEIGHTS[dimension] for dimension in weighted_dimensions)
        overall = _round_score(total / fsum(WEIGHTS[dimension] for dimension in weighted_dimensions))
    return Scorecard(overall, **{str(dimension): score for dimension, score in scores.items()})
