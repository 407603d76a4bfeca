import csv
import json
import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import jsonschema
import junitparser
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.project import BIN, REPOSITORY
from support.provider import MockReply, RawResponse
from support.report import Page, assert_all_pages_reachable, assert_report_is_valid

from evallanes.common.text import escape_control_characters

SPECIAL_NAMES = [
    "</script><b>x</b>",
    "=1+1",
    "a|b\n```",
    "nul\0esc\x1b\ufffe]]>",
    "::error::forged",
    "x ##[error]forged",
    "../../up",
    "[link](x) *y* @user",
]


def test_report_contains_all_files_with_matching_manifest_digests(project, provider):
    project.write_suite(project.write_dataset(3))
    provider.reply = lambda call: {"case 1": "ok", "case 2": "no"}.get(call.prompt, RawResponse(400))
    result = project.run_live()
    jsonschema.validate(result.results, json.loads((REPOSITORY / "spec" / "results.schema.json").read_text()))
    manifest = json.loads((project.report / "manifest.json").read_text())
    assert (manifest["generator"]["name"], len(manifest["generator"]["sha256"])) == ("evallanes", 64)
    assert len(list(project.report.glob("attempts/*.html"))) == 3
    assert_report_is_valid(project.report)
    (suite,) = junitparser.JUnitXml.fromfile(str(project.report / "junit.xml"))
    assert [[type(result).__name__ for result in case.result] for case in suite] == [[], ["Failure"], ["Skipped"]]
    assert (suite.tests, suite.failures, suite.skipped) == (3, 1, 1)
    assert result.stdout.endswith("Report: .evallanes/report/index.html\n")
    project.run_live("--limit", "1")
    is_redirect = ['id="redirect"' in page.read_text() for page in sorted(project.report.glob("attempts/*.html"))]
    assert is_redirect == [False, True, True]


def test_names_are_escaped_in_every_format(project):
    scenarios = [{"id": name, "script": [{"say": f"no\n{name}"}]} for name in SPECIAL_NAMES]
    project.write_suite(*scenarios, candidates=[{"id": "<i>|"}], publish=["answers"])
    command_results = [
        project.run(),
        project.run_pytest("evals", "--eval-lane", "deterministic", "-v", "--junitxml=out.xml"),
        project.run_cli("show", "--case", "*"),
    ]
    escaped_names = [escape_control_characters(name) for name in SPECIAL_NAMES]
    assert [trial["scenario"] for trial in command_results[0].trials] == SPECIAL_NAMES
    index = Page((project.report / "index.html").read_text())
    assert set(escaped_names) <= set(index.texts)
    assert not any(
        re.search("<b>x|<i>[|]", page.read_text())
        for page in project.report.rglob("*.*")
        if page.suffix in (".html", ".svg")
    )
    assert_all_pages_reachable(project.report)
    for junit_path in (project.report / "junit.xml", project.root / "out.xml"):
        names = [case.get("name") for case in ElementTree.parse(junit_path).iter("testcase")]
        assert len(names) == len(SPECIAL_NAMES) and {f"{name}[<i>|]" for name in escaped_names[:4]} <= set(names)
    with (project.report / "trials.csv").open(newline="") as file:
        cells = [(line["scenario"], line["outcome"]) for line in csv.DictReader(file)]
    assert cells == [(f"'{name}" if name.startswith("=") else name, "fail") for name in escaped_names]
    answers = "".join(text for page in project.report.glob("attempts/*") for text in Page(page.read_text()).texts)
    assert all(f"no\n{name}" in answers for name in SPECIAL_NAMES[:3])
    summary = Page(MarkdownIt("commonmark").enable("table").render((project.report / "summary.md").read_text()))
    assert set(escaped_names) <= set(summary.texts)
    assert summary.tags.count("td") == 4 + 2 * len(SPECIAL_NAMES)
    assert not {"a", "b", "em", "code", "i"} & set(summary.tags)
    for result in command_results:
        assert not re.search(r"^\s*::|##\[|[\0\x1b]", result.output, re.MULTILINE)


@given(st.text(st.sampled_from(": #[\r\n\t\x85x") | st.characters()))
def test_escaped_text_contains_no_workflow_command_and_is_valid_xml(text):
    line = escape_control_characters(text)
    assert len(line.splitlines()) <= 1
    assert not line.lstrip().startswith("::")
    assert "##[" not in line
    assert (ElementTree.fromstring(ElementTree.tostring(ElementTree.Element("a", name=line))).get("name")) == line


def test_large_run_summary_fits_comment_limit_and_reports_omissions(project):
    passing_scenarios = [{"id": "\u00e9" * 150 + str(n), "script": [{"say": "ok"}]} for n in range(300)]
    answer_template = "{{ 'ok' if n | int > 3 else 'no' }}" + "\u00e9" * 1024
    dataset_scenario = {"id": "rows", **project.write_dataset(1500), "script": [{"say": answer_template}]}
    project.write_suite(*passing_scenarios, dataset_scenario, publish=["answers"])
    project.run()
    summary = (project.report / "summary.md").read_text()
    assert len(summary.encode()) < 65_536
    assert summary.startswith("## The deterministic lane failed (1,797 of 1,800 trials passed).")
    assert summary.count("- **FAIL**") == 3
    assert "| rows | FAIL 1,497/1,500 passed (99% to 100%) |" in summary
    assert re.search(r"Omitted: \d+ more scenarios", summary)
    assert_all_pages_reachable(project.report)


def test_show_explains_failure_and_attempt_page_has_rerun_command(project):
    project.write(
        "evals/my suite.yaml",
        """
        candidates: [{id: mini, model: openai/x}, {id: big, model: openai/y}]
        scenarios:
          - id: it's [1]
            prompt: The capital of France?
            script: [{say: Lyon}]
            expect:
              - not_contains: Nice
              - equals: Paris
        """,
    )
    project.run()
    stdout = project.run_cli("show", "1", "--candidate", "big").stdout
    assert "equals at evals/my suite.yaml:8: the answer (4 characters) differs" in stdout
    assert "expected: Paris\n    got:      Lyon" in stdout
    assert "prompt:   The capital of France?" in project.run_cli("show", "my suite::it's [1][mini]").stdout
    assert [project.run_cli("show", selector).exit_code for selector in ("7", "zebra")] == [2, 2]
    page = Page(next(project.report.glob("attempts/*big*")).read_text())
    command = next(text for text in page.texts if text.startswith("evallanes run"))
    assert project.run_cli(*shlex.split(command)[1:]).trial["candidate"] == "big"
    assert re.search(r"#2 .* failed .*\n#1 .* failed", project.run_cli("runs").stdout)


def test_progress_bar_is_shown_on_tty(project, provider):
    project.write_suite(project.write_dataset(4))
    provider.reply = MockReply("ok", delay=0.4)
    controller_fd, terminal_fd = pty.openpty()
    command = [BIN / "evallanes", "run", "--lane", "live", "--concurrency", "1"]
    with subprocess.Popen(
        command, cwd=project.root, env=project.env | {"TERM": "xterm", "COLUMNS": "120"}, stdout=terminal_fd
    ):
        os.close(terminal_fd)
        terminal_output = b""
        with suppress(OSError):
            while data := os.read(controller_fd, 65536):
                terminal_output += data
    os.close(controller_fd)
    assert re.search(r"[1-3]/4 done, [1-3] passed, \$0\.0000\d+ of \$12\.00, 0:\d\d left", terminal_output.decode())
