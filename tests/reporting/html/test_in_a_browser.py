"""The report in Chromium, loaded from file://. Every test also fails on a console error or an external request."""

import json
import shlex
from urllib.parse import parse_qs, urlsplit

import pytest
from support.browser import find_accessibility_violations, follow_link, get_visible_texts, has_horizontal_overflow
from support.links import find_broken_links, find_unreachable_pages
from support.project import wait_until
from support.sample_runs import MARKUP

from evallanes.common.text import escape_control_characters

GRID = "[aria-label='Scenarios by candidates']"
GRID_ROWS = f"{GRID} tbody tr"
WIDTHS = (390, 1280, 1920)


def get_scenario_names(page):
    return get_visible_texts(page, f"{GRID} tbody tr:first-child th > a")


def get_query_parameters(page):
    return parse_qs(urlsplit(page.evaluate("location.href")).query)


def press_tab_until_focused(page, selector):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
            return
    pytest.fail(f"the Tab key never reached {selector}")


@pytest.mark.parametrize("name", ["one", "three", "thirty"])
@pytest.mark.slow
def test_run_page_fits_and_is_accessible_at_each_width_and_color_scheme(open_report, name):
    page, background_colors = open_report(name), set()
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            background_colors.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert not has_horizontal_overflow(page)
            client_width, scroll_width = page.eval_on_selector(
                f"{GRID}", "grid => [grid.clientWidth, grid.scrollWidth]"
            )
            assert (scroll_width > client_width) == (name == "thirty")
            assert client_width > 0.6 * width
            if name == "thirty" and (width, scheme) != (390, "light"):
                continue  # It has the markup of "three", and each audit of it takes seconds.
            # Only contrast depends on the scheme. That rule is slow, so it runs at one width per scheme.
            if scheme == "light":
                assert (
                    find_accessibility_violations(page, disabled_rules=() if width == 1280 else ("color-contrast",))
                    == []
                )
            elif width == 390:
                assert find_accessibility_violations(page, "color-contrast") == []
    assert len(background_colors) == 2


@pytest.mark.parametrize(
    ("name", "pattern", "expected_text"),
    [
        ("three", "scenarios/sums-*", "pass^k 83.3%"),
        ("three", "attempts/refund-small-*", "does not contain the expected text"),
        ("three", "history.html", "first run"),
        ("chaos", "index.html", "Survived"),
        ("records", "experiments/*/index.html", "REGRESSION"),
        ("records", "samplings/*/index.html", "4 of 6"),
    ],
)
def test_other_page_types_fit_mobile_viewport_and_are_accessible(open_report, name, pattern, expected_text):
    page = open_report(name, pattern, width=390, dark=name == "chaos" or "samplings" in pattern)
    assert expected_text in page.inner_text("main")
    assert not has_horizontal_overflow(page)
    assert find_accessibility_violations(page) == []


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("infra", "Export OPENAI_API_KEY."),
        ("interrupted", "the run was interrupted with 2 of 8 trials scored"),
        ("empty", "This run has no trials."),
    ],
)
def test_run_without_verdict_shows_reason_and_no_pass_badge(open_report, name, expected_text):
    page = open_report(name, width=390)
    assert expected_text in page.inner_text("main")
    assert not has_horizontal_overflow(page)
    assert page.inner_text(".verdict b") in ("NO VERDICT", "SHARD DONE")
    assert page.locator(".verdict .PASS").count() == 0


@pytest.mark.parametrize("name", ["one", "three", "thirty", "long", "chaos", "markup", "infra", "interrupted", "empty"])
def test_links_are_valid_and_all_pages_are_reachable(get_sample_project, name):
    report = get_sample_project(name).report
    assert find_broken_links(report) == []
    assert find_unreachable_pages(report) == {report / "latest.html"}


def test_experiment_and_sampling_links_are_valid(get_sample_project):
    assert find_broken_links(get_sample_project("records").report) == []


def test_initial_viewport_shows_verdict_changes_cost_and_failure_groups(open_report):
    page = open_report("three")
    assert page.title() == "FAIL: run #2, live lane · Support <evals>"
    assert page.inner_text("h1").startswith("The live lane failed (51 of 58 trials passed")
    metrics = get_visible_texts(page, ".figures > div")
    assert metrics[1].startswith("Against run #1") and "newly failing" in metrics[1]
    assert metrics[2:4] == ["Agent spend $0.0783 $0.0014 per interaction", "Judge spend $0.00 no judge was called"]
    assert get_visible_texts(page, "h2")[:4] == ["What changed", "What to fix", "Candidates", "Scenarios by candidates"]
    assert page.locator(".fixes > li").first.bounding_box()["y"] < 500
    assert any(
        line.startswith("FAIL suite::refund[tiny] was PASS")
        for line in get_visible_texts(page, "#changes >> .. >> .. >> li")
    )
    scorecards = get_visible_texts(page, ".scorecards tbody tr")
    assert "Flaky 1 of 10 cells 0 of 10 cells 0 of 9 cells" in scorecards
    assert {"pass@k", "pass^k"} < {line.split()[0] for line in scorecards}
    assert "unsteady FAIL 1/2 passed flaky PASS 2/2 PASS 2/2" in get_visible_texts(page, GRID_ROWS)
    assert page.locator(".chart > svg").count() == page.locator(".chart a[download]").count() == 4


def test_filter_state_is_stored_in_url(open_report):
    page = open_report("three")
    page.select_option("[name=outcome]", "FAIL")
    assert get_scenario_names(page) == ["refund", "unsteady", "sums"]
    assert get_visible_texts(page, ".inner") == ["4 PASS 2/2 PASS 2/2 FAIL 0/2 passed"]
    page.select_option("[name=candidate]", "small")
    page.fill("[name=q]", "REF")
    assert get_query_parameters(page) == {"q": ["REF"], "outcome": ["FAIL"], "candidate": ["small"]}
    page.reload()
    assert get_visible_texts(page, GRID_ROWS) == ["refund FAIL 0/2 passed"]
    assert page.inner_text("output") == "1 of 5 scenarios"
    assert [line.split()[0] for line in get_visible_texts(page, ".fixes > li")] == ["FAIL"]
    page.fill("[name=q]", "<b>")
    assert get_visible_texts(page, ".empty") == ["No scenario matches these filters."]
    page.click("[type=reset]")
    assert (len(get_scenario_names(page)), get_query_parameters(page)) == (5, {})
    page.select_option("[name=outcome]", "flaky")
    assert get_scenario_names(page) == ["unsteady"]
    follow_link(page, f"{GRID} >> text=unsteady")
    page.select_option("[name=candidate]", "large")
    assert [line.split()[0] for line in get_visible_texts(page, "tr[id]")] == ["FAIL", "PASS"]


def test_fault_filter_expands_scenarios_to_selected_fault(open_report):
    page = open_report("chaos", url_suffix="?fault=tool_error&candidate=gone")
    assert get_visible_texts(page, ".inner") == ["tool_error SKIP SKIP", "tool_error PASS PASS"]
    page.select_option("[name=outcome]", "SKIP")
    assert get_scenario_names(page) == ["plain"]


@pytest.mark.slow
def test_keyboard_navigation_opens_attempt_and_scrolls_grid(open_report):
    page = open_report("three")
    press_tab_until_focused(page, ".to-content")
    page.keyboard.press("Enter")
    press_tab_until_focused(page, "[name=q]")
    page.keyboard.type("sums\n")
    press_tab_until_focused(page, "th summary")
    page.keyboard.press("Enter")
    assert len(get_visible_texts(page, ".inner")) == 6
    press_tab_until_focused(page, ".inner a:has(.FAIL)")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    press_tab_until_focused(page, "a.FAIL")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.inner_text("h1").startswith("sums/4[tiny]")
    assert get_visible_texts(page, "h2") == ["Rerun command", "Transcript", "Checks", "Timeline", "Scorecard", "Trace"]
    press_tab_until_focused(page, ".command button")

    page = open_report("thirty")
    page.focus("[name=candidate]")
    press_tab_until_focused(page, GRID)
    page.keyboard.press("ArrowRight")
    wait_until(lambda: page.eval_on_selector(GRID, "grid => grid.scrollLeft") > 0)


def test_wide_grid_scrolls_with_sticky_row_and_column_headers(open_report):
    page = open_report("thirty", height=500)
    page.eval_on_selector(GRID, "grid => grid.scrollTo(1e5, 1e5)")
    grid_box = page.locator(GRID).bounding_box()
    name, heading = (page.locator(f"{GRID} {fragment} th").last.bounding_box() for fragment in ("tbody", "thead"))
    assert page.eval_on_selector(GRID, "grid => Math.min(grid.scrollLeft, grid.scrollTop)") > 200
    assert (name["x"], heading["y"]) == pytest.approx((grid_box["x"], grid_box["y"]), abs=1)


def test_pages_are_readable_without_javascript(open_report):
    page = open_report("three", scripts=False)
    assert not page.is_visible(".filters")
    assert not page.is_visible(".inner >> nth=0")
    page.click("th summary")
    assert page.inner_text(".inner >> nth=0").split()[0] == "4"
    assert page.is_visible(".inner >> nth=5")
    page = open_report("long", scripts=False)
    assert page.inner_text("noscript th > a >> nth=-1") == "scenario-509"
    page.click("noscript th > a >> nth=-1")
    page.click("tbody:target a.PASS >> nth=0")
    assert "Replies: scripted" in page.inner_text(".shared:target")
    assert page.is_visible(".shared:target")


def test_long_grid_lists_failures_first_and_filters_all_scenarios(open_report):
    page = open_report("long")
    assert (get_scenario_names(page)[0], len(get_scenario_names(page))) == ("scenario-500", 200)
    page.click("text=Show more")
    assert page.inner_text("output") == "510 scenarios, the first 400 shown"
    page = open_report("long", url_suffix="?q=scenario-509&candidate=b")
    assert get_visible_texts(page, GRID_ROWS) == ["scenario-509 PASS"]


def test_large_run_attempt_link_opens_details_with_rerun_command(open_report):
    page = open_report("thirty", "scenarios/it-s-rows-*-2.html", "?q=rows/19/candidate-3/")
    page.click("tr[id]:visible a")
    page.reload()
    (details_text,) = get_visible_texts(page, ".opened")
    for fragment in (
        "FAIL contains",
        "Replies: scripted",
        "Trace: verified",
        "Semantic outcome 0.00",
        "Prompt sent 0.000 s",
    ):
        assert fragment in details_text
    assert find_accessibility_violations(page) == []
    command = shlex.split(page.inner_text(".opened code >> nth=0"))
    assert command[-2:] == ["--case=it's rows/19", "--candidate=candidate-3"]
    viewer_command = shlex.split(page.inner_text(".opened code >> nth=1"))
    assert viewer_command == ["evallanes", "show", "1", "--web", "--open=suite::it's rows/19[candidate-3]"]
    page.click("tr[id]:visible a")
    assert get_visible_texts(page, ".opened") == []


def test_history_links_to_earlier_run_which_links_to_latest(open_report):
    page = open_report("three")
    page.click("text=History")
    widths = page.eval_on_selector_all("tr", "rows => rows.map(row => row.cells.length)")
    assert widths == widths[:1] * 3
    assert page.locator(".chart > svg").count() == 1
    page.click("th >> text=#1")
    assert page.title().startswith("FAIL: run #1")
    page.click(".earlier")
    assert page.title().startswith("FAIL: run #2")


def test_markup_in_names_is_rendered_as_text(open_report, get_sample_project):
    escaped_names = [escape_control_characters(name) for name in MARKUP]
    candidate = json.loads((get_sample_project("markup").report / "results.json").read_text())["run"]["candidates"][1][
        "id"
    ]
    page = open_report("markup", width=390)
    page.click("th summary")
    assert page.locator(f"{GRID} tbody th > a").all_text_contents() == [*escaped_names, "rows"]
    assert page.locator(".inner th").all_text_contents() == escaped_names
    page.select_option("[name=candidate]", escape_control_characters(candidate))
    page.reload()
    assert len(get_visible_texts(page, f"{GRID} thead th")) == 2
    assert len(get_visible_texts(page, ".fixes > li")) == 1
    for link in (f"{GRID} tbody th > a >> nth=0", "a.FAIL:visible >> nth=0", None):
        assert page.locator("img, i, body script").count() == 0
        assert not has_horizontal_overflow(page)
        assert MARKUP[0] in page.inner_text("main")
        if link:
            follow_link(page, link)
    assert page.inner_text("pre") == MARKUP[0]
