"""When CI is set, input errors quote nothing that could be a prompt, a dataset cell or an API key."""

import json

from privacy.canaries import KEYS, find_keys, find_private_text
from support.batch import run_batch
from support.judging import JUDGE

CI = {"CI": "true"}
KEY = KEYS["OPENAI_API_KEY"]
MALFORMED_PROMPTS = [
    *("Hello, canaryprompt", "Hello, canaryPrompt goes on", "Dear canaryPrompt: hello", "Hello, canaryPrompt: you"),
    *(
        "*canaryPrompt",
        "&canaryPrompt *a",
        "!canaryPrompt hello",
        "!canaryPrompt!x y",
        "@canaryPrompt",
        "%canaryPrompt",
    ),
    *('"canaryPrompt', '"\\canaryPrompt"', "[canaryPrompt]", "{canaryPrompt}", "{{ canaryPrompt }}", "|canaryPrompt"),
    *(
        "'{% canaryPrompt %}'",
        "'{{ 1 | canaryPrompt }}'",
        "'{{ \"canaryPrompt\" + 1 }}'",
        "'{{ [1][\"canaryPrompt\"] }}'",
    ),
    "Hello, canaryPrompt now, canaryPrompt now",
]
INVALID_SCENARIOS = [
    *({"expect": [{name: "(canaryExpected"}]} for name in ("regex", "number", "max_seconds", "json_schema")),
    {"expect": ["canaryExpected"]},
    {"expect": "canaryExpected"},
    {"expect": [{"regex": "(?P=canaryExpected)"}]},
    {"expect": [{"json_schema": {"type": "canaryExpected"}}]},
    {"expect": [{"json_schema": {"pattern": "(canaryExpected"}}]},
    {"expect": [{"judge": {"rubric": ["canaryRubric"]}}]},
    {"expect": [{"python": "raises.py:grade"}]},
    {"script": ["canaryAnswer"]},
    {"script": [{"say": {"canaryAnswer": 1}}]},
    {"script": [{"call": {"look": "canaryArgument"}}]},
    {"prompt": None, "steps": ["canaryPrompt", "canaryPrompt goes on", {"say": ["canaryPrompt"]}]},
    {"tools": [{"name": "look", "parameters": {"q": "canaryTool"}, "sequence": "canaryResult"}]},
    {"files": {"notes.txt": ["canaryPrompt"]}},
    {"dataset": "words.csv", "expect": [{"number": "{{ q }}"}, {"regex": "({{ q }}"}, {"contains": "{{ row[q] }}"}]},
    {"dataset": "words.csv", "expect": [{"tool_called": "{{ q }}"}, {"tool_not_called": "{{ q }}"}]},
    {"dataset": "words.csv", "files": {"../{{ q }}": "x"}, "script": [{"call": "{{ q }}"}]},
]
INVALID_CANDIDATES = [
    {"system": ["canarySystem"]},
    {"system_file": "You are canarySystem.\nBe brief."},
    {"params": "canaryParam"},
    {"api_key_env": KEY},
    {"api_key": KEY},
    {"headers": {"Authorization": f"Bearer {KEY}"}},
    {"headers": [f"Authorization: Bearer {KEY}"]},
    {"base_url": f"http://me:{KEYS['ANTHROPIC_API_KEY']}@127.0.0.1:1"},
    {"base_url": KEY},
    {"agent": "python", "function": "raises:run", "env": [f"TOKEN={KEY}"]},
    {"agent": "http", "url": f"127.0.0.1:1/?key={KEY}", "model": None, "price": None},
]
INVALID_TABLES = {
    "headless.csv": "canaryCell,canaryExpected\nOne,1\n",
    "twice.csv": "canaryCell,canaryCell\nOne,1\n",
    "wide.csv": "q\ncanaryCell,canaryCell\nb\n",
    "quote.csv": 'q,a\n"canaryCell"canaryCell,"canaryCell\n',
    "latin.csv": b"q\ncanaryCell \xe9\x81\n",
    "broken.jsonl": '{"q": canaryCell}\n"canaryCell"\n{"q": "a", "canaryCell": 1, "canaryCell": 2}\n',
    "keyed.json": '{"canaryCell": ["a"], "canaryCell too": ["b"]}',
    "words.yaml": "- canaryCell\n- q: canaryCell: canaryCell\n",
    "keyed.yaml": "canaryCell: a\ncanaryCell: b\n",
    "false.xlsx": "canaryCell",
    "false.csv.gz": "canaryCell",
}


def get_input_error_output(result):
    assert result.exit_code == 2, result.output
    return result.output


def test_invalid_suite_or_dataset_is_not_quoted(project):
    project.env |= KEYS
    project.write("evals/raises.py", "import os\nraise ValueError('canary' + 'Raised', os.environ['OPENAI_API_KEY'])\n")
    project.write("evals/words.csv", "q\ncanaryCell\n")
    for index, text in enumerate(MALFORMED_PROMPTS):
        suite_header = "candidates: [{id: a, model: openai/x}]\nscenarios:\n"
        project.write(f"evals/flow{index}.yaml", f"{suite_header}- {{id: a, expect: [contains: a], prompt: {text}}}\n")
        project.write(f"evals/block{index}.yaml", f"{suite_header}- id: a\n  expect: [contains: a]\n  prompt: {text}\n")
    for name, content in INVALID_TABLES.items():
        project.write(f"evals/{name}", content)
    dataset_scenarios = [{"dataset": name, "prompt": "{{ q }}"} for name in INVALID_TABLES]
    project.write_suite(
        *({"id": index, **overrides} for index, overrides in enumerate(INVALID_SCENARIOS + dataset_scenarios)),
        candidates=[{"id": index, **overrides} for index, overrides in enumerate(INVALID_CANDIDATES)],
        judge=JUDGE,
    )
    check_result = project.run_cli("check", "--json", env=CI)
    problems = json.loads(check_result.stdout)["problems"]
    assert {f"evals/{name}" for name in INVALID_TABLES if name != "headless.csv"} <= {
        problem["file"] for problem in problems
    }
    assert [problem for problem in problems if find_private_text(json.dumps(problem))] == []
    assert (
        find_private_text(
            get_input_error_output(project.run_pytest("evals/suite.yaml", "--eval-lane=live", "-l", env=CI))
        )
        == []
    )
    local_output = get_input_error_output(project.run_live("evals/suite.yaml"))
    assert "canaryRaised" in local_output and find_keys(local_output) == []


def test_invalid_log_label_result_or_manifest_is_not_quoted(project):
    for name, content in INVALID_TABLES.items():
        project.write(name, content)
    invalid_fields = ("timestamp", "latency_ms", "cost_usd", "usage", "prompt_tokens", "messages", "resourceSpans")
    for name in invalid_fields:
        project.write(f"{name}.jsonl", json.dumps({"model": "m", "reply": "canaryLogged", name: "canaryLogged"}) + "\n")
    project.write("labels.csv", "answer,label\ncanaryAnswer,canaryCell\n")
    project.write("results.json", json.dumps({"format": 1, "run": "canaryPrompt", "trials": [{"canaryPrompt": 1}]}))
    project.write("criteria.yaml", {"criteria": ["canaryRubric is kind", {"judge": ["canaryRubric"]}, {"length": KEY}]})
    commands = [
        *(("sample", name) for name in (*INVALID_TABLES, *(f"{name}.jsonl" for name in invalid_fields))),
        ("sample", "labels.csv", "--criteria", "criteria.yaml"),
        ("judge", "agree", "labels.csv", "--model=openai/gpt-5-mini", "--rubric", "{% canaryRubric %}"),
        ("merge", "results.json", "broken.jsonl"),
        ("trace", "words.yaml"),
    ]
    command_results = run_batch(project, *commands, env=CI)
    assert [output for exit_code, output in command_results if not exit_code or find_private_text(output)] == []
