"""A custom page template is stopped at a time or size limit, and the built-in page replaces it."""

import pytest

from evallanes.parsing.text_file import MEBIBYTE
from evallanes.reporting.html import overrides

NESTED_LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}BODY{% endfor %}{% endfor %}"
TIMEOUT, TOO_LONG = "takes more than 0.05 s", "produces more than 1 MiB of text"


@pytest.fixture
def load_template(tmp_path, monkeypatch):
    def create_overrides(source, **limits):
        for name, value in ({"MAX_PAGE_SECONDS": 0.05, "MAX_PAGE_LENGTH": MEBIBYTE} | limits).items():
            monkeypatch.setattr(overrides, name, value)
        (tmp_path / "run.html").write_text(source)
        (tmp_path / "_text.html").write_text("x" * 100_000)
        return overrides.TemplateOverrides(tmp_path, "")

    return create_overrides


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (NESTED_LOOPS.replace("BODY", ""), TIMEOUT),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(50) }}", TIMEOUT),
        (
            '{% if n %}{% with n = n - 1 %}{% include "run.html" %}{% include "run.html" %}{% endwith %}{% endif %}',
            TIMEOUT,
        ),
        (NESTED_LOOPS.replace("BODY", "x" * 100_000), TOO_LONG),
        (
            "{% set text %}" + NESTED_LOOPS.replace("BODY", '{% include "_text.html" %}') + "{% endset %}",
            "of intermediate text",
        ),
        ('{{ "x" * 10 ** 12 }}', TOO_LONG),
        ('{{ "x" | center(1000000000000) }}', TOO_LONG),
        ('{{ "%1000000000000s" % "x" }}', TOO_LONG),
        ('{% set s = namespace(v="x") %}{% for a in range(99) %}{% set s.v = s.v ~ s.v %}{% endfor %}', TOO_LONG),
        ("{{ 9 ** (9 ** 99) }}", "produces a number of more than 4,000 digits"),
        ("{{ lipsum(10 ** 12) }}", "'lipsum' is undefined"),
    ],
    ids=lambda value: value[:40],
)
def test_unbounded_template_is_stopped(load_template, source, expected):
    templates = load_template(source, **({} if expected == TIMEOUT else {"MAX_PAGE_SECONDS": 5}))
    assert templates.render("run.html", {"n": 50}) is None
    (message,) = map(str, templates.diagnostics)
    assert message.startswith("reporting/templates/")
    assert expected in message


@pytest.mark.parametrize("limit", [{"MAX_REPORT_LENGTH": MEBIBYTE}, {"MAX_REPORT_SECONDS": 0}])
def test_report_limits_apply_across_pages(load_template, limit):
    templates = load_template('{% include "_text.html" %}', MAX_PAGE_SECONDS=5, **limit)
    assert [templates.render("run.html", {}) for _ in range(11)][-1] is None
    (message,) = map(str, templates.diagnostics)
    assert "for all pages in total" in message


def test_exceeded_template_limit_preserves_results_and_pages(project):
    project.write_suite(candidates=[{"id": "get"}, {"id": "items"}])
    project.write("reporting/templates/history.html", "<p>\n{{ 'x' * 10 ** 12 }}")
    project.write(
        "reporting/templates/run.html", '{% extends "evallanes/run.html" %}{% block about %}Custom{% endblock %}'
    )
    result = project.run_live()
    assert (result.exit_code, result.outcomes) == (0, ["pass", "pass"])
    (warning,) = [line for line in result.stderr.splitlines() if line.startswith("Warning")]
    assert "reporting/templates/history.html:2: the template produces more than 64 MiB of text" in warning
    assert "<h1>History</h1>" in (project.report / "history.html").read_text()
    assert "Custom" in (project.report / "index.html").read_text()
