import json
import signal

import junitparser
import pytest
from support.project import wait_until
from support.provider import MockReply, RawResponse

LIVE = ("evals", "--eval-lane", "live")
OFFLINE = ("evals", "--eval-lane", "deterministic")


def write_tests(project, source, candidates=("mini",), name="evals/test_turns.py"):
    candidate_settings = [
        {"id": candidate_id, "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}
        for candidate_id in candidates
    ]
    project.write("evals/candidates.yaml", candidate_settings)
    project.write(name, source)


def get_causes_by_name(result):
    return {"/".join(filter(None, (trial["scenario"], trial["row"]))): trial["cause"] for trial in result.trials}


def test_pytest_outcome_determines_trial_cause(project):
    write_tests(
        project,
        """
        import contextlib
        import pytest

        pytestmark = pytest.mark.eval_scenario(script=[{"say": "one {{ 1 }}"}, {"say": "two"}])

        @pytest.fixture
        def failing_teardown():
            yield
            raise OSError

        def test_passes(eval_agent):
            assert [eval_agent.say("a"), eval_agent.say("b")] == ["one {{ 1 }}", "two"]
            assert [event.text for event in eval_agent.events if event.kind == "prompt"] == ["a", "b"]

        async def test_async(eval_agent):
            assert eval_agent.say("a") == "two"

        class TestGroup:
            def test_raises(self, eval_agent):
                {}[eval_agent.say("a")]

        def test_unused(eval_agent):
            assert True

        def test_teardown(eval_agent, failing_teardown):
            eval_agent.say("a")

        def test_fixture(eval_agent, no_such_fixture):
            eval_agent.say("a")

        def test_skips(eval_agent):
            pytest.skip()

        @pytest.mark.xfail
        def test_xfail_mark(eval_agent):
            assert not eval_agent.say("a")

        def test_swallows(eval_agent):
            for _ in range(4):
                with contextlib.suppress(BaseException):
                    eval_agent.say("a")

        def test_files(eval_agent):
            eval_agent.read("a")

        @pytest.mark.eval_scenario(expect=[{"contains": "two"}])
        def test_expects(eval_agent):
            eval_agent.say("a")

        @pytest.mark.skip
        def test_marked(eval_agent):
            eval_agent.say("a")

        OWN = pytest.param("own", marks=pytest.mark.eval_scenario(script=[{"say": "own"}]))

        @pytest.mark.parametrize("word", ["one", pytest.param("two", id="named"), OWN])
        def test_cases(eval_agent, word):
            assert word in eval_agent.say("a")

        def test_ordinary():
            pass
        """,
    )
    project.write_suite({"script": [{"say": "ok"}]}, candidates=[])
    result = project.run_pytest(*OFFLINE)
    assert get_causes_by_name(result) == {
        "case": None,
        "test_passes": None,
        "test_async": "check_failed",
        "TestGroup::test_raises": "grader_error",
        "test_unused": "agent_unused",
        "test_teardown": "grader_error",
        "test_fixture": "grader_error",
        "test_skips": "not_applicable",
        "test_marked": "scenario_skipped",
        "test_xfail_mark": "check_failed",
        "test_swallows": "script_exhausted",
        "test_files": "not_applicable",
        "test_expects": "check_failed",
        "test_cases/1": None,
        "test_cases/named": "check_failed",
        "test_cases/3": None,
    }, result.output
    assert (result.exit_code, "8 failed, 5 passed, 3 skipped, 1 xfailed" in result.stdout) == (1, True), result.output
    assert "assert at evals/test_turns.py:16: the assertion failed" in result.stdout


def test_steps_tools_and_fixtures_work_together(project):
    write_tests(
        project,
        """
        import sqlite3
        import time
        import pytest

        pytestmark = pytest.mark.eval_scenario(tools=[
            {"name": "refund", "parameters": {"order": "integer"}, "sets": {"paid": True}},
            {"name": "ask", "raises": "question"},
        ])
        ASK = [{"call": "ask"}, {"say": "Which?"}]
        REFUND = {"call": {"refund": {"order": 17}}}
        fixture_calls = []

        @pytest.fixture(scope="module")
        def db():
            fixture_calls.append(1)
            return sqlite3.connect(":memory:")

        @pytest.mark.eval_scenario(timeout=2, script=[*ASK, REFUND, {"if": "[34]", "say": "Done."}])
        def test_refund(eval_agent, db):
            eval_agent.on_call("refund", lambda order: list(db.execute("select 2 * ?", [order]).fetchone()))
            assert eval_agent.say("Refund it.") == "Which?"
            time.sleep(2.1)
            assert (eval_agent.calls("refund"), eval_agent.state) == ([], {})
            assert eval_agent.answer("17") == "Done."
            assert (eval_agent.calls("refund"), eval_agent.state) == ([{"order": 17}], {"paid": True})

        @pytest.mark.eval_scenario(repeats=2, script=[REFUND, {"say": "Long."}, {"if": "Briefly", "say": "Short."}])
        def test_steer(eval_agent, db):
            eval_agent.say("Refund it.", wait=False)
            eval_agent.wait_for("tool_result", "refund")
            assert eval_agent.steer("Briefly.") == "Short."
            assert fixture_calls == [1]

        @pytest.mark.eval_scenario(script=[REFUND, {"say": "Done."}])
        def test_forbidden(eval_agent):
            eval_agent.on_call("refund", lambda order: pytest.fail("never"))
            eval_agent.say("Say hello.")
        """,
    )
    result = project.run_pytest(*OFFLINE)
    assert result.causes == [None, None, None, "check_failed"], result.output


def test_files_are_read_and_written_in_agent_sandbox(project):
    write_tests(
        project,
        """
        import pytest

        @pytest.mark.eval_scenario(files={"a": "{{ x }}"}, script=[{"say": "unused"}])
        def test_files(eval_agent):
            eval_agent.write({"b": "!"})
            eval_agent.say("cat a b > c")
            assert eval_agent.read("c") == "{{ x }}!" == eval_agent.run("cat c").stdout
            assert eval_agent.run(["test", "-e", "d"]).returncode == 1

        @pytest.mark.eval_scenario(script=[{"say": "unused"}])
        def test_missing(eval_agent):
            eval_agent.say("echo done")
            eval_agent.read("c")
        """,
    )
    project.write(
        "evals/candidates.yaml",
        [{"id": "shell", "agent": "command", "command": ["sh", "-c", "sh; echo done"], "sandbox": "none"}],
    )
    result = project.run_pytest(*OFFLINE)
    assert result.causes == [None, "check_failed"], result.output


TWO_TURN_TESTS = """
    import pytest

    @pytest.mark.parametrize("prompt", ["first", "second"])
    def test_turns(eval_agent, prompt):
        assert eval_agent.say(prompt) == "ok"
        assert eval_agent.say("again") == "ok"

    def test_other(eval_agent):
        assert eval_agent.say("other") == "ok"
    """


def test_live_trials_are_metered_capped_and_resumed(project, provider):
    write_tests(project, TWO_TURN_TESTS)
    project.write(
        "evals/candidates.yaml",
        [{"id": "mini", "model": "openai/gpt-test", "price": {"input": 0, "output": 1000}, "max_output_tokens": 5}],
    )
    provider.reply = lambda call: "no" if call.prompt == "other" else "ok"
    result = project.run_pytest(*LIVE, "--eval-max-cost", "0.012")
    assert (result.exit_code, result.causes, len(provider.calls)) == (3, [None, "budget", "budget"], 2), result.output
    result = project.run_pytest(*LIVE, "--eval-max-cost", "1", "--eval-resume")
    assert (result.exit_code, result.causes, len(provider.calls)) == (0, [None, None, "check_failed"], 5)
    assert (result.summary["number"], result.summary["cost_usd"], "2 passed, 1 xfailed" in result.stdout) == (
        1,
        0.025,
        True,
    )
    provider.reply = RawResponse(401)
    assert project.run_pytest(*LIVE).causes == ["unqualified"] * 3


def test_trials_are_recorded_and_replayed(project, provider):
    write_tests(project, TWO_TURN_TESTS)
    assert project.run_pytest("evals", "--eval-record").causes == [None] * 3
    write_tests(project, TWO_TURN_TESTS.replace('"other"', '"changed"').replace('(prompt) == "ok"', '(prompt) == "no"'))
    assert project.run().causes == ["check_failed", "check_failed", "recording_stale"]
    write_tests(project, TWO_TURN_TESTS.replace('"other"', '"changed"'))
    assert project.run("evals/test_turns.py", "--record", "--case=test_other").causes == [None]
    project.write("pytest.ini", "[pytest]\naddopts = -k other\nfilterwarnings = error\n")
    result = project.run("--json", env={"OPENAI_API_KEY": None})
    assert (result.exit_code, [trial["replies"] for trial in json.loads(result.stdout)["trials"]]) == (
        0,
        ["recorded"] * 3,
    )
    assert len(provider.calls) == 6


def test_selectors_and_shards_apply_to_python_scenarios(project, provider):
    write_tests(project, TWO_TURN_TESTS, candidates=["a", "b"], name="evals/build/test_turns.py")
    project.write_suite(candidates=[])

    def collect_item_names(*arguments):
        result = project.run_pytest(*arguments, "--eval-lane", "live", "--collect-only", "-q")
        return [line.partition("::")[2] for line in result.stdout.splitlines() if "::" in line] or result.exit_code

    assert collect_item_names("--eval-case", "test_turns", "--eval-candidate", "b") == [
        "test_turns/1[b]",
        "test_turns/2[b]",
    ]
    assert collect_item_names("-k", "other and not [b]", "--eval-repeats", "2") == ["test_other[a]", "test_other[a][2]"]
    assert collect_item_names("evals/build/test_turns.py::test_turns/2") == ["test_turns/2[a]", "test_turns/2[b]"]
    assert collect_item_names("evals/build/test_turns.py::test_turn") == 2
    shards = [project.run_pytest(*LIVE, "--eval-shard", f"{index}/2").trials for index in (1, 2)]
    assert len({(trial["scenario"], trial["row"], trial["candidate"]) for shard in shards for trial in shard}) == 8
    assert list(map(len, shards)) == [4, 4]


LEAKING_TESTS = """
    import logging, os, sys, warnings
    import pytest

    @pytest.fixture(scope="session")
    def answers():
        yield (answers := [])
        print(answers)
        raise OSError(answers)

    @pytest.mark.parametrize("prompt", ["CAN" + "ARY prompt"])
    def test_assert(eval_agent, answers, prompt, record_property, record_xml_attribute, record_testsuite_property):
        answer = eval_agent.say(prompt)
        answers.append(answer)
        print("printed", answer)
        print(answer, file=sys.stderr)
        os.system(f"echo {answer}")
        logging.error(answer)
        warnings.warn(answer)
        record_property("answer", answer)
        record_xml_attribute("answer", answer)
        record_testsuite_property("answer", answer)
        assert answer == "ok", answer

    def test_skip(eval_agent):
        pytest.skip(eval_agent.say("a"))

    def test_raise(eval_agent, answers, capsys):
        with capsys.disabled():
            print(answer := eval_agent.say("a"))
        raise ValueError(answer)
    """


@pytest.mark.parametrize("capture", ["fd", "no", "tee-sys"])
def test_prompts_and_answers_are_absent_from_ci_output(project, provider, capture):
    write_tests(project, LEAKING_TESTS)
    provider.reply = "CANARY"
    verbose_options = (
        "-vv",
        "-l",
        "-rA",
        f"--capture={capture}",
        "-o",
        "log_cli=true",
        "-o",
        "junit_logging=all",
        "--junitxml=out.xml",
        "--log-file=out.log",
    )
    result = project.run_pytest(*LIVE, *verbose_options, env={"CI": "1"})
    assert result.causes == ["check_failed", "not_applicable", "grader_error"], result.output
    files = b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert b"CANARY" not in files and "CANARY" not in result.output
    (suite,) = junitparser.JUnitXml.fromfile(str(project.root / "out.xml"))
    assert [case.name for case in suite] == ["test_assert/1[mini]", "test_skip[mini]", "test_raise[mini]"]


def test_answers_are_stored_only_in_private_transcript_when_ci_is_unset(project, provider):
    write_tests(project, LEAKING_TESTS)
    provider.reply = "CANARY"
    result = project.run_pytest(*LIVE, "-l", "-o", "junit_logging=all", "--junitxml=out.xml")
    assert "AssertionError: CANARY" in result.stdout
    assert "CANARY" not in (project.root / "out.xml").read_text() + project.read_report_text()
    transcript = project.run_cli("show", "--case", "test_assert").stdout
    assert "printed CANARY" in transcript and "= 'CANARY'" in transcript


def test_sigterm_interrupts_blocked_test_and_keeps_finished_trials(project, provider):
    write_tests(
        project,
        """
        import time

        def test_done(eval_agent):
            eval_agent.say("a")

        def test_hangs(eval_agent):
            eval_agent.say("a")
            open("hung", "w").close()
            time.sleep(600)

        def test_never(eval_agent):
            eval_agent.say("a")
        """,
    )
    process = project.start(*LIVE, program="pytest")
    wait_until(lambda: (project.root / "hung").exists() or process.poll() is not None)
    process.send_signal(signal.SIGTERM)
    result = project.wait_for_exit(process, timeout=60)
    assert (result.exit_code, result.causes, len(provider.calls)) == (143, [None, "cancelled", "cancelled"], 2)


def test_exitfirst_stops_model_calls(project, provider):
    write_tests(project, TWO_TURN_TESTS)
    provider.reply = MockReply("no")
    assert (project.run_pytest(*LIVE, "-x").exit_code, len(provider.calls)) == (3, 1)


def test_invalid_marks_are_rejected_before_model_calls(project, provider):
    write_tests(
        project,
        """
        import pytest

        @pytest.mark.eval_scenario(scrip=[], prompt="a", candidates=["mimi"], tools=[print])
        def test_turns(eval_agent, subtests):
            eval_agent.say("a")
        """,
    )
    result = project.run_pytest(*LIVE)
    assert (result.exit_code, provider.calls, result.stderr.count("evals/test_turns.py:3: ")) == (2, [], 5), (
        result.output
    )


def test_scenarios_are_skipped_without_lane_and_dependencies_are_not_imported(project):
    import_test = """
    def test_imports():
        import sys
        assert not {"pydantic", "aiohttp", "jinja2", "yaml"} & set(sys.modules)
        assert not {f"evallanes.{name}" for name in ("config", "parsing", "results")} & set(sys.modules)
    """
    write_tests(project, TWO_TURN_TESTS + import_test, name="evals/group/test_turns.py")
    project.write_suite()
    result = project.run_pytest("evals", "--strict-markers")
    assert (result.exit_code, "1 passed, 3 skipped" in result.stdout) == (0, True), result.output
    assert project.run_cli("check").exit_code == 0


def test_tests_in_suite_data_directories_are_not_imported(project):
    for name in ("work/test_a.py", "work/conftest.py", "task/tests/test_b.py", "task/conftest.py"):
        project.write(f"evals/{name}", "raise SystemExit('imported')")
    project.write("evals/task/task.toml", "")
    project.write_suite({"folder": "work", "script": [{"say": "ok"}]})
    assert project.run_pytest(*OFFLINE).exit_code == 0
    assert project.run_pytest("evals").exit_code == pytest.ExitCode.NO_TESTS_COLLECTED
    assert project.run().stdout.startswith("Run #2")


def test_pytest_evals_runs_lane_suites_outside_evals(project):
    write_tests(project, TWO_TURN_TESTS, name="more/test_turns.py")
    project.write("evals/test_excluded.py", TWO_TURN_TESTS)
    project.write_suite(candidates=[]).rename(project.root / "more/suite.yaml")
    project.write("lanes/live.yaml", {"suites": ["more"]})
    assert [trial["suite"] for trial in project.run_pytest(*LIVE).trials] == ["more/suite"] + ["more/test_turns"] * 3


def test_scenarios_are_collected_regardless_of_file_name_and_pytest_settings(project):
    write_tests(project, TWO_TURN_TESTS)
    write_tests(project, TWO_TURN_TESTS, name="evals/refunds.py")
    project.write("evals/helper.py", "def ask(eval_agent): ...\nraise SystemExit")
    project.write("pytest.ini", "[pytest]\npython_files = check_*.py\n")
    result = project.run_live(env={"PYTEST_ADDOPTS": "-k other"})
    assert [trial["suite"] for trial in result.trials] == ["refunds"] * 3 + ["test_turns"] * 3


def test_resume_detects_changed_conftest(project):
    write_tests(project, TWO_TURN_TESTS)
    project.write("conftest.py", "LIMIT = 1")
    scenarios = project.run_live().summary["scenarios"]
    project.write("conftest.py", "LIMIT = 2")
    result = project.run_live("--resume")
    assert (result.exit_code, "conftest.py: changed since run #1" in result.output) == (2, True), result.output
    assert project.run_live().summary["scenarios"] == scenarios, "a changed conftest.py must not reset scenario trends"


def test_cli_runs_python_scenarios_in_every_lane_directory(project):
    project.write("evals/candidates.yaml", {"candidates": [{"id": "model", "model": "openai/x"}]})
    project.write_suite({"script": [{"say": "ok"}]}, candidates=[])
    project.write("lanes/deterministic.yaml", {"suites": ["evals", "more"]})
    project.write("more/test_more.py", "def test_unscripted(eval_agent):\n    eval_agent.say('a')\n")
    result = project.run()
    assert (result.exit_code, result.causes) == (1, [None, "recording_missing"])


def test_exception_in_test_is_reported_with_type_and_location(project):
    write_tests(
        project,
        """
        import pytest

        @pytest.mark.eval_scenario(script=[{"say": "ok"}])
        def test_raises(eval_agent):
            eval_agent.say("a") + 1
        """,
    )
    result = project.run_pytest(*OFFLINE, env={"CI": "1"})
    assert (result.exit_code, result.causes) == (1, ["grader_error"])
    assert "check raised TypeError at test_turns.py:5" in result.stdout
