"""Freezes promptfoo's requests and outcomes for the differential test. Run it through scripts/promptfoo-oracle."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support.promptfoo import CASES_DIRECTORY, FROZEN_FILE_NAME, build_reply, copy_case, list_requests
from support.provider import MockProvider

PROMPTFOO = Path(__file__).parents[1] / ".tools/promptfoo/node_modules/.bin/promptfoo"
OUTCOMES_BY_FAILURE_REASON = {0: "pass", 1: "fail", 2: "error"}


def freeze_case(name: str, directory: Path) -> None:
    """Run promptfoo on a copy of the case `name` in `directory`, and write its results beside the original."""
    provider = MockProvider()
    provider.reply = build_reply
    copy_case(name, directory, provider.url)
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "PROMPTFOO_CONFIG_DIR": str(directory / ".promptfoo"),
        "PROMPTFOO_DISABLE_TELEMETRY": "1",
        "PROMPTFOO_DISABLE_UPDATE": "1",
        "PROMPTFOO_PYTHON": sys.executable,
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "OPENAI_API_KEY": "dummy-key-for-tests",
        "ANTHROPIC_BASE_URL": provider.url,
        "ANTHROPIC_API_KEY": "dummy-key-for-tests",
    }
    command = [PROMPTFOO, "eval", "-o", "out.json", "--no-cache", "--no-write", "--no-share", "--no-table", "-j", "1"]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    provider.close()
    if process.returncode not in (0, 100):  # 100 means that a test failed.
        sys.exit(f"promptfoo exited with code {process.returncode} for {name}:\n{process.stdout}{process.stderr}")
    results = json.loads((directory / "out.json").read_text())["results"]["results"]
    outcomes: dict[str, list[str]] = {}
    for result in sorted(results, key=lambda result: (result["testIdx"], result["promptIdx"])):
        outcome = OUTCOMES_BY_FAILURE_REASON[result["failureReason"]]
        outcomes.setdefault(result["testCase"]["description"], []).append(outcome)
    sections = {
        "outcomes": ("{}", [json.dumps({key: value})[1:-1] for key, value in outcomes.items()]),
        "requests": ("[]", [json.dumps(request) for request in list_requests(provider)]),
    }
    # One item per line keeps diffs readable.
    members = (
        f'"{key}": {start}\n' + ",\n".join(lines) + f"\n{end}" for key, ((start, end), lines) in sections.items()
    )
    (CASES_DIRECTORY / name / FROZEN_FILE_NAME).write_text("{" + ",\n".join(members) + "}\n")
    print(f"{name}: {len(results)} results, {len(provider.calls)} requests")


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This network namespace has interfaces other than loopback. Run scripts/promptfoo-oracle.")
    for case_name in sys.argv[1:] or sorted(path.name for path in CASES_DIRECTORY.iterdir()):
        with tempfile.TemporaryDirectory() as temporary_directory:
            freeze_case(case_name, Path(temporary_directory))
