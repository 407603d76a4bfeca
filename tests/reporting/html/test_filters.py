"""Filters in Chromium: they cover every trial, apply to every section, and persist across navigation."""

from dataclasses import replace

from support.browser import follow_link, get_visible_texts

from evallanes.config.project import Project
from evallanes.reporting.output.writer import write_report
from evallanes.store.results_json import read_results


def test_filters_find_rows_beyond_truncated_grid_in_every_section(open_report):
    page = open_report("rows")
    assert "300" not in get_visible_texts(page, ".inner th")
    page.select_option("[name=candidate]", "c")
    page.select_option("[name=outcome]", "FAIL")
    assert get_visible_texts(page, ".inner") == ["300 FAIL"]
    assert get_visible_texts(page, ".fixes ul a") == ["suite::rows/300[c]"]
    assert set(get_visible_texts(page, ".matrix thead th > span")) == {"c"}
    assert page.locator(".chart >> nth=0").locator("g:not(.dimmed) > text").first.text_content() == "c"

    page.click("[type=reset]")
    page.fill("[name=q]", "rows/349")
    assert get_visible_texts(page, ".inner") == ["349 PASS PASS PASS"]
    assert get_visible_texts(page, ".fixes > li") == []
    page.fill("[name=q]", "BULK 300 contain")
    assert get_visible_texts(page, ".inner") == ["300 PASS FAIL PASS"]
    page.fill("[name=q]", "rows/351")
    assert get_visible_texts(page, ".inner, [data-summarizes], .empty") == ["No scenario matches these filters."]


def test_filters_persist_across_links_and_back_and_search_other_pages(open_report):
    page = open_report("rows")
    page.select_option("[name=candidate]", "c")
    page.select_option("[name=outcome]", "FAIL")
    follow_link(page, "th > a >> text=rows")
    assert page.inner_text("output") == "1 of 1,050 attempts"
    assert get_visible_texts(page, "tr[id]") == []
    follow_link(page, ".other-pages a")
    (row_text,) = get_visible_texts(page, "tr[id]")
    assert row_text.startswith("FAIL 300 c")
    assert "--case=rows/300" in page.inner_text(".opened")
    follow_link(page, ".trail >> text=Run #1")
    assert get_visible_texts(page, ".inner") == ["300 FAIL"]
    for _ in range(3):
        page.go_back()
    assert get_visible_texts(page, ".inner") == ["300 FAIL"]


def test_filters_persist_across_attempt_page_and_apply_to_changes(open_report):
    page = open_report("three", url_suffix="?q=refund&candidate=tiny")
    assert [text.split()[1] for text in get_visible_texts(page, "[data-trial]")] == [
        "suite::refund[tiny]",
        "suite::refund[tiny][2]",
    ]
    follow_link(page, "[data-trial]:visible a >> nth=0")
    follow_link(page, ".trail >> text=Run #2")
    assert (page.input_value("[name=q]"), page.input_value("[name=candidate]")) == ("refund", "tiny")


def test_filters_find_last_trial_on_shared_pages(open_report, get_sample_project, project):
    results = read_results(get_sample_project("long").report / "results.json")
    results.trials = [replace(trial, row=row) for trial in results.trials for row in ("x", "y")]
    write_report(results, Project(project.root))
    page = open_report("one")
    page.goto((project.report / "index.html").as_uri() + "?q=scenario-509/y&candidate=b")
    assert get_visible_texts(page, ".inner") == ["y PASS"]
    page.goto((project.report / "scenarios/1.html").as_uri() + "?q=scenario-509/y&candidate=b")
    assert get_visible_texts(page, ".other-pages tbody tr") == ["PASS suite::scenario-509/y[b]"]
