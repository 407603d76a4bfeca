"""`evallanes import promptfoo`: its files, its report and its exit codes. test_differential.py compares behavior."""

import json

import pytest
import yaml
from support.node import add_node
from support.provider import MockReply, RawResponse

CONFIG = "promptfooconfig.yaml"
TEST = {"vars": {"question": "Why?"}, "assert": [{"type": "contains", "value": "ok"}]}


def import_config(project, *arguments, name=CONFIG, **keys):
    project.write(name, {"prompts": ["{{question}}"], "providers": ["openai:gpt-4.1-mini"], "tests": [TEST]} | keys)
    return project.run_cli("import", "promptfoo", name, *arguments)


def load_suite(project, name="promptfoo"):
    return yaml.safe_load((project.root / "evals" / name / "suite.yaml").read_text())


def test_files_stay_in_use_and_shared_parts_become_defaults(project, provider):
    project.write("ask.txt", "Answer {{ question }} from {{ document }}\n")
    project.write("document.md", "First version.\n")
    project.write("questions.csv", "question,document\nWho?,a\nWhen?,b\n")
    project.write("more.yaml", [{"description": "From a file", "vars": {"question": "How?", "document": "c"}}])
    inline_test = {"vars": {"question": "Why?", "document": "file://document.md"}, "metadata": {"category": "billing"}}
    imported = import_config(
        project,
        prompts=["file://ask.txt"],
        defaultTest={"assert": [{"type": "regex", "value": "ok"}]},
        tests=[inline_test, "file://questions.csv", "file://more.yaml"],
    )
    assert (imported.exit_code, provider.calls) == (0, []), imported.output
    suite = load_suite(project)
    assert (suite["include"], len(suite["defaults"]["expect"])) == (["more.yaml"], 1)
    assert suite["scenarios"][1] == {"id": "questions", "dataset": "../../questions.csv"}

    project.write("ask.txt", "Explain {{ question }} from {{ document }}\n")
    project.write("document.md", "Second version.\n")
    provider.reply = MockReply("ok")
    result = project.run_live("--repeats", 1)
    assert result.outcomes == ["pass"] * 4
    assert [trial["scenario"] for trial in result.trials if trial.get("tags") == ["billing"]] == ["test-1"]
    assert sorted(call.prompt for call in provider.calls) == [
        "Explain How? from c",
        "Explain When? from b",
        "Explain Who? from a",
        "Explain Why? from Second version.",
    ]


def test_partial_import_lists_each_omission_and_skips_its_scenario(project, provider):
    project.write("generate.py", "open('executed', 'w')\n")
    project.write(
        CONFIG,
        """
        prompts: ['{{question}}']
        providers:
          - openai:gpt-4.1-mini
          - websocket
        tests:
          - {vars: {question: Why?}, assert: [{type: contains, value: ok}]}
          - {vars: {question: How?}, assert: [{type: select-best, value: shortest}]}
          - {vars: {question: 'file://generate.py'}}
          - file://generate.py:create_tests
          - file://missing.yaml
        extensions: ['file://generate.py:hook']
        """,
    )
    imported = project.run_cli("import", "promptfoo")
    omissions = imported.stdout.partition("Not imported:\n")[2].partition("\n\n")[0].splitlines()
    assert (imported.exit_code, [int(line.split(":")[1]) for line in omissions]) == (1, [4, 7, 8, 9, 10, 11])
    assert not (project.root / "executed").exists()
    provider.reply = MockReply("ok")
    assert project.run_live("--repeats", 1).outcomes == ["pass", "skip", "skip", "skip", "skip"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("promptfooconfig.js", "module.exports = {};", "promptfooconfig.js: this is not a YAML or JSON config"),
        (CONFIG, "providers: [echo\n", f"{CONFIG}:1: not valid YAML"),
        (CONFIG, "prompts: [a]\n", f"{CONFIG}:1: this file has no 'providers'"),
        (CONFIG, "providers: [echo]\ntests:\n  - $ref: '#/tests'\n", "'$ref' is circular"),
        (CONFIG, "providers: [echo]\ntests: [7]\n", f"{CONFIG}:2: this is not a test"),
    ],
)
def test_invalid_config_writes_nothing(project, name, content, expected):
    project.write(name, content)
    result = project.run_cli("import", "promptfoo", name)
    assert (result.exit_code, expected in result.stderr) == (2, True), result.output
    assert [path.name for path in project.root.iterdir()] == [name]


def test_report_names_script_graders_multiline_paths_and_empty_files(project):
    project.write("empty.yaml", "[]\n")
    graded = {"type": "llm-rubric", "value": "Polite.", "provider": "file://judge.js"}
    tests = [
        TEST | {"options": {"frequency_penalty": 0.5}},
        TEST | {"assert": [graded]},
        TEST | {"vars": {"question": "file://a.txt\nfile://b.txt"}},
        "file://empty.yaml",
    ]
    imported = import_config(project, tests=tests)
    assert imported.exit_code == 1
    for message in ("the grader is a script", "this one has several lines", "a file of tests is empty"):
        assert message in imported.stdout
    assert 0.5 in [candidate["params"].get("frequency_penalty") for candidate in load_suite(project)["candidates"]]


def test_second_import_overwrites_nothing(project):
    project.write("evals/promptfoo/suite.yaml", "scenarios: []\n")
    project.write("evals/candidates.yaml", {"candidates": [{"id": "gpt-4.1-mini", "model": "openai/gpt-4.1-mini"}]})
    assert import_config(project).exit_code == 2
    assert load_suite(project) == {"scenarios": []}
    assert import_config(project, "--name", "second").exit_code == 0
    assert load_suite(project, "second")["defaults"]["candidates"] == ["gpt-4.1-mini-2"]


def test_directory_with_promptfoo_scripts_is_not_used_for_the_suite(project):
    (project.root / "evals/promptfoo").mkdir(parents=True)
    (project.root / "evals/promptfoo/ask me.txt").write_bytes(b"Answer:\r\n{{ Question }}")
    providers = [{"id": "openai:gpt-4.1-mini", "delay": 5}]
    tests = [TEST | {"options": {"runSerially": True}}]
    result = import_config(project, prompts=["evals/promptfoo/ask me.txt"], providers=providers, tests=tests)
    assert load_suite(project, "promptfoo-imported")["defaults"]["prompt"].startswith("Answer:\n")
    assert [text for text in ("CRLF", "'delay'", "'runSerially'", "'Question'") if text not in result.stdout] == []


def test_computed_variable_in_an_assertion_template_is_reported(project):
    project.write("passage.py", "open('executed', 'w')\ndef get_var(name, prompt, variables): ...\n")
    test = {"vars": {"question": "file://passage.py"}, "assert": [{"type": "not-contains", "value": "{{question}}"}]}
    result = import_config(project, tests=[test])
    assert (result.exit_code, "reads a variable that a script" in result.stdout) == (1, True)
    assert not (project.root / "executed").exists()


def test_config_in_evals_is_suggested_and_then_ignored(project):
    project.write("evals/cases.yaml", [TEST])
    project.write(f"evals/{CONFIG}", {"prompts": ["{{question}}"], "providers": ["echo"], "tests": "file://cases.yaml"})
    for result in (
        project.run(),
        project.run_cli("check", f"evals/{CONFIG}"),
        project.run_pytest("--eval-lane", "deterministic", f"evals/{CONFIG}"),
    ):
        assert result.exit_code != 0
        assert f"evallanes import promptfoo evals/{CONFIG}" in result.output
    assert project.run_cli("import", "promptfoo", "evals").exit_code == 0
    assert [trial["suite"] for trial in project.run().trials] == ["promptfoo/suite"]


def test_project_with_only_a_config_gets_the_suggestion(project):
    project.write(CONFIG, {"providers": ["echo"]})
    assert f"evallanes import promptfoo {CONFIG}" in project.run().stderr


def test_many_tests_become_a_dataset_whose_text_stays_text(project, provider):
    tests = [
        {"vars": {"question": f"{{{{ absent }}}} {number}"}, "assert": [{"type": "contains", "value": f"{number}."}]}
        for number in range(250)
    ]
    assert import_config(project, tests=tests).exit_code == 0
    assert len(load_suite(project)["scenarios"]) == 1
    provider.reply = MockReply("1.")
    assert project.run_live("--repeats", 1, "--case", "tests/2,tests/3").outcomes == ["pass", "fail"]
    assert sorted(call.prompt for call in provider.calls) == ["{{ absent }} 1", "{{ absent }} 2"]


def test_filters_and_a_tests_own_provider_select_candidates(project):
    prompts = [{"raw": "A {{question}}", "label": "short"}, {"raw": "B {{question}}", "label": "long"}]
    providers = ["openai:gpt-4.1-mini", {"id": "ollama:chat:llama3", "label": "local", "prompts": ["short"]}]
    tests = [TEST | {"providers": ["local"]}, TEST | {"prompts": ["long"]}, TEST | {"provider": "groq:llama3"}]
    assert import_config(project, prompts=prompts, providers=providers, tests=tests).exit_code == 0
    assert [scenario["candidates"] for scenario in load_suite(project)["scenarios"]] == [
        ["local-short"],
        ["gpt-4.1-mini-long"],
        ["llama3-short", "llama3-long"],
    ]


def test_other_vendors_get_their_settings(project, provider):
    providers = [
        {"id": "azure:chat:gpt-4.1", "config": {"apiHost": provider.url}},
        {"id": "google:gemini-2.5-flash", "config": {"generationConfig": {"maxOutputTokens": 50}}},
        {"id": "ollama:chat:llama3.2:1b", "config": {"num_predict": 60}},
        {"id": "mistral:mistral-small-latest", "config": {"apiBaseUrl": f"{provider.url}/v1"}},
        {"id": "openrouter:vendor/unknown:free", "config": {"max_tokens": 70}},
        {"id": "bedrock:us.anthropic.claude-sonnet-4-6", "config": {"max_tokens": 80}},
    ]
    assert import_config(project, providers=providers).exit_code == 0
    provider.reply = MockReply("ok")
    names = ("AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "MISTRAL_API_KEY", "OPENROUTER_API_KEY")
    *candidates, bedrock = load_suite(project)["candidates"]
    assert bedrock["params"] == {"max_tokens": 80, "temperature": 0}
    selector = ",".join(candidate["id"] for candidate in candidates)
    result = project.run_live("--repeats", 1, "--candidate", selector, env=dict.fromkeys(names, "dummy"))
    assert result.outcomes == ["pass"] * 5
    assert sorted(call.body["max_tokens"] for call in provider.calls) == [50, 60, 70, 1024, 1024]


def test_http_adapter_renders_conditions_and_transforms_the_response(project, provider):
    add_node(project)
    config = {
        "url": f"{provider.url}/ask",
        "method": "POST",
        "headers": {"Content-Type": "application/json"},
        "auth": {"type": "bearer", "token": "{{env.SERVICE_TOKEN}}"},
        "body": '{"prompt": "{{ question }}"{% if image %}, "image": "{{ image }}"{% endif %}}',
        "transformResponse": "json.parts.join(' ')",
    }
    tests = [TEST | {"vars": {"question": 'Say "a".'}}, TEST | {"vars": {"question": "b", "image": "c"}}]
    assert import_config(project, providers=[{"id": "http", "config": config}], tests=tests).exit_code == 0
    provider.reply = RawResponse(200, json.dumps({"parts": ["all", "ok"]}))
    assert project.run_live("--repeats", 1, env={"SERVICE_TOKEN": "abc"}).outcomes == ["pass", "pass"]
    assert sorted((call.body for call in provider.calls), key=len) == [
        {"prompt": 'Say "a".'},
        {"prompt": "b", "image": "c"},
    ]
