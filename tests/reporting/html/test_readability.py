"""Chart labels, failure reasons and fault explanations in Chromium."""

from itertools import combinations

import pytest
from support.browser import follow_link, get_visible_texts, has_horizontal_overflow
from support.sample_runs import SIMILAR_NAMES

from evallanes.faults.registry import FAULTS
from evallanes.reporting.fault_guide import get_fault_guide

MEASURE_CHARTS_SCRIPT = """charts => charts.map(chart => ({
    box: chart.getBoundingClientRect().toJSON(),
    fontSize: parseFloat(getComputedStyle(chart).fontSize) * chart.getScreenCTM().a,
    labels: [...chart.querySelectorAll("text")].map(
        text => ({text: text.textContent, ...text.getBoundingClientRect().toJSON()})),
}))"""


def are_overlapping(first, second):
    """A line box is taller than its glyphs, so a pixel of vertical overlap is allowed."""
    horizontal = min(first["right"], second["right"]) - max(first["left"], second["left"])
    vertical = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
    return horizontal > 0 and vertical > 1


@pytest.mark.parametrize("width", [360, 1280])
def test_chart_labels_are_complete_and_do_not_overlap(open_report, width):
    charts = open_report("fifteen", width=width).eval_on_selector_all(".chart > svg", MEASURE_CHARTS_SCRIPT)
    assert len(charts) == 3
    for chart in charts:
        labels, box = chart["labels"], chart["box"]
        assert chart["fontSize"] >= 11
        assert set(SIMILAR_NAMES) <= {label["text"] for label in labels}
        assert [pair for pair in combinations(labels, 2) if are_overlapping(*pair)] == []
        assert [label for label in labels if label["left"] < box["left"] - 1 or label["right"] > box["right"] + 1] == []


@pytest.mark.parametrize(
    ("name", "pattern", "selector"),
    [
        ("three", "scenarios/sums-*", "tr:has(.FAIL) td:last-child"),
        ("records", "experiments/*/index.html", "td.wide"),
    ],
)
def test_failure_reason_is_inside_mobile_viewport(open_report, name, pattern, selector):
    page = open_report(name, pattern, width=390)
    reason = page.locator(selector).first
    box = reason.bounding_box()
    assert "expected text" in reason.inner_text()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 390
    assert reason.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    assert not has_horizontal_overflow(page)


def test_fault_is_explained_and_linked_with_next_step(open_report):
    page = open_report("crashes")
    rate_limit_text, malformed_reply_text = get_visible_texts(page, ".fixes > li")
    assert "Retry on HTTP 429" in rate_limit_text and "JSON decoding error" in malformed_reply_text
    page.click(".fixes strong a >> text=rate_limit")
    assert "gets HTTP 429" in page.inner_text("tr:target")
    assert "Retry on HTTP 429" in page.inner_text("tr:target + tr")
    follow_link(page, "tr:target a")
    assert get_visible_texts(page, ".inner") == ["rate_limit PASS FAIL"]
    assert len(get_visible_texts(page, ".fixes > li, .next-step")) == 2
    follow_link(page, ".inner:visible a:has(.FAIL)")
    assert "Next step: Retry on HTTP 429" in page.inner_text("main")


def test_each_built_in_fault_has_distinct_guide():
    guides = [get_fault_guide(name) for name in FAULTS.built_in]
    assert len({guide.effect for guide in guides}) == len({guide.next_step for guide in guides}) == len(guides)
    assert not any("plugin" in guide.effect for guide in guides)
