"""A run of a subset replaces neither the links, the baseline nor the trend of the full runs."""

import json
import shlex
from dataclasses import replace

from support.browser import follow_link, get_visible_texts
from support.report import assert_manifest_is_valid

from evallanes.results.statistics import MAX_HISTORY_ENTRIES
from evallanes.store.database import Store


def write_suites(project):
    scenarios = [
        {"id": "good", "tags": ["smoke"], "script": [{"say": "ok"}]},
        {"id": "bad", "script": [{"say": "no"}]},
    ]
    project.write_suite(*scenarios, candidates=[{"id": "a"}, {"id": "b"}])
    project.write_suite({"id": "public", "script": [{"say": "ok"}]}, name="other", publish=["answers"])


def test_links_and_trend_of_full_run_are_unchanged_by_subsets(project, open_report):
    write_suites(project)
    project.run()
    page = open_report("one")
    page.goto((project.report / "index.html").as_uri())
    follow_link(page, "text=Permanent link")
    follow_link(page, ".fixes a >> nth=0")
    permanent_url, command = page.url, shlex.split(page.inner_text(".command code >> nth=0"))
    assert "/runs/1/attempts/" in permanent_url
    assert len(list(project.report.rglob("junit.xml"))) == 1
    root_url = min(project.report.glob("attempts/good-b-*")).as_uri()

    project.run_cli(*command[1:])
    page.goto(root_url + "?q=good")
    page.wait_for_url("**/runs/1/attempts/good-b-*?q=good")
    assert page.inner_text("h1") == "good[b]"
    page.goto((project.report / "index.html").as_uri())
    follow_link(page, "text=A partial run. See full run #1")
    assert page.title().startswith("FAIL: run #1")
    assert_manifest_is_valid(project.report)

    for options in (("--tag", "smoke"), ("--candidate", "a"), ("--limit", "1"), ("--shard", "1/2")):
        project.run(*options)
    pytest_result = project.run_pytest("evals", "--eval-lane", "deterministic", "-k", "bad")
    assert pytest_result.summary["number"] == 7, pytest_result.output
    assert "Against run #1: 0 newly failing" in project.run().stdout
    page.goto(permanent_url)
    assert page.inner_text("h1") == "bad[a]"
    page.goto((project.report / "history.html").as_uri())
    assert get_visible_texts(page, "td:nth-child(7)") == ["first run", *["partial run"] * 6, "same as #1"]
    assert page.get_attribute(".chart > svg", "aria-label") == "Pass rate by run. #1: 60% (3/5); #8: 60% (3/5)"


def test_full_run_is_retained_after_more_subsets_than_history_lists(project):
    write_suites(project)
    project.write("reporting/report.yaml", {"keep": 1})
    project.run()
    project.run("--limit", "1")
    with Store(project.root / ".evallanes") as store:
        (subset_run,) = store.list_runs(limit=1)
        for _ in range(MAX_HISTORY_ENTRIES):
            with store.create_run("subset", {}) as number:
                store.save_summary(replace(subset_run.summary, number=number, id=str(number)))
    project.run("--limit", "1")
    assert sorted(int(path.name) for path in project.report.glob("runs/*")) == [1, 23]
    assert project.run().results["changes"]["against"] == 1
    assert json.loads(project.run_cli("runs", "--json").stdout)["runs"][0]["movement"] == "same as #1"
