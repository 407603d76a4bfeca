"""The scenario keys `input`, `messages` and `attachments`, and system prompts that read the row."""

import base64
import json

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4\n1 0 obj<</Type/Pages/Count 1>>endobj\n2 0 obj<</Type/Page>>endobj\n%%EOF\n"
ECHO_AGENT = """
    from pathlib import Path

    def run(input, context):
        files = [Path(path).read_text() for path in context.attachments]
        return {"input": input, "files": files, "messages": context.messages, "row": context.row}
"""


def test_python_agent_receives_typed_input_messages_and_attachments(project):
    project.write("agent.py", ECHO_AGENT)
    project.write("evals/note.txt", "total: 17")
    project.write("evals/rows.jsonl", '{"count": 3, "code": "007", "file": "note.txt"}')
    project.write("evals/chats.csv", 'chat\n"[{""role"": ""user"", ""content"": ""Hi""}]"\n')
    project.write(
        "evals/suite.yaml",
        """
        candidates: [{id: echo, agent: python, function: "agent.py:run"}]
        scenarios:
          - id: input
            dataset: rows.jsonl
            input: {count: "{{ count }}", code: "{{ code }}", urgent: true, ratio: 1.50, label: "2", none: null}
            attachments: "{{ file }}"
            expect:
              - json: {input: {count: 3, code: "007", urgent: true, ratio: 1.5, label: "2", none: null}}
              - json: {files: ["total: 17"], row.count: 3}
          - id: history
            messages: [{role: user, content: a}, {role: assistant, content: b}, {role: user, content: c}]
            expect:
              - json: {input.1.content: b, messages.2.content: c}
              - expression: messages | length == 4 and messages[1].content == 'b'
          - {id: cell, dataset: chats.csv, messages: "{{ chat }}", expect: [json: {input.0.role: user}]}
          - {id: falsy, input: 0, expect: [json: {input: 0}]}
        """,
    )
    assert project.run().outcomes == ["pass"] * 4
    assert "[attachment note.txt]" in project.run_cli("show", "--case=input").output
    assert project.run_cli("regrade").outcomes == ["pass"] * 4
    project.write("evals/note.txt", "total: 18")
    assert project.run_cli("regrade").causes.count("not_regradable") == 1


def test_chat_agent_sends_attachments_in_each_wire_format(project, provider):
    project.write("evals/photo.PNG", PNG)
    project.write("evals/invoice.pdf", PDF)
    project.write("evals/note.md", "Paid.")
    candidates = [
        {"id": "chat", "api": "chat"},
        {"id": "responses", "api": "responses"},
        {"id": "anthropic", "model": "anthropic/claude-test"},
    ]
    project.write_suite({"attachments": ["photo.PNG", "invoice.pdf", "note.md"]}, candidates=candidates)
    assert project.run("--record").outcomes == ["pass"] * 3
    parts_by_route = {call.path.rpartition("/")[2]: call.history[-1]["content"] for call in provider.calls}
    assert {route: [part["type"] for part in parts] for route, parts in parts_by_route.items()} == {
        "completions": ["image_url", "file", "text", "text"],
        "responses": ["input_image", "input_file", "input_text", "input_text"],
        "messages": ["image", "document", "text", "text"],
    }
    for image, document, note, prompt in parts_by_route.values():
        assert base64.b64encode(PNG).decode() in json.dumps(image)
        assert base64.b64encode(PDF).decode() in json.dumps(document)
        assert (note["text"], prompt["text"]) == ("[attachment note.md]\nPaid.", "Hello.")
    assert project.run().outcomes == ["pass"] * 3
    project.write("evals/invoice.pdf", PDF + b"\n")
    assert [trial["stale"]["part"] for trial in project.run().trials] == ["attachments"] * 3


def test_invalid_inputs_are_reported_with_their_lines(project, provider):
    project.write(".env", "SECRET=1")
    project.write("../outside.txt", "text")
    project.write("evals/a.bin", b"\xff\xfe\x00")
    project.write("evals/b/a.bin", "text")
    keys_by_error = {
        "both 'prompt' and 'input' are set": "prompt: a, input: b",
        "both 'input' and 'messages' are set": "input: a, messages: [{role: user, content: b}]",
        "'input' is empty": "input: null",
        "'messages' is not a list of messages": "messages: Hello",
        "'attachments' names a file that does not exist": "prompt: a, attachments: none.pdf",
        "'attachments' names a hidden file": "prompt: a, attachments: ../.env",
        "one outside the project": "prompt: a, attachments: ../../outside.txt",
        "two attachments have the same file name": "prompt: a, attachments: [a.bin, b/a.bin]",
    }

    def run_suite(key_lists):
        lines = [f"- {{id: s{index}, {keys}, expect: [contains: ok]}}" for index, keys in enumerate(key_lists)]
        header = "candidates: [{id: m, model: openai/gpt-test, price: {input: 1, output: 1}}]\nscenarios:\n"
        project.write("evals/suite.yaml", header + "\n".join(lines))
        result = project.run_live()
        assert (result.exit_code, provider.calls) == (2, []), result.output
        return result.output.splitlines()

    lines = run_suite(keys_by_error.values())
    for number, error in enumerate(keys_by_error, 3):
        assert any(f"suite.yaml:{number}" in line and error in line for line in lines), (error, lines)
    assert any("suite.yaml:3" in line and "UTF-8 text" in line for line in run_suite(["prompt: a, attachments: a.bin"]))


def test_system_prompt_is_template_only_if_it_reads_row(project, provider):
    literal = 'Reply like {{"n": 1}} or {{ placeholder }}.\n{% not jinja'
    systems = ["Case {{ n }}.", "{% if row.tone is defined %}Be kind.{% endif %}Case {{ row.n }}!", literal]
    candidates = [{"id": f"c{index}", "system": system} for index, system in enumerate(systems)]
    dataset = project.write_dataset(2)
    project.write_suite(dataset, candidates=candidates)
    assert project.run_live().outcomes == ["pass"] * 6
    sent = {call.history[0]["content"] for call in provider.calls}
    assert sent == {"Case 1.", "Case 2.", "Case 1!", "Case 2!", literal}

    project.write_suite(dataset, {"id": "no-rows"}, candidates=[candidates[0], {"system": "{{ n }} {{ other }}"}])
    result = project.run_live()
    assert (result.exit_code, len(provider.calls)) == (2, 6)
    assert "the template reads a value that is missing" in result.output
    project.write_suite(dataset, {"id": "no-rows"}, candidates=candidates[:1])
    assert "the system prompt reads a column that is missing" in project.run_live().output
