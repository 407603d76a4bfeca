"""Creates the `Expectation` subclass that an `expect` entry needs."""

from collections.abc import Callable, Iterable
from typing import cast

from evallanes.checks.base import CheckContext
from evallanes.checks.entry import GROUP_KEYS, parse_entry
from evallanes.checks.expectation import Expectation
from evallanes.parsing.yaml_loader import Node
lazy from evallanes.checks.groups import load_group
lazy from evallanes.checks.model_graded import ModelGradedExpectation


def create_expectation(entry: Node, context: CheckContext) -> Expectation:
    """Load one `entry` of a scenario's `expect`. Raises `InputError` if it is invalid."""
    check_entry = parse_entry(entry)
    if check_entry.check_class.calls_model:
        return ModelGradedExpectation(check_entry, context)
    return Expectation(check_entry, context)


def load_expectations(
    entry: Node, context: CheckContext, factory: Callable[[Node, CheckContext], Expectation] = create_expectation
) -> list[Expectation]:
    """Load the check at `entry`, or each check of the group there, with `factory`. Raises `InputError`."""
    if isinstance(entry.value, dict) and not entry.value.keys().isdisjoint(GROUP_KEYS):
        return load_group(entry, context, factory)
    return [factory(entry, context)]


def select_model_graded(expectations: Iterable[Expectation]) -> list[ModelGradedExpectation]:
    """Return the `expectations` whose check calls a model."""
    # `isinstance` would import the judge's modules in runs that have no such check.
    return [cast("ModelGradedExpectation", expectation) for expectation in expectations if expectation.calls_model]
