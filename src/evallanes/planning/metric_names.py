"""Validates the metric names that a lane gates on, before anything is spent."""

from collections.abc import Iterable

from evallanes.common.errors import DiagnosticCollector, find_close_match, suggest_name
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.plan import Plan
from evallanes.results.metrics import list_derived_names


def list_metric_names(suites: Iterable[LoadedSuite]) -> list[str]:
    """Return the metrics of `suites`, including the precision, recall and F1 of each classification."""
    names: dict[str, None] = {}
    for suite in suites:
        for scenario in suite.scenarios:
            for name, is_classification in scenario.check_context.metrics.items():
                names |= dict.fromkeys([name, *(list_derived_names(name) if is_classification else ())])
    return list(names)


def check_metric_gates(plan: Plan, lane_node: Node, diagnostics: DiagnosticCollector) -> None:
    """Report each key of `min_metrics` that names no metric of `plan`.

    If some of the lane's suites were not loaded, only a near match is reported. Any other name then has no data, so
    the run has no verdict.
    """
    if diagnostics.items:  # The check that declares the metric may have failed to load.
        return
    names = list_metric_names(plan.suites)
    for name in plan.lane.min_metrics:
        if name not in names and (not plan.selection.named_suites or find_close_match(name, names)):
            hint = suggest_name(name, names) if names else f"Add `metric: {name}` to a check."
            diagnostics.add(lane_node.get_descendant(["min_metrics", name]).location, f"unknown metric '{name}'", hint)
