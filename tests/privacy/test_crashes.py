"""An unhandled exception in the harness or a plugin whose message contains private text."""

import pytest
from privacy.canaries import find_private_text, read_files

CRASHING_CONFTEST = """
    import asyncio, os
    from evallanes.execution.run import Run

    def raise_key_error(*_):
        raise KeyError(os.environ["PRIVATE_TEXT"])

    async def execute(self, listener):
        asyncio.get_running_loop().call_soon(raise_key_error, os.environ["PRIVATE_TEXT"])
        await asyncio.sleep(0.01)
        try:
            raise_key_error()
        except KeyError as error:
            raise ValueError(error) from error

    Run.execute = execute
    """


@pytest.mark.parametrize("entry_point", ["command", "pytest"])
def test_crash_in_ci_reports_type_and_location_without_message(project, entry_point):
    project.write_suite({"script": [{"say": "ok"}]})
    project.write("conftest.py", CRASHING_CONFTEST)
    arguments = {
        "command": ["-c", "import conftest, evallanes.cli.main as cli; cli.main()", "run"],
        "pytest": ["-m", "pytest", "-pevallanes", "evals", "--eval-lane=deterministic", "-l", "--junitxml=out.xml"],
    }
    process = project.start(*arguments[entry_point], program="python", env={"CI": "1", "PRIVATE_TEXT": "canaryAnswer"})
    output = "".join(process.communicate(timeout=120))
    assert process.returncode != 0 and "ValueError. The message is omitted in CI" in output and "in execute" in output
    assert find_private_text(output + read_files(*project.root.glob("out.xml"), project.root / ".evallanes")) == []
