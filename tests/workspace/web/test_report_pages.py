"""A run's pages in the workspace agree with the terminal, and their filters work under the workspace's policy."""

import re

from support.browser import follow_link, get_visible_texts
from support.provider import MockReply, RawResponse
from support.web import Server


def test_baseline_denominator_trend_and_filters_match_static_report(project, provider, tab):
    def reply(call):
        return RawResponse(404) if call.prompt == "case 1" else MockReply("no" if call.prompt == "case 12" else "ok")

    provider.reply = reply
    project.write_suite(project.write_dataset(12))
    project.write("lanes/live.yaml", {"min_pass_rate": 0.5, "min_scored": 0.5, "concurrency": 1})
    full_result = project.run_live()
    capped_result = project.run_live("--max-cost", "0.000001")
    subset_result = project.run_live("--case", "case/12")
    last_result = project.run_live()
    assert capped_result.summary["status"] == "capped"
    assert "Against run #1: 0 newly failing" in last_result.stdout
    assert re.search(r"#4 .* same as #1 ", project.run_cli("runs").stdout)
    ratio = re.search(r"\d+ of \d+ trials", last_result.stdout.partition("The live lane passed")[2])[0]
    assert ratio == "10 of 11 trials"

    server = Server(project)
    for result in (full_result, capped_result, subset_result, last_result):
        assert server.api.post("/api/runs", json=result.results).ok
    page = tab()
    page.set_extra_http_headers({"Authorization": f"Bearer {server.token}"})
    page.goto(server.address)
    assert ratio in page.inner_text("h1") and "same as #1" in page.inner_text(".verdict")
    assert re.findall(r"#\d+", page.get_attribute(".chart > svg", "aria-label")) == ["#1", "#4"]
    follow_link(page, "text=Open the report")
    assert ratio in page.inner_text("h1")
    assert get_visible_texts(page, ".figures > div")[1].startswith("Against run #1 0 newly failing")

    page.select_option("[name=outcome]", "FAIL")
    follow_link(page, ".inner:visible a")
    assert page.inner_text("h1") == "case/12[model]"
    follow_link(page, ".trail >> text=Run #4")
    assert get_visible_texts(page, ".inner") == ["12 FAIL"]
    page.go_back()
    page.go_back()
    assert get_visible_texts(page, ".inner") == ["12 FAIL"]
