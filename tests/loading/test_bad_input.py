import gzip

import pytest


def assert_rejected(result, provider):
    """Assert that `result` is an input error with no provider call and no report, and return its stderr lines."""
    assert result.exit_code == 2, result.output
    assert not provider.calls
    assert not result.project.report.exists()
    return result.stderr.splitlines()


def assert_diagnostics(lines, expected):
    """Assert that, for each entry of `expected`, one of `lines` starts with its location and contains its fragments."""
    for location, *fragments in expected:
        assert any(
            line.startswith(f"{location}: ") and all(fragment in line for fragment in fragments) for line in lines
        ), (
            location,
            lines,
        )


@pytest.mark.parametrize("entry_point", ["command", "pytest"])
def test_all_errors_are_reported_together_with_file_line_and_hint(project, provider, entry_point):
    project.write("evals/rows.csv", "id,question\na,One\nb,Two,extra\na,Three\n")
    project.write("lanes/live.yaml", "min_scored: 90\nmax_cost: 1\n")
    project.write(
        "evals/suite.yaml",
        """
        candidates:
          - id: unpriced
            model: openai/new-model-x
          - id: typo
            model: openai/gpt-4o-mini
            sytem: Be brief.
          - id: typo
            model: opnai/gpt-4o-mini
        scenarios:
          - id: sums
            dataset: rows.csv
            promt: x
            prompt: "{{ question }}"
            expect:
              - number: "{{ answer }}"
              - contans: x
          - id: sums
            prompt: Hello.
          - id: nested
            prompt: Hello {{ city }}.
            options:
              expect: [{contains: "72"}]
        """,
    )
    flags = {"lane": "live", "max-cost": "nan", "candidate": "unpriced,nobody", "case": "sums,nested,zebra"}
    if entry_point == "command":
        prefix, result = "--", project.run(*(f"--{name}={value}" for name, value in flags.items()))
    else:
        prefix, result = (
            "--eval-",
            project.run_pytest("evals", *(f"--eval-{name}={value}" for name, value in flags.items())),
        )
    expected = [
        (f"{prefix}max-cost", "finite"),
        (f"{prefix}candidate", "unknown candidate 'nobody'", "unpriced, typo"),
        (f"{prefix}case", "zebra"),
        ("lanes/live.yaml:1", "less than or equal to 1"),
        ("lanes/live.yaml:2", "Did you mean 'max_cost_usd'"),
        ("evals/suite.yaml:3", "no price is known", "price: {input"),
        ("evals/suite.yaml:6", "unknown key 'sytem'", "Did you mean 'system'"),
        ("evals/suite.yaml:7", "duplicate id 'typo'", "suite.yaml:4"),
        ("evals/suite.yaml:8", "unknown provider", "Did you mean 'openai'"),
        ("evals/suite.yaml:12", "unknown key 'promt'"),
        ("evals/suite.yaml:15", "rows.csv has no column 'answer'"),
        ("evals/suite.yaml:16", "unknown check 'contans'", "Did you mean 'contains'"),
        ("evals/suite.yaml:17", "duplicate id 'sums'"),
        ("evals/suite.yaml:17", "no checks"),
        ("evals/suite.yaml:19", "no checks"),
        ("evals/suite.yaml:20", "'city'", "no dataset"),
        ("evals/suite.yaml:21", "unknown key 'options'"),
        ("evals/rows.csv:3", "3 cells", "header has 2"),
        ("evals/rows.csv:4", "duplicate id 'a'", "line 2"),
    ]
    lines = assert_rejected(result, provider)
    assert_diagnostics(lines, expected)
    assert f"{len(expected)} problems; nothing ran and nothing was spent." in lines


ALIAS_BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{chr(98 + n)}: &{chr(98 + n)} [{', '.join([f'*{chr(97 + n)}'] * 10)}]\n" for n in range(9)
)
INVALID_SUITES = {
    "repeated": ("scenarios: []\nscenarios: []\n", 2, "already on line 1"),
    "unclosed": ('scenarios:\n  - id: "a\n    prompt: b\n', 2, "not valid YAML"),
    "unquoted": ("scenarios:\n  - id: a\n    prompt: {{ question }}\n", 3, "Quote text that starts with '{{'"),
    "tabs": ("scenarios:\n\t- id: a\n", 2, "indent with spaces"),
    "tagged": ("scenarios: !!python/object/apply:os.getcwd []\n", 1, "YAML tags are not supported"),
    "two": ("scenarios: []\n---\nscenarios: []\n", 3, "second YAML document"),
    "deep": ("a: " + "[" * 150, 1, "levels deep"),
    "bomb": (ALIAS_BOMB, 6, "aliases expand"),
    "stray": ("- just a list\n", 1, "not a suite"),
    "empty": ("", 1, "not a suite"),
    "latin": (b"scenarios:\n  - caf\xe9\n", 2, "UTF-8"),
}
INVALID_DATASETS = {
    "empty-cell.csv": ("q,a\nOne,1\nTwo,\n", 3, "tests nothing"),
    "no-prompt.csv": ("q,a\n,1\n", 2, "prompt is empty"),
    "open-quote.csv": ('q,a\n"One,1\nTwo,2\n', 2, "quote"),
    "header-only.csv": ("q,a\n", 1, "no rows"),
    "twice.csv": ("q,a,a\n1,2,3\n", 1, "same name"),
    "cases.csv": ("Q,q ,A, A\n1,2,3,4\n", 1, "same name"),
    "uneven.jsonl": ('{"q": "One", "a": 1}\n\n{"q": "Two"}\n', 3, "has no 'a'"),
    "null.jsonl": ('{"q": "One", "a": null}\n', 1, "is empty"),
    "broken.jsonl": ('{"q": "One", "a": 1}\n{"q": \n', 2, "not valid JSON"),
    "half.jsonl": ('{"q": "\\ud83d", "a": 1}\n', 1, "surrogate"),
    "deep.jsonl": ('{"q": ' + "[" * 100_000 + "\n", 1, "levels deep"),
    "long.jsonl.gz": (gzip.compress(b"x" * 2**25), 1, "exceeds the limit"),
    "uneven.json": ('[\n {"q": "}{", "a": 1},\n {"q": "Two"}\n]', 3, "has no 'a'"),
    "two-lists.json": ('{"train": [{"q": 1}], "test": [{"q": 2}]}', 1, "2 lists"),
}
INVALID_CHECKS = [
    ({"contains": ""}, "tests nothing"),
    ({"not_contains": []}, "is empty"),
    ({"regex": "(unclosed"}, "not a valid regular expression"),
    ({"number": "1,5"}, "comma"),
    ({"number": "many"}, "not a number"),
    ({"json_schema": {"type": "objct"}}, "schema is not valid"),
    ({"json_schema": {"type": "object", "requierd": ["a"]}}, "Did you mean 'required'"),
    ({"json_schema": {"title": "anything"}}, "tests nothing"),
    ({"tool_not_called": "refnud"}, "Did you mean 'refund'"),
    ({"tool_called": {"name": "refund", "wiht": {}}}, "Did you mean 'with'"),
    ({"python": "absent.py:grade"}, "cannot be used"),
    ({"max_seconds": "5s"}, "must be a number"),
    ({"contains": "{{ ''.__class__ }}"}, "SecurityError"),
    ({"contains": "{{ 'x' * 10**12 }}"}, "more than 16 MiB"),
    ({"contains": "{{ unclosed"}, "not valid Jinja"),
    ("contains ok", "not one check"),
]


def test_every_invalid_file_under_evals_is_reported(project, provider):
    project.write_suite()
    for name, (content, _, _) in INVALID_SUITES.items():
        project.write(f"evals/deeper/{name}.yaml", content)
    expected = [(f"evals/deeper/{name}.yaml:{line}", message) for name, (_, line, message) in INVALID_SUITES.items()]
    assert_diagnostics(assert_rejected(project.run_live(), provider), expected)


def test_invalid_row_is_reported_before_any_provider_call(project, provider):
    for name, (content, _, _) in INVALID_DATASETS.items():
        project.write(f"evals/{name}", content)
    scenario = {"prompt": "{{ q }}", "expect": [{"contains": "{{ a }}"}]}
    project.write_suite(*({"id": name, "dataset": name, **scenario} for name in INVALID_DATASETS))
    expected = [(f"evals/{name}:{line}", message) for name, (_, line, message) in INVALID_DATASETS.items()]
    assert_diagnostics(assert_rejected(project.run_live(), provider), expected)


def test_invalid_or_vacuous_check_is_rejected(project, provider):
    project.write_suite({"tools": [{"name": "refund"}], "expect": [check for check, _ in INVALID_CHECKS]})
    lines = sorted(assert_rejected(project.run_live(), provider)[:-1], key=lambda line: int(line.split(":")[1]))
    assert [message for line, (_, message) in zip(lines, INVALID_CHECKS, strict=True) if message not in line] == [], (
        lines
    )


def test_empty_cap_or_min_pass_rate_is_rejected(project, provider):
    project.write_suite()
    project.write("lanes/live.yaml", "max_cost_usd:\nmin_pass_rate:\n")
    assert_diagnostics(
        assert_rejected(project.run_live(), provider), [(f"lanes/live.yaml:{line}", "is empty") for line in (1, 2)]
    )


@pytest.mark.parametrize("cap", ["0", "-1", "nan", "inf", "$5"])
def test_cap_must_be_positive_and_finite(project, provider, cap):
    project.write_suite()
    project.write("lanes/live.yaml", f"max_cost_usd: {cap}\n")
    lines = assert_rejected(project.run_live(f"--max-cost={cap}", env={"EVALLANES_MAX_COST_USD": cap}), provider)
    assert_diagnostics(lines, [("--max-cost",), ("EVALLANES_MAX_COST_USD",), ("lanes/live.yaml:1",)])


@pytest.mark.parametrize(
    "arguments", [["--limit", "0"], ["--candidate", ""], ["--lane", "lve"], ["absent.yaml"], ["--no-such-option"]]
)
def test_usage_error_runs_no_trials(project, provider, arguments):
    project.write_suite()
    assert_rejected(project.run_live(*arguments), provider)


def test_empty_directory_reports_hint_to_add_suite(project, provider):
    assert_diagnostics(assert_rejected(project.run(), provider), [("evals", "Add a suite")])


def test_key_and_check_of_another_tool_are_mapped_to_their_equivalents(project, provider):
    project.write_suite({"assert": [], "expect": [{"llm-rubric": "Is polite."}]})
    output = "\n".join(assert_rejected(project.run(), provider))
    assert "unknown key 'assert'. Did you mean 'expect'?" in output
    assert "unknown check 'llm-rubric'. Did you mean 'judge'?" in output


def test_api_key_in_suite_is_rejected_without_being_printed(project, provider):
    key = "sk-" + "madeup" * 6
    project.write_suite(candidates=[{"api_key_env": key, "headers": {"Authorization": f"Bearer {key}"}}])
    result = project.run_live()
    assert len(assert_rejected(result, provider)) == 3
    assert "madeup" not in result.output
