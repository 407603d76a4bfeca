"""Declares the metric of a check, and rejects names that would merge different quantities."""

from evallanes.checks.base import CheckContext
from evallanes.checks.entry import CheckEntry
from evallanes.common.errors import Diagnostic, InputError
from evallanes.config.project import Project
from evallanes.results.metrics import list_derived_names


class _ProjectMetrics:
    """The metric names of all loaded suites."""

    def __init__(self, _: Project) -> None:
        self.declared_names: set[str] = set()
        self.derived_names: set[str] = set()

    def close(self) -> None:
        """Do nothing: there is no resource to release."""


def declare_metric(entry: CheckEntry, context: CheckContext, *, reads_answer: bool) -> None:
    """Add the metric of `entry` to `context`. `reads_answer` is whether its templates do. Raises `InputError`."""
    metric, location = entry.metric, entry.settings.location
    assert metric
    is_classification = entry.check_class.is_classification and not entry.is_negated
    if is_classification and reads_answer:
        message = "the label reads 'trial', but labels are published"
        raise InputError(Diagnostic(location, message, "Take the label from the dataset."))
    if metric in context.metrics and (is_classification or context.metrics[metric]):
        message = f"a classification shares the metric '{metric}' with another check of its scenario"
        raise InputError(Diagnostic(location, message, "Give each a different `metric`."))
    project_metrics = context.resources.get_or_create(_ProjectMetrics)
    derived_names = set(list_derived_names(metric) if is_classification else ())
    if conflicts := (derived_names & project_metrics.declared_names) | ({metric} & project_metrics.derived_names):
        message = f"'{min(conflicts)}' is both a check's metric and a statistic of a classification"
        raise InputError(Diagnostic(location, message, "Give one of the two checks a different `metric`."))
    project_metrics.declared_names.add(metric)
    project_metrics.derived_names |= derived_names
    context.metrics[metric] = is_classification
