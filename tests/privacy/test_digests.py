"""Published digests cannot confirm a guess at a prompt, while trends and shards still match across machines."""

import json
import re
import shutil
import subprocess

from evallanes.config.project import Project
from evallanes.planning.builder import build_plan
from evallanes.planning.bundle import compute_candidate_digest, compute_scenario_digest
from evallanes.planning.digests import compute_digest
from evallanes.results.digests import remove_prompt_text


def copy_checkout(project, name):
    """Continue in a fresh copy of the project's files, as another CI machine would."""
    project.root = shutil.copytree(
        project.root, project.root.with_name(name), ignore=shutil.ignore_patterns(".evallanes")
    )
    project.report = project.root / ".evallanes/report"


def list_digests(text):
    return set(re.findall(r"\b[0-9a-f]{8,64}\b", text))


def test_published_digests_do_not_confirm_guessed_prompt(project, provider):
    digest_sets = []
    for name, word in (("owner", "walrus"), ("right", "walrus"), ("wrong", "heron")):
        copy_checkout(project, name)
        candidate = {"system": f"Never say {word}.", "params": {"prediction": {"content": word}}}
        project.write_suite(
            {"prompt": f"The word is {word}.", "expect": [{"not_contains": word}]}, candidates=[candidate]
        )
        project.run_live("--shard", "1/1")
        (project.report / "manifest.json").unlink()  # Its hashes are of the published files, which vary with timing.
        digest_sets.append(
            list_digests(project.read_report_text() + project.run_cli("check", "--json", env={"CI": "1"}).stdout)
        )
    owner_digests, correct_guess_digests, wrong_guess_digests = digest_sets
    assert owner_digests & correct_guess_digests <= wrong_guess_digests


def test_trends_continue_across_checkouts_and_from_unsalted_histories(project, provider, tmp_path):
    history = tmp_path / "history"
    project.write_suite({}, {"id": "edited"})
    project.run_live("--history", history)
    copy_checkout(project, "second")
    trend = project.run_live("--history", history).summary["trend"]
    assert (trend["previous"]["trials"], trend["edited_scenarios"]) == (2, [])
    assert "evals/.salt" in trend["warnings"][0]

    with build_plan(Project(project.root), [], {"lane": "deterministic"}) as plan:
        scenario_digests = [compute_scenario_digest(plan, group) for group in plan.groups]
        unsalted_candidate = compute_digest(compute_candidate_digest(plan, plan.candidates[0]), False)
    for path in history.glob("*.json"):
        results = json.loads(path.read_text())
        results["run"]["candidates"][0]["digest"] = unsalted_candidate
        for scenario, unsalted_digest in zip(results["run"]["scenarios"], scenario_digests, strict=True):
            scenario["digest"] = unsalted_digest
        path.write_text(json.dumps(results))
    project.write("evals/.salt", "0123456789abcdef" * 2)
    for name in ("third", "fourth"):
        copy_checkout(project, name)
        project.write_suite({}, {"id": "edited", "prompt": name})
        result = project.run_live("--history", history)
        trend = result.summary["trend"]
        assert (trend["previous"]["trials"], trend["edited_scenarios"]) == (1, ["suite::edited"])
        assert (trend["changed_candidates"], trend["warnings"]) == ([], [])


def test_shards_merge_without_shared_salt(project, provider, tmp_path):
    def run_shard(name, index):
        copy_checkout(project, name)
        project.run_live("--shard", f"{index}/2")
        return shutil.copy(project.report / "results.json", tmp_path / f"{name}.json")

    project.write_suite(project.write_dataset(2))
    assert project.run_cli("merge", run_shard("a", 1), run_shard("b", 2)).summary["merge_problems"] == []

    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=project.root, env=project.env, check=True)
    first_shard = run_shard("c", 1)
    assert project.run_cli("merge", first_shard, run_shard("d", 2)).summary["merge_problems"] == []
    project.write_suite(project.write_dataset(2) | {"prompt": "Edited {{ n }}"})
    assert "version of the project's files" in project.run_cli("merge", first_shard, run_shard("e", 2)).output


def test_settings_without_prompt_text_keep_their_bundle_id():
    settings = [{"temperature": 0.2, "stop": ["END", "\n\n"], "reasoning": {"effort": "high"}}, 100, "openai"]
    assert remove_prompt_text(settings) == settings
