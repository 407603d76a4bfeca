"""The manual's YAML: all of it loads, and the scenarios that need no model run."""

import os
import re
import shutil
from textwrap import indent

import pytest
import yaml
from support.coding_agents import AGENTS_BIN
from support.docs_parser import find_code_blocks
from support.project import BIN, skip_if_missing

from evallanes.config.base import parse_settings
from evallanes.config.criteria import CriteriaFile
from evallanes.config.project import Project
from evallanes.planning.builder import build_plan
from evallanes.reporting.html.theme import require_valid_theme

CANDIDATE = "candidates:\n  - id: mini\n    model: openai/gpt-5.6-luna\n"
SCENARIO = "scenarios:\n  - id: refund\n    prompt: Refund order 17.\n"
CHECK = "    expect: [{contains: refunded}]\n"
# Files that the examples reference but do not show.
REFERENCED_FILES = {
    "agent.py": "",
    "my_agent.py": "",
    "support/agent.py": "def run(prompt): ...",
    "knowledge/faq.md": "",
    "runner/run.py": "",
    "runner/codex.toml": "",
    "evals/sums.csv": "question,answer,limit,label,reference\n1 + 1?,2,3,sum,2\n",
    "evals/questions.csv": "question,reference\n1 + 1?,2\n",
    "evals/faq.csv": "question,checks,tags,known_bug\nCan I return it?,contains: 30 days,billing,\n",
    "evals/tickets.jsonl": '{"subject": "Late", "scan": "1.txt", "queue": "shipping"}\n',
    "evals/scans/1.txt": "Order 17",
    "evals/checks.mjs": "export const scoreTone = ({ answer }) => 1;",
    "evals/rubrics/refund.md": "Says what happens next.",
    "evals/tasks/greet/task.toml": '[environment]\ndocker_image = "evallanes-base"\n',
    "evals/tasks/greet/instruction.md": "Greet.",
    "evals/tasks/greet/tests/test.sh": "",
    "evals/streams/codex/refund.jsonl": "",
}
# GitHub's workflows are the only YAML that is not ours.
EXAMPLES = [block for block in find_code_blocks("yaml") if "uses:" not in block.text]
SCRIPTED = [block for block in EXAMPLES if re.search(r"^ +(script|solution):", block.text, re.MULTILINE)]
SANDBOX_PAGES = ("coding-agents", "sandboxes")


def get_file_path(block):
    """The path in its first line's comment, if it has one."""
    return (match := re.match(r"# (\S+/\S+\.\w+)\n", block.text)) and match[1]


def complete_suite(text):
    """Add the minimum that makes the fragment `text` a valid suite."""
    document = yaml.safe_load(text)
    if isinstance(document, list) and "id" in document[0]:
        return complete_suite(f"candidates:\n{text}")
    if isinstance(document, list):
        return complete_suite(f"expect:\n{text}")
    if "expect" in document:
        return complete_suite(f"{SCENARIO}    dataset: sums.csv\n{indent(text, '    ')}")
    if "recording" in document:
        return complete_suite(CANDIDATE + indent(text, "    "))
    has_scenarios = document.keys() & {"scenarios", "include"}
    return text + ("" if "candidates" in document else CANDIDATE) + ("" if has_scenarios else SCENARIO + CHECK)


def write_python_files(project):
    for block in filter(get_file_path, find_code_blocks("python")):
        project.write(get_file_path(block), block.text)


@pytest.mark.parametrize("block", EXAMPLES, ids=str)
def test_example_loads(block, project, monkeypatch):
    monkeypatch.setattr(os, "environ", project.env)
    for name, text in REFERENCED_FILES.items():
        project.write(name, text)
    write_python_files(project)
    with (project.root / "evals/graders.py").open("a") as graders:
        graders.write("def score_tone(answer): ...")
    (project.root / ".venv").symlink_to(BIN.parent)
    loaded, flags = Project(project.root), {}
    directory, _, name = (get_file_path(block) or "").partition("/")
    if name == "criteria.yaml":
        parse_settings(CriteriaFile, loaded.load_document(project.write(get_file_path(block), block.text)))
        return
    if directory in ("lanes", "reporting"):
        project.write(get_file_path(block), block.text)
        require_valid_theme(loaded)
        flags = {"lane": name.removesuffix(".yaml")} if directory == "lanes" else {}
        checks = [{"contains": "ok", "metric": name} for name in yaml.safe_load(block.text).get("min_metrics", ["any"])]
        scenarios = [{"id": name, "expect": checks} for name in ("refund", "final-response")]
        project.write_suite(
            *scenarios, candidates=[{"id": name} for name in ("mini", "haiku", "codex")], name="support"
        )
    else:
        project.write("evals/example.yaml", complete_suite(block.text))
    with build_plan(loaded, [], flags) as plan:
        assert plan.positions


def test_scripted_examples_pass_offline(project):
    examples = [block for block in SCRIPTED if block.page not in SANDBOX_PAGES]
    for block in examples:
        project.write(f"evals/{block}.yaml", block.text if "candidates:" in block.text else CANDIDATE + block.text)
    write_python_files(project)
    project.write("evals/candidates.yaml", "[{id: shared, model: openai/gpt-5.6-luna}]")
    result = project.run(env={"OPENAI_API_KEY": None})
    outcomes = {trial["outcome"] for trial in result.trials if not (trial["xfail"] or trial["skip_reason"])}
    assert (result.exit_code, outcomes) == (0, {"pass"}), result.output
    assert {trial["suite"] for trial in result.trials} == {*map(str, examples), "test_refunds"}


def test_sandbox_examples_have_documented_outcomes(project):
    if not (AGENTS_BIN / "codex").exists() or not shutil.which("bwrap"):
        skip_if_missing("bubblewrap" if AGENTS_BIN.exists() else "coding agents")
    for block in SCRIPTED:
        if block.page in SANDBOX_PAGES:
            project.write(f"evals/{block.page}.yaml", block.text)
    # One of the example's three programs is enough; tests/agents/coding/ runs them all.
    result = project.run("--candidate", "codex,oracle,nop", env={"PATH": f"{AGENTS_BIN}:{project.env['PATH']}"})
    outcomes = {trial["candidate"]: trial["outcome"] for trial in result.trials}
    assert outcomes == {"codex": "pass", "oracle": "pass", "nop": "fail"}, result.output
