"""How long `evallanes diff` takes after a prompt edit has changed every recording."""

import re
import sys
import tempfile
from pathlib import Path

from bench.harness import print_table_header, print_table_row, time_command
from bench.replay import SYSTEM, TOOL

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.project import Project
from support.provider import MockProvider, MockReply, RecordedCall
from support.recorded_project import commit_all, run_json_diff

RECORDING_COUNT, RUN_COUNT, TARGET_SECONDS = 5000, 3, 3
RECORDED_ROW_COUNT = 50
EDIT = "Answer quickly."


def build_reply(call: RecordedCall) -> MockReply:
    """Two tool calls and an answer. After `EDIT`, each answer differs, and every tenth row omits a call."""
    is_edited, row = EDIT in call.history[0]["content"], int(call.prompt.split()[-1])
    if call.turn < (1 if is_edited and row % 10 == 0 else 2):
        return MockReply(calls=[("lookup", {"order": row + call.turn})])
    status = f"will arrive in {row % 7 + 1} days" if is_edited else "has shipped and is on its way to you"
    return MockReply(f"ok, thank you for waiting. Order {row} {status}. Is there anything else that I can help with?")


def copy_recordings(project: Project) -> None:
    """Fill up to `RECORDING_COUNT` with copies whose prompts and answers differ, which is faster than recording."""
    directory = project.root / "evals/suite.recordings/case"
    for row in range(1, RECORDED_ROW_COUNT + 1):
        text = (directory / f"model@{row}.json").read_text()
        for number in range(row + RECORDED_ROW_COUNT, RECORDING_COUNT + 1, RECORDED_ROW_COUNT):
            (directory / f"model@{number}.json").write_text(re.sub(r"(case|Order) \d+", rf"\1 {number}", text))


def record_prompt_edit(project: Project, provider: MockProvider) -> None:
    provider.reply = build_reply
    scenario = {**project.write_dataset(RECORDED_ROW_COUNT), "tools": [TOOL]}
    for system in (SYSTEM, SYSTEM + EDIT):
        commit_all(project)
        project.write_suite(scenario, candidates=[{"system": system}])
        assert project.run("--record").exit_code == 0
        copy_recordings(project)


def main() -> None:
    print_table_header()
    provider = MockProvider()
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory), provider)
        record_prompt_edit(project, provider)
        provider.close()
        diff = run_json_diff(project)
        assert (diff["changed_count"], len(diff["prompt_changes"])) == (RECORDING_COUNT, 1)
        for command in (["evallanes", "diff"], ["evallanes", "diff", "--json"], ["evallanes", "diff", "--web"]):
            seconds, _ = time_command(command, project.root, project.env, RUN_COUNT)
            label = f"`{' '.join(command[1:])}` of {RECORDING_COUNT:,} changed recordings, 3 model calls each"
            print_table_row(label, f"{seconds:.2f} s", f"under {TARGET_SECONDS} s", seconds < TARGET_SECONDS)


if __name__ == "__main__":
    main()
