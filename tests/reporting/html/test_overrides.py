"""Custom templates in reporting/templates/, and attempt links that are stable across runs."""

import re

SCRIPTED = {"script": [{"say": "ok"}]}
EXTENDS = '{% extends "evallanes/NAME" %}\n'


def write_override(project, name, body):
    project.write(f"reporting/templates/{name}", EXTENDS.replace("NAME", name) + body)


def test_override_replaces_only_overridden_block(project):
    project.write_suite({"id": "<b>", **SCRIPTED})
    write_override(project, "page.html", '{% block footer %}{% include "_owner.html" %}{% endblock %}')
    write_override(
        project, "run.html", "{% block about %}First: {{ findings.results.trials[0].scenario }}{% endblock %}"
    )
    project.write("reporting/templates/_owner.html", "\ufeffAsk in #évals.\r\n".encode())
    project.write("reporting/templates/style.css", ":root { --accent: teal; }")
    project.write("reporting/templates/README.md", "Ours. {%")
    result = project.run()
    assert (result.exit_code, result.stderr) == (0, "")
    index = (project.report / "index.html").read_text()
    assert "First: &lt;b&gt;" in index
    assert "The deterministic lane passed" in index
    assert "About this run" not in index
    for name in ("index.html", "history.html"):
        assert "<footer>Ask in #évals." in (project.report / name).read_text()
    style = (project.report / "style.css").read_text()
    assert style.index("--accent: #") < style.index("--accent: teal")


def test_override_compile_error_stops_run_before_model_calls(project, provider):
    project.write_suite()
    write_override(project, "run.html", "{% block about %}\n{{ run.number }\n{% endblock %}")
    write_override(project, "scenario.html", "{% block main %}{{ 1 | shout }}{% endblock %}")
    project.write("reporting/templates/atempt.html", "x")
    project.write("reporting/templates/history.html", "x".encode("utf-16"))
    project.write("reporting/templates/page.html", "")
    result = project.run_live()
    assert (result.exit_code, provider.calls) == (2, [])
    for expected_error in (
        "run.html:3: unexpected '}'",
        "scenario.html:2: No filter named 'shout'",
        "atempt.html: no template has this name. Did you mean 'attempt.html'?",
        "history.html:1: this is not UTF-8 text",
        "page.html: the template is empty",
    ):
        assert f"reporting/templates/{expected_error}" in result.stderr


def test_override_render_error_falls_back_to_built_in_page(project):
    project.write_suite(project.write_dataset(3))
    write_override(project, "run.html", "{% block about %}\n{{ findings.results.trials.clear() }}{% endblock %}")
    write_override(project, "attempt.html", "{% block main %}{{ trial.prompt }}{% endblock %}")
    write_override(project, "history.html", "{% block main %}{{ formatting.shlex.os.environ }}{% endblock %}")
    project.write("reporting/templates/scenario.html", '{% extends "scenario.html" %}')
    result = project.run_live()
    assert (result.exit_code, result.outcomes) == (0, ["pass"] * 3)
    locations = re.findall(r"^Warning: reporting/templates/(\S+): ", result.stderr, re.MULTILINE)
    assert locations == ["run.html:3", "scenario.html:1", "attempt.html:2", "history.html:2"]
    assert "has no attribute 'prompt'" in result.stderr
    assert 'The built-in one is "evallanes/scenario.html".' in result.stderr
    assert "About this run" in (project.report / "index.html").read_text()
    assert ["Rerun command" in page.read_text() for page in project.report.glob("attempts/*")] == [True] * 3


def test_large_run_attempt_link_is_stable_when_outcome_changes(project):
    def run_and_collect_links(pass_count):
        answer_template = f"{{{{ 'no' if n | int > {pass_count} else 'ok' }}}}"
        project.write("evals/rows.csv", "id,n\n" + "".join(f"row[{n}],{n}\n" for n in range(1, 1002)))
        project.write_suite({"dataset": "rows.csv", "script": [{"say": answer_template}]})
        project.run()
        row_pattern = r"<tr id=(\w+)[^>]*><td><a [^>]*>(\w+)</a><td>([^<]+)"
        pages = project.report.glob("scenarios/*")
        matches = [(page.name, *match) for page in pages for match in re.findall(row_pattern, page.read_text())]
        return {row: (page, anchor) for page, anchor, _, row in matches}, sum(match[2] == "FAIL" for match in matches)

    (initial_links, initial_failure_count), (final_links, final_failure_count) = (
        run_and_collect_links(1001),
        run_and_collect_links(700),
    )
    assert (initial_failure_count, final_failure_count) == (0, 301)
    assert initial_links == final_links
    assert len(set(final_links.values())) == 1001
    assert "--case=case/row[[]5]" in project.read_report_text()
