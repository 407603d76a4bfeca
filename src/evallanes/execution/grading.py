"""Applies a scenario's checks to one attempt."""

from collections.abc import Sequence
from types import SimpleNamespace

from evallanes.checks.base import Evidence, RawOutput
from evallanes.checks.expectation import Expectation
from evallanes.checks.reasoning import separate_reasoning
from evallanes.checks.scoring import compute_failure_cause, compute_metric_scores, is_check_redundant
from evallanes.gateway.types import LoggedCall
from evallanes.loading.scenario import LoadedScenario
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.parsing.templates import Variables
from evallanes.results.causes import Cause
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.transcript import Comparison
from evallanes.results.trial import CheckResult, TrialResult
lazy from evallanes.checks.groups import apply_groups
lazy from evallanes.execution.judging import JudgeSession


def find_filtered_call(model_calls: Sequence[LoggedCall]) -> LoggedCall | None:
    """Return the last main call of `model_calls` if a content filter stopped its reply."""
    last_call = next((call for call in reversed(model_calls) if not call.is_side_call), None)
    return last_call if last_call and last_call.finish == "refused" else None


class Grading:
    """The check results of one attempt at `scenario`.

    `expectations`, `checks` and `comparisons` are parallel lists in declaration order, with skipped judges last.
    """

    def __init__(self, scenario: LoadedScenario) -> None:
        self._scenario = scenario
        self.expectations: list[Expectation] = []
        self.checks: list[CheckResult] = []
        self.comparisons: list[Comparison | None] = []
        self.raw_results: dict[str, bool] | None = None
        """See `RawOutput.results`; None if the agent returned no reasoning. A regrade sets the stored value."""

    async def apply_checks(
        self, evidence: Evidence, variables: Variables, judge_session: JudgeSession | None
    ) -> Cause | None:
        """Run the checks on `evidence`. Return the failure cause, or None for a pass.

        Checks that call a model cost money, so they run last and only if they can change the outcome.
        """
        evidence = separate_reasoning(evidence)
        if self.raw_results is not None:
            evidence.raw_output = RawOutput(None, self.raw_results)
        elif evidence.raw_output:
            self.raw_results = evidence.raw_output.results
        scenario = self._scenario
        thresholds = scenario.settings.thresholds
        variables = {**variables, "trial": SimpleNamespace(answer=evidence.answer)}
        if self._is_answer_filtered(evidence, variables):
            return Cause.REFUSED
        for expectation in scenario.expectations:
            if not expectation.calls_model:
                self._insert_result(len(self.checks), expectation, *await expectation.grade(evidence, variables))
        skipped_judges = []
        for judge in scenario.model_graded_expectations:
            assert judge_session
            # Skipping a metric's judge on failed attempts would bias its mean upwards.
            if not judge.metric and is_check_redundant(
                judge.dimension, self.expectations, self._apply_groups(), thresholds
            ):
                skipped_judges.append(judge)
                continue
            preceding = scenario.expectations[: scenario.expectations.index(judge)]
            index = sum(other in preceding for other in self.expectations)
            self._insert_result(index, judge, *await judge_session.grade(judge, evidence, variables))
        for judge in skipped_judges:
            result = CheckResult(judge.name, False, judge.location.line, CheckFailureCode.JUDGE_SKIPPED)
            self._insert_result(len(self.checks), judge, result, None)
        self.checks = self._apply_groups()
        return compute_failure_cause(self.expectations, self.checks, thresholds)

    def _apply_groups(self) -> list[CheckResult]:
        has_groups = any(expectation.group for expectation in self.expectations)
        return apply_groups(self.expectations, self.checks) if has_groups else self.checks

    def set_metric_scores(self, result: TrialResult, variables: Variables) -> None:
        """Set `scores` and `labels` of `result`, which is the attempt at the row in `variables`."""
        metrics = self._scenario.check_context.metrics
        if not metrics:
            return
        scores = result.scores = compute_metric_scores(result.cause, metrics, self.checks)
        predicted_labels = {check.metric: check.label for check in self.checks}
        labels = {
            metric: (expected_label, predicted_labels.get(metric))
            for expectation in self._scenario.expectations
            if (metric := expectation.metric) and metrics[metric] and scores[metric] is not None
            if (expected_label := expectation.get_expected_label(variables))
        }
        result.labels = labels or None

    def _is_answer_filtered(self, evidence: Evidence, variables: Variables) -> bool:
        """Return whether a content filter truncated the last reply and the answer is that or an unchecked fallback."""
        if not (filtered_call := find_filtered_call(evidence.model_calls)):
            return False
        if evidence.answer.strip() == strip_reasoning(filtered_call.text).strip():
            return True
        return not any(expectation.requires_output(variables) for expectation in self._scenario.expectations)

    def _insert_result(
        self, index: int, expectation: Expectation, result: CheckResult, comparison: Comparison | None
    ) -> None:
        self.expectations.insert(index, expectation)
        self.checks.insert(index, result)
        self.comparisons.insert(index, comparison)
