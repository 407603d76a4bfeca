import json
import shutil
from collections import Counter
from datetime import date, timedelta

from hypothesis import given
from hypothesis import strategies as st
from support.project import REPOSITORY
from support.provider import MockReply

from evallanes.stats.rotation import CaseGroup, build_rotation

WEEK_0 = date(1970, 1, 1) + timedelta(weeks=7 * 425)
FIVE_CANDIDATES = [{"id": name} for name in "abcde"]
SIX_SCENARIOS = [{"id": f"s{index}"} for index in range(6)]


def build_date_env(day):
    return {"EVALLANES_DATE": str(WEEK_0 + timedelta(day))}


def get_plan(project, *arguments, day=0):
    result = project.run_live("--plan", *arguments, env=build_date_env(day))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def list_trial_keys(trials):
    return [(trial["scenario"], trial["candidate"], trial["repeat"]) for trial in trials]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=12), st.lists(st.integers(1, 4), min_size=1, max_size=8))
def test_default_rotation_covers_any_number_of_cases_and_candidates(slot_sizes, row_counts):
    slots = {f"slot{slot}": [f"{slot}.{index}" for index in range(size)] for slot, size in enumerate(slot_sizes)}
    candidate_ids = frozenset(name for names in slots.values() for name in names)
    groups = [
        CaseGroup(str(index), range(sum(row_counts[:index]), sum(row_counts[: index + 1])), candidate_ids)
        for index in range(len(row_counts))
    ]
    rotation = build_rotation(slots, groups, None, None)
    assignments = [
        (week, case, name)
        for week in range(rotation.weeks)
        for case in range(sum(row_counts))
        for name in rotation.select_candidates(case, week, rotation.get_active_candidates(week, candidate_ids))
    ]
    assert {name for _, _, name in assignments} == candidate_ids
    assert len({(week, name.split(".")[0]) for week, _, name in assignments}) == rotation.weeks * len(slots)
    assert len({(case, name.split(".")[0]) for _, case, name in assignments}) == sum(row_counts) * len(slots)
    assert len(assignments) == rotation.weeks * sum(row_counts) * min(
        len(slots), max(2, -(-len(slots) // sum(row_counts)))
    )


def test_repository_live_lane_plans_forty_trials(project, provider):
    for directory in ("evals", "lanes", "reporting"):
        shutil.copytree(REPOSITORY / directory, project.root / directory)
    first, second = get_plan(project), get_plan(project, day=7)
    for plan in (first, second):
        assert sorted(Counter(trial["scenario"] for trial in plan["trials"]).values()) == [2] * 8 + [6] * 4
        assert len({trial["slot"] for trial in plan["trials"]}) == 5
        assert {trial["tier"] for trial in plan["trials"]} == {"strong", "inexpensive"}
        assert plan["run"]["worst_case_usd"] == 12 < plan["run"]["uncapped_worst_case_usd"]
    assert {name for case, name, _ in list_trial_keys(first["trials"]) if case == "final-response"} == {
        "codex",
        "opencode-mini",
    }
    assert {name for case, name, _ in list_trial_keys(second["trials"]) if case == "final-response"} == {
        "claude-code",
        "reference-nano",
    }
    assert first["run"]["bundle_id"] == second["run"]["bundle_id"]
    assert not provider.calls


def test_selectors_filter_weekly_schedule_and_run_matches_plan(project, provider):
    project.write("lanes/live.yaml", {"schedule": {"repeats": {"s1": 2}}})
    project.write(
        "evals/candidates.yaml", [{"model": "openai/gpt-5-mini", **candidate} for candidate in FIVE_CANDIDATES]
    )
    project.write_suite(*SIX_SCENARIOS[:3], candidates=[], name="first")
    project.write_suite(*SIX_SCENARIOS[3:], candidates=[], name="second")
    plan = get_plan(project)
    week = list_trial_keys(plan["trials"])
    assert len(week) == 14
    assert get_plan(project, day=6)["trials"] == plan["trials"]
    assert (
        json.loads(project.run_pytest("evals", "--eval-lane=live", "--eval-plan", env=build_date_env(0)).stdout) == plan
    )
    assert (
        list_trial_keys(get_plan(project, "--candidate=a,b", "--limit=3")["trials"])
        == [key for key in week if key[1] in "ab"][:3]
    )
    path_plan = get_plan(project, "evals/second.yaml")
    assert list_trial_keys(path_plan["trials"]) == [key for key in week if key[0] >= "s3"]
    assert path_plan["run"]["bundle_id"] != plan["run"]["bundle_id"]
    assert "no trial of week 0" in project.run_live("--case=s0", "--candidate=b", env=build_date_env(0)).stderr
    assert not provider.calls

    result = project.run_live(env=build_date_env(0))
    assert (list_trial_keys(result.trials), result.summary["bundle_id"]) == (week, plan["run"]["bundle_id"])
    assert 0 < result.summary["cost_usd"] <= plan["run"]["worst_case_usd"] < 1


def test_week_boundary_preserves_resumed_sample_and_excludes_later_shard(project):
    project.write("lanes/live.yaml", {"schedule": {}})
    project.write_suite(*SIX_SCENARIOS, candidates=FIVE_CANDIDATES)
    today = (date.today() - WEEK_0).days
    capped = project.run_live("--max-cost=0.000001", env=build_date_env(today - 14))
    resumed = project.run_live("--resume", "--max-cost=1")
    assert (capped.exit_code, resumed.exit_code, resumed.summary["number"]) == (3, 0, 1)
    assert list_trial_keys(resumed.trials) == list_trial_keys(capped.trials)

    files = []
    for shard_spec, day in (("1/2", 5), ("2/2", 6), ("2/2", 7)):
        project.run_live("--shard", shard_spec, env=build_date_env(day))
        files.append(shutil.copy(project.report / "results.json", project.root / f"{day}.json"))
    assert project.run_cli("merge", *files[:2]).exit_code == 0
    merged = project.run_cli("merge", files[0], files[2])
    assert merged.exit_code == 3
    assert "a different week of the schedule" in merged.output


def test_unbalanced_schedule_is_rejected_before_model_calls(project, provider):
    project.write_suite(candidates=FIVE_CANDIDATES)
    project.write("lanes/live.yaml", {"schedule": {"slots_per_case": 1, "weeks": 2}})
    result = project.run_live("--candidate=a")
    assert result.exit_code == 2
    assert "does not use the slot 'b'" in result.stderr
    assert "'e' is never scheduled" in result.stderr
    slots = {"x": {"candidates": ["a", "nobody"]}, "y": {"candidates": "a"}}
    project.write(
        "lanes/live.yaml", {"schedule": {"slots": slots, "repeats": {"cas": 2}}, "budgets": {"z": {"tokens": 1}}}
    )
    result = project.run_live()
    for expected_error in ("candidate 'nobody'", "already in the slot 'x'", "Did you mean 'case'", "candidate 'z'"):
        assert expected_error in result.stderr
    assert not provider.calls


def test_api_key_in_lane_file_is_rejected_and_not_printed(project):
    keys = ["sk-" + "made0up" * 4, "hf_" + "madeUp" * 5, "Ab1" * 12, "0a" * 16]
    project.write_suite()
    project.write(
        "lanes/live.yaml", "candidates: [{}]\n{}: 1\nbuild: {}\n# {}\nprompt_policy: {}".format(*keys, "ab12" * 10)
    )
    result = project.run_live()
    assert result.exit_code == 2
    flagged_lines = [
        line for line in range(1, 6) if f"live.yaml:{line}: this line appears to contain an API key" in result.stderr
    ]
    assert flagged_lines == [1, 2, 3, 4]
    assert not any(key in result.output for key in keys)


def test_exceeding_trial_budget_fails_trial(project, provider):
    def build_reply(call):
        if call.prompt == "loop":
            return MockReply(calls=[("look", {})], usage=(60, 40))
        return MockReply("ok", usage=(10, 500 if call.prompt == "long" else 5))

    provider.reply = build_reply
    budgets = {"tokens": {"tokens": 300}, "cost": {"cost_usd": 0.0002}}
    project.write("lanes/live.yaml", {"budgets": budgets})
    scenarios = [{"id": name, "prompt": name, "tools": [{"name": "look"}]} for name in ("short", "long", "loop")]
    project.write_suite(*scenarios, candidates=[{"id": name} for name in budgets])
    result = project.run_live()
    assert result.causes == [None] * 2 + ["trial_budget"] * 4
    assert result.outcomes[2:] == ["fail"] * 4
    assert [trial["usage"]["input"] for trial in result.trials[4:]] == [180, 120]


def test_time_budget_overrides_longer_scenario_timeout(project):
    project.write("lanes/live.yaml", {"budgets": {"model": {"seconds": 0.5}}})
    project.write_suite(
        {"timeout": 3600}, candidates=[{"agent": "command", "command": ["sleep", "3600"], "sandbox": "none"}]
    )
    assert project.run_live().causes == ["timeout"]
