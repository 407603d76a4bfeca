"""Python scenarios with users' fixtures and common pytest plugins."""

import importlib.util

import pytest
from support.project import API_KEY, skip_if_missing

CHAT_CANDIDATE = {"id": "chat", "model": "openai/gpt-test", "price": {"input": 1, "output": 1}}


def get_causes(result):
    return {trial["scenario"]: trial["cause"] for trial in result.trials}


def test_environment_of_fixtures_reaches_only_their_trial(project):
    project.write("evals/candidates.yaml", [{"id": "own", "agent": "python", "function": "agent.py:run"}])
    project.write(
        "agent.py",
        """
        import os

        REGION = os.environ["REGION"]

        def run(input):
            return {"input": input, "region": REGION, "env": dict(os.environ)}
        """,
    )
    project.write(
        "conftest.py",
        """
        import pytest

        collect_ignore = ["evals"]

        def pytest_collection_modifyitems(items):
            items.clear()

        @pytest.fixture(autouse=True)
        def region(monkeypatch):
            monkeypatch.setenv("REGION", "eu")

        @pytest.fixture
        def database():
            assert False, "no database"
        """,
    )
    project.write(
        "evals/test_env.py",
        f"""
        import os

        def test_sets(eval_agent, monkeypatch):
            monkeypatch.setenv("FLAG", "on")
            monkeypatch.setenv("UNCHANGED", "same")
            monkeypatch.setenv("COPY", "Bearer " + os.environ["OPENAI_API_KEY"])
            monkeypatch.setenv("OPENAI_BASE_URL", "http://other.test")
            reply = eval_agent.say({{"priority": 2}})
            output = eval_agent.output
            assert (output["input"], output["region"]) == ({{"priority": 2}}, "eu")
            assert (output["env"]["FLAG"], output["env"]["UNCHANGED"]) == ("on", "same")
            assert "{API_KEY}" not in reply and "other.test" not in reply

        def test_next(eval_agent):
            eval_agent.say([{{"role": "system", "content": "a"}}, {{"role": "user", "content": "b"}}])
            assert not {{"FLAG", "UNCHANGED", "COPY"}} & eval_agent.output["env"].keys()
            assert [message["role"] for message in eval_agent.messages] == ["system", "user", "assistant"]

        def test_import_fails(eval_agent, monkeypatch):
            monkeypatch.delenv("REGION")
            eval_agent.say("Hello.")

        def test_setup_fails(eval_agent, database):
            eval_agent.say("Hello.")
        """,
    )
    result = project.run_live(env={"UNCHANGED": "same"})
    assert get_causes(result) == {
        "test_sets": None,
        "test_next": None,
        "test_import_fails": "agent_not_started",
        "test_setup_fails": "grader_error",
    }


@pytest.mark.parametrize(
    ("plugin", "options"),
    [
        ("pytest_socket", ["--disable-socket"]),
        ("pytest_network", ["--disable-network"]),
        ("pytest_recording.plugin", ["--block-network"]),
    ],
)
def test_socket_blocking_plugin_blocks_only_test_code(project, provider, plugin, options):
    if not importlib.util.find_spec(plugin.partition(".")[0]):
        skip_if_missing(plugin)
    project.write("evals/candidates.yaml", [CHAT_CANDIDATE])
    project.write(
        "evals/test_blocked.py",
        f"""
        import socket
        import pytest

        def test_blocked(eval_agent):
            assert "ok" in eval_agent.say("Hello.")
            with pytest.raises(Exception) as error:
                socket.socket().connect(("127.0.0.1", {provider.url.rpartition(":")[2]}))
            assert not isinstance(error.value, OSError)
            eval_agent.say("Again.", wait=False)
        """,
    )
    result = project.run_pytest("evals", "--eval-lane=live", "-p", plugin, *options)
    assert get_causes(result) == {"test_blocked": None}, result.output
