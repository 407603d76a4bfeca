"""Runs this repository's live schedule as its workflow does, with the real agent programs and a mock provider.

It needs bubblewrap, age and `scripts/install-agents`. Each report stays in .tools/live-schedule/.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from operator import itemgetter
from pathlib import Path
from xml.etree import ElementTree

import yaml

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from crash_recovery.state_inspection import assert_manifest_matches
from privacy.canaries import KEYS, find_keys, find_private_text, read_files
from support.age import RECIPIENTS, create_age_key, decrypt_lines
from support.coding_agents import AGENTS_BIN
from support.links import find_broken_links, find_unreachable_pages
from support.project import REPOSITORY, CommandResult, Project
from support.provider import MockProvider
from support.workflow_model import WorkflowModel

EXECUTION_COUNT, CAP_USD, SMALL_CAP_USD = 40, 12, 0.4
OUTPUT_DIRECTORY = REPOSITORY / ".tools/live-schedule"
PYTEST_ARGUMENTS = (
    *("evals", "-c", "/dev/null", "--confcutdir", "evals", "--rootdir", ".", "-p", "no:cacheprovider"),
    *("--eval-no-deselect", "--eval-lane=live", "--eval-shard=1/1", "--eval-resume"),
)
_HEADLESS_CANDIDATES = ("codex", "claude-code", "opencode-mini", "opencode-haiku")
EXPECTED_CAUSES = {
    **{
        (workflow, candidate): {"step_unsupported"}
        for workflow in ("steering-causality", "cancellation-permissions")
        for candidate in _HEADLESS_CANDIDATES
    },
    ("steering-causality", "claude-acp"): {"check_failed"},
    **{("restart-recovery", name): {None, "check_failed"} for name in (*_HEADLESS_CANDIDATES[1:], "claude-acp")},
}
"""The executions that need not pass. docs/guides/workflows.md explains them."""
_RUN_TIMEOUT_SECONDS = 3600
_USD_TOLERANCE = 1e-6


@contextmanager
def open_project(options: argparse.Namespace) -> Iterator[tuple[Project, WorkflowModel]]:
    with (
        tempfile.TemporaryDirectory(prefix="live-schedule-") as directory,
        closing(MockProvider()) as provider,
        closing(Project(Path(directory), provider)) as project,
    ):
        shutil.copytree(REPOSITORY / "evals", project.root / "evals")
        lane = yaml.safe_load((REPOSITORY / "lanes/live.yaml").read_text())
        lane["budgets"] = {
            name: budget | {"seconds": budget["seconds"] * options.timeout_factor}
            for name, budget in lane["budgets"].items()
        }
        project.write("lanes/live.yaml", lane)
        project.env |= KEYS | {
            "CI": "true",
            "PATH": f"{AGENTS_BIN}:{project.env['PATH']}",
            "EVALLANES_DATE": options.date.isoformat(),
            "EVALLANES_RUN_ID": "1",
            RECIPIENTS: create_age_key(Path(directory, "identity.txt")),
        }
        provider.reply = model = WorkflowModel()
        yield project, model


def run_schedule(project: Project, model: WorkflowModel, name: str, cap_usd: float, *arguments: str) -> CommandResult:
    """Run the schedule with `arguments`, and verify what must hold under any cap. The report is copied to `name`."""
    plan = json.loads(project.run_live("--plan").stdout)
    process = project.start(*PYTEST_ARGUMENTS, *arguments, program="pytest")
    result = project.wait_for_exit(process, _RUN_TIMEOUT_SECONDS)
    print(result.output, f"The mock billed ${model.billed_usd:.6f} of the cap of ${cap_usd:g}.", sep="\n", flush=True)
    shutil.rmtree(OUTPUT_DIRECTORY / name, ignore_errors=True)
    shutil.copytree(project.report, OUTPUT_DIRECTORY / name)
    summary, trials = result.summary, result.trials
    assert not model.errors, model.errors
    get_key = itemgetter("scenario", "candidate", "repeat")
    assert len(set(map(get_key, trials))) == EXECUTION_COUNT
    assert sorted(map(get_key, trials)) == sorted(map(get_key, plan["trials"]))
    assert 0 < model.billed_usd <= cap_usd == summary["cap_usd"]
    for reported_usd in (summary["cost_usd"], summary["charged_usd"], sum(trial["cost_usd"] or 0 for trial in trials)):
        assert abs(reported_usd - model.billed_usd) < _USD_TOLERANCE, (reported_usd, model.billed_usd)
    _check_report(project.report)
    assert not find_private_text(result.output + read_files(project.root / ".evallanes"))
    return result


def _check_report(report: Path) -> None:
    assert_manifest_matches(report)
    assert not find_broken_links(report)
    assert find_unreachable_pages(report) <= {report / "latest.html"}
    assert len(ElementTree.parse(report / "junit.xml").findall(".//testcase")) == EXECUTION_COUNT
    assert len((report / "trials.csv").read_text().splitlines()) == EXECUTION_COUNT + 1


def _list_unexpected_causes(result: CommandResult, *allowed_causes: str) -> list[tuple[str, str, str | None]]:
    return [
        (*cell, trial["cause"])
        for trial in result.trials
        for cell in [(trial["scenario"], trial["candidate"])]
        if trial["cause"] not in {*EXPECTED_CAUSES.get(cell, {None}), *allowed_causes}
    ]


def check_full_run(project: Project, model: WorkflowModel) -> None:
    result = run_schedule(project, model, "full", CAP_USD)
    assert not (unexpected_causes := _list_unexpected_causes(result)), unexpected_causes
    assert (result.exit_code, result.summary["status"]) == (0, "complete")
    scored_trials = [trial for trial in result.trials if trial["outcome"] != "skip"]
    models = {candidate["id"]: candidate["model"].partition("/")[2] for candidate in result.summary["candidates"]}
    assert model.conversation_counts == Counter(
        (trial["scenario"], models[trial["candidate"]]) for trial in scored_trials
    )
    lines = decrypt_lines(project.root / ".evallanes/transcripts.age", project.root.parent / "identity.txt")
    plaintext = json.dumps(lines)
    assert not find_keys(plaintext) and "canaryReasoning" not in plaintext
    assert sum("canaryStep" in json.dumps(line) for line in lines) == len(scored_trials)
    shutil.copytree(project.report, project.root / "shards/1")
    merged = project.run_cli("merge", "shards", "--history=.evallanes/history")
    assert (merged.exit_code, merged.outcomes) == (0, result.outcomes), merged.output
    _check_report(project.report)
    assert not find_private_text(merged.output + read_files(project.root / ".evallanes"))


def check_capped_run(project: Project, model: WorkflowModel) -> None:
    result = run_schedule(project, model, "capped", SMALL_CAP_USD, f"--eval-max-cost={SMALL_CAP_USD}")
    assert not (unexpected_causes := _list_unexpected_causes(result, "budget")), unexpected_causes
    assert (result.exit_code, result.summary["status"]) == (3, "capped") and "pass" in result.outcomes


def main() -> None:
    checks = {"full": check_full_run, "capped": check_capped_run}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", choices=checks, help="default: all")
    parser.add_argument("--date", type=date.fromisoformat, default=datetime.now(UTC).date(), help="selects the week")
    parser.add_argument("--timeout-factor", type=int, default=1, help="multiplies each budget's `seconds`")
    options = parser.parse_args()
    for name in options.runs or checks:
        with open_project(options) as (project, model):
            checks[name](project, model)
        print(f"Verified the {name} run: {OUTPUT_DIRECTORY / name}/index.html\n", flush=True)


if __name__ == "__main__":
    main()
