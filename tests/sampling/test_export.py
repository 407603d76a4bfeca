import json
import random

import yaml
from support.logs import make_log_record, to_jsonl

from evallanes.common.errors import SourceLocation
from evallanes.config.project import Project
from evallanes.parsing.templates import Template
from evallanes.parsing.yaml_loader import Node
from evallanes.parsing.yaml_writer import dump_yaml, escape_template

PROMPTS = [
    "CANARY {{ 7 * 7 }} {% if x %} {# y #}",
    '{% endraw %}\r\n{{ "quoted" }} \\n \U0001f600',
    "true",
    "007",
    "nul\0 escape\x1b[0m next\x85line\u2028end",
    "  indented\n# not a comment\n- item: value\n\n",
    '[{"role": 1}]',
    "long " * 40_000,
]
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"order": "{{ id }}"}'}}
HISTORY = [
    {"role": "user", "content": "Find my order."},
    {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Shipped."},
    {"role": "user", "content": "When?"},
]


def test_exported_suite_passes_check_and_sends_the_logged_text(project, provider):
    key = "sk-proj-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 2
    turn = [{"role": "assistant", "tool_calls": [TOOL_CALL]}, {"role": "tool", "tool_call_id": "c1", "content": "x"}]
    prompts = [
        *PROMPTS,
        PROMPTS[0],
        f"My key is {key}.",
        [{"role": "system", "content": "Old."}, *HISTORY, *turn],
        None,
    ]
    records = [make_log_record(reply="sorry", prompt=prompt, gold="ok") for prompt in prompts]
    project.write("log.jsonl", to_jsonl([*records, make_log_record(reply="ok", prompt="Passing.", gold="ok")]))
    project.write("evals/graders.py", "def is_short(answer):\n    return len(answer) < 9\n")
    project.write(
        "evals/criteria.yaml",
        """
        criteria: [reply_present, length: 2, {id: no-apology, not_contains: '(sorry|{{)'}]
        expect:
          - python: graders.py:is_short
          - {equals: "{{ gold }}", metric: exact}
          - edit_distance: {text: ok, at_most: 1}
        """,
    )
    project.write_suite({"script": [{"say": "ok"}]})
    suite_name = "evals/production/failures.yaml"
    result = project.run_cli("sample", "log.jsonl", "--export", suite_name, env={"CI": "1"})
    text = (project.root / suite_name).read_text()
    assert result.exit_code == 1, result.output
    assert "Exported 10 scenarios" in result.stdout and "user text" in result.stdout
    assert "1 failing interaction, because the log has no user message" in result.stdout
    assert "user text" in text.splitlines()[0] and key not in text and "CANARY" not in result.output
    scenarios = yaml.safe_load(text)["scenarios"]
    assert len({scenario["id"] for scenario in scenarios}) == 10 and scenarios[0]["id"] == "no-apology-log-11"

    repeated = project.run_cli("sample", "log.jsonl", "--export", suite_name)
    assert (repeated.exit_code, (project.root / suite_name).read_text()) == (2, text)
    checked = project.run_cli("check")
    assert checked.exit_code == 0, checked.output
    provider.reply = "ok"
    run = project.run_live("--tag", "production")
    assert run.exit_code == 0, run.output
    expected = [[{"role": "user", "content": prompt}] for prompt in (*PROMPTS, "My key is [key].")] + [HISTORY]
    sent = [call.body["messages"] for call in provider.calls]
    assert sorted(json.dumps(item, sort_keys=True) for item in sent) == sorted(
        json.dumps(item, sort_keys=True) for item in expected
    )


def test_export_writes_nothing_without_failures_or_into_the_state_directory(project):
    project.write("log.jsonl", to_jsonl([make_log_record()]))
    passed = project.run_cli("sample", "log.jsonl", "--export", "out.yaml", "--json")
    assert (json.loads(passed.stdout)["verdict"], "was not written" in passed.stderr) == ("pass", True)
    rejected = project.run_cli("sample", "log.jsonl", "--export", ".evallanes/report/out.yaml")
    assert (rejected.exit_code, list(project.root.rglob("out.yaml"))) == (2, [])


def test_any_text_survives_yaml_and_template_rendering(project):
    fragments = [
        *"{}%#-\"'\\\r\n\t :\0\x7f\x85\xa0\ufeff\u2028é1",
        "{{",
        "{%",
        "endraw",
        "null",
        "\\ud83d\\ude00",
        " #1",
    ]
    generator = random.Random(1)
    texts = ["".join(generator.choices(fragments, k=generator.randint(1, 8))) for _ in range(1000)]
    texts += ["{{" * 11_000, "a\nb\n\n", "True"]
    path = project.write("texts.yaml", dump_yaml({"texts": list(map(escape_template, texts))}).encode())
    sources = Project.discover_from(project.root).load_document(path).value["texts"]
    assert [Template(Node(source, SourceLocation("test"))).render({}) for source in sources] == texts
