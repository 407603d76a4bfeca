"""Run by scripts/capture-streams. No fixture is replaced unless every program passes and every stream is clean."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import yaml

from evallanes.agents.coding.session import CodingSession
from evallanes.cli.main import build_command_parser
from evallanes.cli.run import execute

ROOT = Path(__file__).resolve().parents[1]
EVALS = ROOT / "evals"
OPENAI, ANTHROPIC = "openai/gpt-5.5", "anthropic/claude-sonnet-4-6"
PROGRAMS = {
    "codex": {"agent": "codex", "model": OPENAI},
    "claude-code": {"agent": "claude-code", "model": ANTHROPIC},
    "opencode": {"agent": "opencode", "model": OPENAI},
    "pi": {"agent": "pi", "model": OPENAI},
    "acpx": {"agent": "acp", "client": "acpx", "command": ["opencode", "acp", "--pure"], "model": OPENAI},
}
CATALOGUES = {
    "tools",
    "slash_commands",
    "skills",
    "agents",
    "plugins",
    "capabilities",
    "availableCommands",
    "configOptions",
}
MAX_TEXT_LENGTH = 300
PRIVATE = re.compile(rf"evallanes-[0-9a-f]{{32}}|{re.escape(str(ROOT))}|node_modules|/tmp/\w")


def sanitize_value(value):
    """Return `value` without system prompts, catalogues and temporary paths."""
    if isinstance(value, list):
        return [sanitize_value(item) for item in value]
    if not isinstance(value, dict):
        return "[removed]" if isinstance(value, str) and value.startswith("/tmp/") else value
    if value.get("role") == "system":
        return {"role": "system", "content": "[removed]"}
    return {key: [] if key in CATALOGUES else sanitize_value(item) for key, item in value.items()}


def reject_private_text(name, line):
    texts = re.findall(r'"((?:[^"\\]|\\.)*)"', line)
    if PRIVATE.search(line) or any(len(text) > MAX_TEXT_LENGTH for text in texts):
        sys.exit(f"{name} contains a path, token or long string. Remove it in sanitize_value():\n{line[:2000]}")


def capture_streams(directory):
    """Run the programs in `directory` and return each stream's lines by file name."""
    suite = yaml.safe_load((EVALS / "streams.yaml").read_text())
    suite["candidates"] = [{"id": name, "sandbox": "bwrap", **kwargs} for name, kwargs in PROGRAMS.items()]
    (directory / "evals/streams").mkdir(parents=True)
    (directory / "evals/streams.yaml").write_text(json.dumps(suite))
    shutil.copy(EVALS / "streams/checks.py", directory / "evals/streams")
    os.chdir(directory)
    os.environ["HOME"] = str(directory)

    streams, run_to_exit = defaultdict(list), CodingSession._run_to_exit

    def run_and_capture(session, command, stdin, reader):
        lines = streams[f"{session._agent.candidate.id}/{session._assignment.scenario.id}.jsonl"]
        feed = reader.feed_line
        reader.feed_line = lambda line: lines.append(line) or feed(line)
        return run_to_exit(session, command, stdin, reader)

    with patch.object(CodingSession, "_run_to_exit", run_and_capture):
        if execute(build_command_parser("run").parse_args(["--concurrency", "2"])):
            sys.exit("A program failed its scenario, so no fixture was replaced.")
    return streams


def main():
    with tempfile.TemporaryDirectory() as directory:
        streams = capture_streams(Path(directory))
    files = {}
    for name, lines in streams.items():
        files[name] = [json.dumps(sanitize_value(json.loads(line)), separators=(",", ":")) for line in lines]
        for line in files[name]:
            reject_private_text(name, line)
    for program in PROGRAMS:
        shutil.rmtree(EVALS / "streams" / program, ignore_errors=True)
        (EVALS / "streams" / program).mkdir()
    for name, lines in files.items():
        (EVALS / "streams" / name).write_text("".join(f"{line}\n" for line in lines))
    print(f"Wrote {len(files)} streams to evals/streams/.")


if __name__ == "__main__":
    main()
