import asyncio

import junitparser
from support.provider import MockReply

LIVE = ("evals", "--eval-lane", "live")


def test_inactive_plugin_collects_no_suites_and_imports_no_dependencies(project):
    project.write_suite()
    project.write(
        "test_imports.py",
        """
        import sys

        def test_imports():
            assert not {"pydantic", "aiohttp", "jinja2", "yaml"} & set(sys.modules)
            assert not {f"evallanes.{name}" for name in ("config", "parsing", "results")} & set(sys.modules)
        """,
    )
    result = project.run_pytest()
    assert (result.exit_code, "1 passed" in result.stdout) == (0, True), result.output


def test_one_item_is_collected_per_trial(project, provider):
    project.write_suite(
        {"id": "refund", "repeats": 2},
        {"id": "sums", **project.write_dataset(1)},
        candidates=[{"id": "mini"}],
        name="support",
    )
    result = project.run_pytest(*LIVE, "--collect-only", "-q")
    assert result.stdout.splitlines()[:3] == [
        f"evals/support.yaml::{name}" for name in ("refund[mini]", "refund[mini][2]", "sums/1[mini]")
    ]
    assert (result.exit_code, provider.calls) == (0, [])


def test_items_run_concurrently_and_match_cli_results(project, provider):
    async def reply_once_all_calls_arrive(call):
        await barrier.wait()
        return MockReply("no" if call.prompt == "case 7" else "ok", delay=0.5)

    project.write_suite(project.write_dataset(40))
    barrier, provider.reply = asyncio.Barrier(40), reply_once_all_calls_arrive
    result = project.run_pytest(*LIVE, "--eval-concurrency", "40", "--junitxml", "out.xml")
    assert (result.exit_code, provider.peak_in_flight) == (0, 40)
    assert "39 passed, 1 xfailed" in result.stdout
    (suite,) = junitparser.JUnitXml.fromfile(str(project.root / "out.xml"))
    assert min(case.time for case in suite) >= 0.5
    pytest_trials = [trial | {"seconds": 0, "trace": None, "timeline": None} for trial in result.trials]
    assert pytest_trials == [
        trial | {"seconds": 0, "trace": None, "timeline": None}
        for trial in project.run_live("--concurrency", "40").trials
    ]


def test_xdist_runs_each_trial_once(project, provider):
    project.write_suite(project.write_dataset(10))
    result = project.run_pytest(*LIVE, "-n", "3", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": None})
    assert (result.exit_code, len(provider.calls), result.summary["number"]) == (0, 10, 1)


def test_exitfirst_stops_model_calls(project, provider):
    project.write_suite(project.write_dataset(50))
    provider.reply = "no"
    result = project.run_pytest(*LIVE, "-x", "--eval-concurrency", "1")
    assert (result.exit_code, len(provider.calls), result.outcomes.count("skip")) == (3, 1, 49)


def test_failing_ordinary_test_sets_exit_code_and_exitfirst_prevents_model_calls(project, provider):
    project.write_suite()
    project.write("tests/test_ordinary.py", "def test_ordinary():\n    assert False\n")
    project.write("tests/fixture.yaml", "not: a suite")
    assert (project.run_pytest("--eval-lane", "live", "-x").exit_code, provider.calls) == (1, [])
    assert (project.run_pytest("tests", *LIVE).exit_code, len(provider.calls)) == (1, 1)


def test_pytest_selectors_select_subset_of_trials(project, provider):
    project.write_suite(*({"id": name, "prompt": name} for name in ("one", "two", "three", "marked")))
    project.write(
        "conftest.py",
        """
        import pytest

        def pytest_collection_modifyitems(items):
            for item in items:
                if "marked" in item.name:
                    item.add_marker(pytest.mark.skip)
        """,
    )
    causes = {trial["scenario"]: trial["cause"] for trial in project.run_pytest(*LIVE, "-k", "not two").trials}
    assert causes == {"one": None, "three": None, "marked": "test_skipped"}
    assert project.run_pytest("evals/suite.yaml::two[model]", "--eval-lane", "live").trial["scenario"] == "two"
    assert project.run_pytest(*LIVE, "-k", "zebra").exit_code == 2
    assert project.run_pytest("evals/suite.yaml::zebra", "--eval-lane", "live").exit_code == 2
    assert sorted(call.prompt for call in provider.calls) == ["one", "three", "two"]


def test_last_failed_reruns_only_failures(project):
    project.write_suite({"id": "good", "script": [{"say": "ok"}]}, {"id": "bad", "script": [{"say": "no"}]})
    project.write_suite({"script": [{"say": "ok"}]}, name="build/other")
    assert len(project.run_pytest("evals", "--eval-lane", "deterministic").trials) == 3
    result = project.run_pytest("evals", "--eval-lane", "deterministic", "--lf")
    assert (result.exit_code, result.trial["scenario"]) == (1, "bad")


def test_cli_run_with_only_yaml_suites_does_not_import_pytest(project):
    project.write_suite({"script": [{"say": "ok"}]})
    result = project.run(env={"PYTHONPROFILEIMPORTTIME": "1"})
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert (result.exit_code, result.outcomes) == (0, ["pass"])
    assert "evallanes" in packages
    assert not {"pytest", "_pytest"} & packages
