from types import SimpleNamespace

import pytest

from evallanes.common.errors import InvalidSettingError
from evallanes.parsing.expressions import CompiledExpression
from evallanes.reporting.trends import _describe_metric_changes
from evallanes.results.trend import MetricComparison


def test_trend_lists_the_largest_metric_changes_first():
    metrics = [MetricComparison(f"m{index}", "mini", 0.5, 0.4, 0.6, 0.5 + index / 100) for index in range(20)]
    lines = _describe_metric_changes(SimpleNamespace(metrics=metrics), "the baseline")
    assert lines[0] == "Metric m19 of mini: 0.500 (0.400 to 0.600), -0.190 against the baseline."
    assert lines[4:] == ["16 other metric means changed by at most 0.150."]


def test_expression_error_omits_the_location_inside_jinja():
    with pytest.raises(InvalidSettingError) as raised:
        CompiledExpression("answer | lenght > 3")
    assert raised.value.private == "No filter named 'lenght'."
