"""A setting, an archive or an imported config that exceeds a count or a length is rejected before any spend."""

import json
import re

import msgspec
import pytest
from limits.fuzzing.files import build_journal, list_archive_lines, write_identity
from limits.resource_limited_cli import MEBIBYTE, run_and_get_error_lines, run_with_resource_limits
from support.age import RECIPIENTS

from evallanes.store.archive.format import ArchiveLine

USER = {"goal": "Get a refund.", "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}


def list_names(count):
    return [f"name{number}" for number in range(count)]


def test_setting_that_exceeds_limit_is_rejected(project, provider):
    project.write("evals/labels.csv", "label\n" + "\n".join(list_names(1001)))
    project.write("evals/checks.jsonl", json.dumps({"checks": [{"contains": name} for name in list_names(101)]}))
    project.write("evals/ids.csv", f"id\n{'x' * 201}\n")
    with project.write("evals/large.pdf", b"%PDF").open("ab") as file:
        file.truncate(2**31)
    scenarios = {
        "attachment-count": ({"attachments": list_names(101)}, "100 files"),
        "attachment-size": ({"attachments": ["large.pdf"]}, "100 MiB"),
        "rubric": ({"expect": [{"judge": "x" * 100_001}]}, "100,000 characters"),
        "expression": ({"expect": [{"expression": "1" + " + 1" * 2500}]}, "10,000 characters"),
        "metric": ({"expect": [{"contains": "ok", "metric": "x" * 101}]}, "100 letters"),
        "label": ({"expect": [{"classification": "x" * 201}]}, "200 characters"),
        "labels": ({"dataset": "labels.csv", "expect": [{"classification": "{{ label }}"}]}, "1,000 labels"),
        "row-checks": ({"dataset": "checks.jsonl", "expect": ["{{ checks }}"]}, "100 checks"),
        "row-id": ({"dataset": "ids.csv"}, "200"),
        "tags": ({"tags": list_names(101)}, "100 tags"),
        "tag": ({"tags": ["x" * 65]}, "64 letters"),
        "reason": ({"skip": "x" * 501}, "500 characters"),
        "repeats": ({"repeats": 10_001}, "10,?000"),
        "steps": ({"prompt": None, "steps": [{"user": "Hello."}] * 201}, "200"),
        "turns": ({"user": USER | {"max_turns": 101}}, "100"),
        "goal": ({"user": USER | {"goal": "x" * 100_001}}, "100,000 characters"),
    }
    agent = {"agent": "command", "command": "true", "sandbox": "none"}
    candidates = {
        "hosts": (agent | {"allow_hosts": [f"{name}.invalid" for name in list_names(1001)]}, "1,?000"),
        "patterns": ({"recording": {"ignore": list_names(101)}}, "100"),
        "pattern": ({"recording": {"redact": ["x" * 1001]}}, "1,?000"),
        "expansion": (
            {"system": {name: name for name in list_names(40)}, "model": [f"openai/{name}" for name in list_names(40)]},
            "1,000",
        ),
    }
    for name, (settings, _) in scenarios.items():
        project.write_suite(settings, name=name)
    for name, (settings, _) in candidates.items():
        project.write_suite(candidates=[settings], name=name)
    errors = "\n".join(run_and_get_error_lines(project, provider, "run", "--lane", "live"))
    files = {"row-checks": "checks.jsonl", "row-id": "ids.csv"}
    assert [
        name
        for name, (_, pattern) in (scenarios | candidates).items()
        if not re.search(rf"^evals/({name}\.yaml|{files.get(name)}|{name}\.csv):\d+:.*{pattern}", errors, re.MULTILINE)
    ] == [], errors


@pytest.mark.slow
def test_archive_that_exceeds_limit_is_rejected(project):
    recipient = write_identity(project.root / "key.txt")
    large_line = ArchiveLine(transcript=msgspec.Raw(b'"%s"' % (b"x" * 2 * MEBIBYTE)))
    project.write("archives/small.age", build_journal([*list_archive_lines(), large_line], recipient))
    with project.write("archives/large.age", b"age-encryption.org/v1\n").open("ab") as file:
        file.truncate(5000 * MEBIBYTE)
    for name, limit in (("small", 1), ("large", 4096)):
        lowered_limits = [("store.archive.reader", "MAX_ARCHIVE_BYTES", MEBIBYTE)] if limit == 1 else []
        arguments = "show", "--archive", f"archives/{name}.age", "--identity", "key.txt"
        result = run_with_resource_limits(project, *arguments, lowered_limits=lowered_limits)
        assert result.exit_code == 2 and f"exceeds the limit of {limit:,} MiB" in result.stderr, result.output


@pytest.mark.slow
def test_too_many_recipients_are_rejected(project, provider):
    project.write_suite()
    project.env[RECIPIENTS] = "\n".join(str(write_identity(project.root / "key.txt")) for _ in range(101))
    result = run_with_resource_limits(project, "run", "--lane", "live")
    assert result.exit_code == 2 and "must have 1 to 100" in result.stderr and not provider.calls, result.output


@pytest.mark.slow
def test_promptfoo_config_that_exceeds_limit_is_rejected(project):
    doubling = {f"v{n}": f"{{{{ v{n - 1} }}}}" * 16 for n in range(1, 5)}
    references = {f"r{n}": [{"$ref": f"#/metadata/r{n + 1}"}] * 9 for n in range(12)}
    configs = {
        "more than 1,000,000 tests": {"tests": [{"vars": dict.fromkeys("abcdefghi", list_names(10))}]},
        "16 MiB": {"tests": [{"vars": {"v0": "x" * 100_000, **doubling}}]},
        "too many values": {"metadata": references | {"r12": 1}},
    }
    for expected_text, config in configs.items():
        project.write("promptfooconfig.yaml", json.dumps({"prompts": ["{{ v4 }}"], "providers": ["echo"], **config}))
        lowered_limits = [("parsing.yaml_loader", "MAX_VALUES", 20_000)]
        result = run_with_resource_limits(project, "import", "promptfoo", lowered_limits=lowered_limits)
        assert result.exit_code == 2 and expected_text in result.stderr, result.output


@pytest.mark.slow
def test_watch_of_too_many_files_is_rejected(project):
    project.write_suite()
    for name in list_names(6):
        project.write(f"data/{name}.txt", "")
    result = run_with_resource_limits(project, "run", "--watch", lowered_limits=[("watch.snapshot", "MAX_FILES", 5)])
    assert result.exit_code == 2 and "over 5 files" in result.stderr, result.output
