import json

PASSING, FAILING = {"contains": "ok"}, {"contains": "absent"}
LOW_SCORE = {"expression": {"expression": "0.2", "threshold": 0.1}}


def weigh(threshold, *checks):
    return {"weighted": {"threshold": threshold, "checks": list(checks)}}


# (expect, expected outcome, expected failure codes)
CASES = [
    ([{"any_of": [FAILING, PASSING]}], "pass", [None, None]),
    ([{"any_of": [FAILING, {"not": PASSING}]}], "fail", ["absent", "negated_check_passed"]),
    ([{"any_of": [FAILING, PASSING]}, FAILING], "fail", [None, None, "absent"]),
    ([weigh(0.75, PASSING | {"weight": 3}, FAILING)], "pass", [None, None]),
    ([weigh(0.76, PASSING | {"weight": 3}, FAILING)], "fail", [None, "absent"]),
    ([weigh(0.7, PASSING, LOW_SCORE)], "fail", [None, "low_mean_score"]),
    ([weigh(0.75, PASSING, weigh(1, PASSING, FAILING))], "pass", [None, None, None]),
    ([weigh(0, FAILING), PASSING], "pass", [None, None]),
    ([{"any_of": [PASSING, {"expression": "0.2"}]}], "infra", [None, "missing_threshold"]),
]


def test_a_group_decides_its_checks_together(project):
    project.write_suite(
        *(
            {"id": f"case-{index}", "script": [{"say": "ok"}], "expect": expect}
            for index, (expect, _, _) in enumerate(CASES)
        )
    )
    actual = [(trial["outcome"], [check["miss"] for check in trial["checks"]]) for trial in project.run().trials]
    assert actual == [case[1:] for case in CASES]


def test_a_row_supplies_a_group_whose_excused_check_keeps_its_score(project):
    checks = [weigh(0.5, PASSING, FAILING | {"metric": "tone"})]
    project.write("evals/rows.jsonl", json.dumps({"checks": checks}))
    project.write_suite({"dataset": "rows.jsonl", "script": [{"say": "ok"}], "expect": ["{{ checks }}"]})
    trial = project.run().trial
    assert (trial["outcome"], trial["scores"]) == ("pass", {"tone": 0})


def test_invalid_groups_are_rejected(project):
    invalid_entries = {
        "so the scenario could never fail": weigh(0, PASSING),
        "'any_of' could never fail": {"any_of": [weigh(0, PASSING), FAILING]},
        "'threshold' is missing": {"weighted": {"checks": [PASSING]}},
        "'any_of' has no list of checks": {"any_of": []},
        "every 'weight' is 0": weigh(0.5, PASSING | {"weight": 0}),
        "'weight' must be": weigh(0.5, PASSING | {"weight": -1}),
        "'any_of' is not allowed here": {"not": {"any_of": [PASSING]}},
        "'any_of' must be the item's only key": {"any_of": [PASSING], "metric": "tone"},
    }
    project.write_suite(*({"id": f"case-{i}", "expect": [entry]} for i, entry in enumerate(invalid_entries.values())))
    result = project.run()
    assert result.exit_code == 2
    assert [message for message in invalid_entries if message not in result.output] == []
