import pytest
import yaml

from evallanes.promptfoo.assertions.csv_cells import parse_expected_cell, split_comma_separated
from evallanes.promptfoo.assertions.inline_code import UnsupportedTemplateError, extract_templates

SECRET = "sk-proj-" + "a1B2" * 12
# (assertion, part of the report's line)
UNTRANSLATED_ASSERTIONS = [
    ({"type": "rouge-n", "value": "a"}, "the assertion 'rouge-n' has no equivalent. Use `similar`"),
    ({"type": "select-best", "value": "a"}, "the assertion 'select-best' compares candidates"),
    ({"type": "contain", "value": "a"}, "an assertion has an unknown 'type'"),
    ("text", "an assertion has no 'type'"),
    ({"type": "equals", "value": "file://check.py"}, "the value of 'equals' is computed by code"),
    ({"type": "python", "value": "file://missing.py"}, "the file missing.py does not exist"),
    ({"type": "latency"}, "'latency' has no positive 'threshold'"),
    ({"type": "llm-rubric", "value": "Good.", "threshold": 4}, "a 'threshold' is outside 0 to 1"),
    ({"type": "is-json", "value": {"type": "objekt"}}, "the schema is not valid"),
    ({"type": "javascript", "value": "output === {{text}}"}, "a template inserts a variable into inline code as code"),
    ({"type": "javascript", "value": "!context.providerResponse.metadata.x"}, "a script reads `metadata`"),
    ({"type": "python", "value": "file://check.py", "config": {"key": SECRET}}, "a script's code or 'config' appears"),
    ({"type": "context-recall", "value": "a"}, "the context of 'context-recall' is not the variable"),
]


def import_tests(project, tests):
    """Import a config whose Nth test is on line N + 3."""
    lines = (f"- {yaml.safe_dump(test, default_flow_style=True, width=1000)}" for test in tests)
    project.write(
        "promptfooconfig.yaml", "prompts: ['{{text}}']\nproviders: [openai:gpt-4o]\ntests:\n" + "".join(lines)
    )
    return project.run_cli("import", "promptfoo", "promptfooconfig.yaml")


def test_untranslated_assertions_are_reported_with_their_lines_and_skipped(project):
    project.write("check.py", "open('was_run', 'w')")
    result = import_tests(project, [{"vars": {"text": "a"}, "assert": [item]} for item, _ in UNTRANSLATED_ASSERTIONS])
    assert result.exit_code == 1
    lines = [f"promptfooconfig.yaml:{line}: {text}" for line, (_, text) in enumerate(UNTRANSLATED_ASSERTIONS, 4)]
    assert [line for line in lines if line not in result.output] == []
    suite_text = (project.root / "evals/promptfoo/suite.yaml").read_text()
    assert all("skip" in scenario for scenario in yaml.safe_load(suite_text)["scenarios"])
    assert SECRET not in suite_text + result.output
    assert not (project.root / "was_run").exists()


def test_retrieval_assertions_become_valid_native_checks(project):
    assertions = [
        {"type": "context-faithfulness", "threshold": 0.9},
        {"type": "context-recall", "value": "30 days"},
        {"type": "answer-relevance"},
        {"type": "factuality", "value": "30 days"},
        {"type": "model-graded-closedqa", "value": "Polite."},
    ]
    variables = {"text": "a", "query": "How long?", "context": "Returns take 30 days."}
    test = {"vars": variables, "assert": assertions, "options": {"factuality": {"subset": 0}}}
    assert import_tests(project, [test]).exit_code == 0
    suite = yaml.safe_load((project.root / "evals/promptfoo/suite.yaml").read_text())
    checks = {name: settings for entry in suite["scenarios"][0]["expect"] for name, settings in entry.items()}
    assert list(checks) == ["faithfulness", "context_recall", "answer_relevance", "factuality", "judge"]
    assert (checks["faithfulness"]["threshold"], checks["context_recall"]["threshold"]) == (0.9, 0.5)
    assert checks["factuality"]["accept"] == ["superset", "same", "immaterial"]
    assert "context" in suite["defaults"]
    result = project.run_cli("check")
    assert result.exit_code == 0, result.output


def test_a_script_cannot_pass_by_handling_an_unavailable_context_member(project):
    assertions = [
        {"type": "javascript", "value": "const key = 'trace'; !context[key]"},
        {"type": "python", "value": "key = 'trace'\ntry:\n  context[key]\nexcept Exception:\n  return True"},
    ]
    assert import_tests(project, [{"vars": {"text": "a"}, "assert": [item]} for item in assertions]).exit_code == 0
    assert project.run_live("--repeats", 1).causes == ["grader_error", "grader_error"]


def test_templates_in_inline_code_become_placeholders():
    code = "// it's {{a}}\nreturn n / 2 < {{ a }} && /'/.test('{{ b | replace('x', 'y') }}')"
    assert extract_templates(code, "javascript").code == (
        "// it's @@a@@\nreturn n / 2 < literal(\"a\") && /'/.test(fill('@@2@@'))"
    )
    for code, language in (("`${ {{a}} }`", "javascript"), ("f'{ {{a}} }'", "python"), ("{% if a %}", "python")):
        with pytest.raises(UnsupportedTemplateError):
            extract_templates(code, language)


def test_csv_cells_are_parsed_like_promptfoo():
    assert split_comma_separated(r' a b ,, "c, ""d"" \"e" , f"g,') == ["a b", 'c, "d" "e', 'f"g']
    assert split_comma_separated('"a') is split_comma_separated('"a" b') is None
    assert parse_expected_cell("not-similar:cosine(0.5): a") == {
        "type": "not-similar:cosine",
        "value": "a",
        "threshold": 0.5,
    }
    assert parse_expected_cell("similar: a")["threshold"] == 0.8
    assert parse_expected_cell("Note: a") == {"type": "equals", "value": "Note: a"}
