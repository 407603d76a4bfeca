"""The captured streams under evals/, unmodified and corrupted. No agent program is required."""

import json
import re
import shutil

import pytest
from support.coding_agents import load_transcripts, summarize_transcript
from support.project import REPOSITORY

STREAMS = REPOSITORY / "evals/streams"
FORMATS = {"codex": "codex", "claude-code": "claude-code", "opencode": "opencode", "pi": "pi", "acpx": "acp"}


def test_stream_suite_passes_with_identical_events_for_all_programs(project):
    shutil.copytree(STREAMS, project.root / "evals/streams")
    shutil.copy(REPOSITORY / "evals" / "streams.yaml", project.root / "evals")
    result = project.run()
    assert (result.exit_code, result.outcomes) == (0, ["pass"] * 15), result.output
    project.run("--case", "failed-command")
    expected_events = [
        "tool_call",
        "tool_result failed",
        "There are no notes.",
        "tool_call",
        "tool_result",
        "The folder is empty.",
    ]
    assert {
        name: summarize_transcript(transcript) for name, transcript in load_transcripts(project).items()
    } == dict.fromkeys(FORMATS, expected_events)


def test_fixtures_contain_no_paths_tokens_or_system_prompts():
    paths = sorted(STREAMS.glob("*/*.jsonl"))
    assert len(paths) == 15
    for path in paths:
        assert not re.search(r"evallanes-\w{32}|node_modules|/root\b|/Users/|You are ", path.read_text()), path
        assert f"{REPOSITORY}/" not in path.read_text(), path


@pytest.mark.parametrize("program", FORMATS)
def test_corrupted_streams_fail_and_unknown_events_are_preserved(project, program):
    lines = (STREAMS / program / "shell.jsonl").read_text().splitlines(keepends=True)
    unknown_event = {"jsonrpc": "2.0", "method": "unknown_type"} if program == "acpx" else {"type": "unknown_type"}
    variants = {
        "malformed": [*lines[:2], lines[2][:-9] + "\n", *lines[3:]],
        "no-last-line": lines[:-1],
        "truncated-last-line": [*lines[:-1], lines[-1][:-9]],
        "empty": [],
        "end-first": [lines[-1], *lines[:-1]],
        "reversed": lines[::-1],
        "new-event": [*lines[:2], json.dumps(unknown_event) + "\n", *lines[2:]],
    }
    for name, variant_lines in variants.items():
        project.write(f"evals/copies/{name}.jsonl", "".join(variant_lines).encode())
    project.write_suite(
        *({"id": name, "expect": [{"not_contains": "anything"}]} for name in [*variants, "no-such-file"]),
        candidates=[{"agent": "stream", "format": FORMATS[program], "path": "copies", "model": None, "price": None}],
    )
    causes = {trial["scenario"]: trial["cause"] for trial in project.run().trials}
    assert causes == dict.fromkeys([*variants, "no-such-file"], "bad_stream") | {"new-event": None}
    events = load_transcripts(project, "scenario")["new-event"]["events"]
    assert ("generic", "unknown_type") in [(event["kind"], event.get("name")) for event in events]
