"""A test that pytest skips stays in the run and in the report."""


def test_skipped_tests_are_skip_trials_that_count_against_min_scored(project):
    project.write("evals/candidates.yaml", [{"id": "model", "model": "openai/gpt-test"}])
    project.write(
        "evals/test_marks.py",
        """
        import pytest
        pytestmark = pytest.mark.eval_scenario(script=[{"say": "ok"}])

        def test_runs(eval_agent):
            assert eval_agent.say("Hello.") == "ok"

        @pytest.mark.skip
        def test_skip(eval_agent):
            open("ran", "w")

        @pytest.mark.skipif(True, reason="no database")
        def test_skipif(eval_agent):
            open("ran", "w")
        """,
    )
    project.write(
        "evals/test_module.py",
        """
        import pytest
        pytest.importorskip("absent_package")

        def test_unimported(eval_agent):
            open("ran", "w")
        """,
    )
    result = project.run()
    skipped = {"test_skip": "scenario_skipped", "test_skipif": "test_skipped", "test_unimported": "test_skipped"}
    assert {trial["scenario"]: trial["cause"] for trial in result.trials} == {"test_runs": None, **skipped}
    assert result.exit_code == 3 and not (project.root / "ran").exists()
    assert project.run_pytest("evals", "--eval-lane", "deterministic", "-k", "test_runs").exit_code == 0
