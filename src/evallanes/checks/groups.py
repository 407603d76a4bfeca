"""`any_of` and `weighted`, which decide several checks together.

A group's checks are ordinary expectations, so judges, metrics and reports need no special case. The group only revises
their results afterwards.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from math import fsum
from typing import Any

from pydantic import Field, ValidationError

from evallanes.checks.base import CheckContext
from evallanes.checks.entry import GROUP_KEYS
from evallanes.checks.expectation import Expectation
from evallanes.common.errors import Diagnostic, InputError
from evallanes.config.base import Settings, translate_validation_error
from evallanes.parsing.yaml_loader import Node
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES, CheckFailureCode
from evallanes.results.trial import CheckResult
lazy from evallanes.checks.model_graded import copy_mapping

ExpectationFactory = Callable[[Node, CheckContext], Expectation]
_Results = dict[Expectation, CheckResult]


class WeightedSettings(Settings):
    """The weighted mean of the scores of these checks is at least `threshold`."""

    checks: Any = Field(description="The checks. Each may have a `weight` key, which defaults to 1.")
    threshold: float = Field(ge=0, le=1, description="The minimum mean. 0 measures without ever failing.")


class _WeightSettings(Settings):
    weight: float = Field(1, ge=0, le=1_000_000)


@dataclass(frozen=True, slots=True, eq=False)
class CheckGroup:
    """Checks with their weights. If `threshold` is None, one of them must pass."""

    members: list[tuple[Expectation | CheckGroup, float]]
    threshold: float | None

    def iter_expectations(self) -> Iterator[Expectation]:
        """Yield the checks of this group and of its nested groups."""
        for member, _ in self.members:
            yield from member.iter_expectations() if isinstance(member, CheckGroup) else [member]

    def evaluate(self, results: _Results) -> tuple[bool, float]:
        """Return the verdict and the score. A check absent from `results` counts as a pass, so a failure is final."""
        outcomes = [(*_evaluate_member(member, results), weight) for member, weight in self.members]
        if self.threshold is None:
            is_passed = any(is_passed for is_passed, _, _ in outcomes)
            return is_passed, float(is_passed)
        total = fsum(score * weight for _, score, weight in outcomes)
        mean = round(total / fsum(weight for _, _, weight in outcomes), 12)
        return mean >= self.threshold, mean

    def revise_results(self, results: _Results) -> _Results:
        """Return replacements for `results`, so that one of the group's checks fails only if the group does."""
        member_results = {
            expectation: result
            for expectation in self.iter_expectations()
            if (result := results.get(expectation)) and result.miss not in UNEVALUATED_CHECK_CAUSES
        }
        is_passed, mean = self.evaluate(member_results)
        if is_passed:
            return {
                expectation: replace(result, passed=True, miss=None, figures=(), score=_get_score(result))
                for expectation, result in member_results.items()
                if not result.passed
            }
        if not all(result.passed for result in member_results.values()):
            return {}
        lowest = min(member_results, key=lambda expectation: _get_score(member_results[expectation]))
        failure_code, figures = CheckFailureCode.LOW_MEAN_SCORE, (mean, self.threshold or 1.0)
        return {lowest: replace(member_results[lowest], passed=False, miss=failure_code, figures=figures)}


def _get_score(result: CheckResult) -> float:
    return float(result.passed) if result.score is None else result.score


def _evaluate_member(member: Expectation | CheckGroup, results: _Results) -> tuple[bool, float]:
    if isinstance(member, CheckGroup):
        return member.evaluate(results)
    result = results.get(member)
    return (result.passed, _get_score(result)) if result else (True, 1.0)


def apply_groups(expectations: Iterable[Expectation], results: Iterable[CheckResult]) -> list[CheckResult]:
    """Return `results`, which are parallel to `expectations`, as revised by their groups."""
    revised_results = dict(zip(expectations, results, strict=True))
    for group in dict.fromkeys(expectation.group for expectation in revised_results):
        if group:
            revised_results |= group.revise_results(revised_results)
    return list(revised_results.values())


def load_group(entry: Node, context: CheckContext, create_expectation: ExpectationFactory) -> list[Expectation]:
    """Return the checks of the group at `entry`, each with its `group` set. Raises `InputError`."""
    group = _parse_group(entry, context, create_expectation)
    expectations = list(group.iter_expectations())
    for expectation in expectations:
        expectation.group, expectation.can_fail = group, group.threshold != 0
    return expectations


def _parse_group(entry: Node, context: CheckContext, create_expectation: ExpectationFactory) -> CheckGroup:
    name = next(key for key in GROUP_KEYS if key in entry.value)
    if len(entry.value) > 1:
        hint = "Write `metric`, `dimension` and `transform` on the checks inside it."
        raise InputError(Diagnostic(entry.location, f"'{name}' must be the item's only key", hint))
    node, threshold = entry.get_child(name), None
    if name == "weighted":
        node, threshold = node.get_child("checks"), _validate_settings(WeightedSettings, node, name).threshold
    if not node.list_items():
        raise InputError(Diagnostic(node.location, f"'{name}' has no list of checks", "Write '- name: value' items."))
    members: list[tuple[Expectation | CheckGroup, float]] = []
    for item in node.list_items():
        member, weight = _split_weight(item) if name == "weighted" else (item, 1.0)
        if isinstance(member.value, dict) and not member.value.keys().isdisjoint(GROUP_KEYS):
            members.append((_parse_group(member, context, create_expectation), weight))
        else:  # A group's checks may contradict each other.
            members.append((create_expectation(member, replace(context, constant_checks=[])), weight))
    if not any(weight for _, weight in members):
        raise InputError(Diagnostic(node.location, "every 'weight' is 0", "Raise one of them."))
    if threshold is None and any(isinstance(member, CheckGroup) and member.threshold == 0 for member, _ in members):
        raise InputError(Diagnostic(node.location, "'any_of' could never fail", "Raise the threshold of 0 inside it."))
    return CheckGroup(members, threshold)


def _split_weight(item: Node) -> tuple[Node, float]:
    if not isinstance(item.value, dict) or "weight" not in item.value:
        return item, 1.0
    weight = _validate_settings(_WeightSettings, item.select_key("weight"), "weighted").weight
    return copy_mapping(item, [key for key in item.value if key != "weight"]), weight


def _validate_settings[SettingsT: Settings](model: type[SettingsT], node: Node, name: str) -> SettingsT:
    try:
        return model.model_validate(node.value)
    except ValidationError as error:
        raise translate_validation_error(error, model, node, f"'{name}'") from None
