"""Data stored by a release must load completely in every later release.

Never edit a numbered directory. For a new format, add a directory.
"""

import json
import shutil
from pathlib import Path

import pytest

COMMANDS_BY_OUTPUT_NAME = {
    "runs": ["runs"],
    "show": ["show", "1", "*"],
    "experiments": ["experiments"],
    "sample": ["sample", "--show", "1"],
}
LAUNCHER_SOURCE = """
import evallanes.version
evallanes.version.__version__ = {version!r}
from evallanes.cli.main import main
main()
"""


def drop_added_keys(actual, expected):
    """Return `actual` without the keys that `expected` does not have, since a later release may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: drop_added_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(drop_added_keys, actual, expected, strict=False))
    return actual


@pytest.mark.parametrize("frozen_directory", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def test_released_stores_results_and_recordings_load_without_data_loss(project, provider, frozen_directory):
    shutil.copytree(frozen_directory / "evals", project.root / "evals")
    shutil.copytree(frozen_directory / "stores", project.root / ".evallanes")

    for name, command in COMMANDS_BY_OUTPUT_NAME.items():
        expected = json.loads((frozen_directory / "printed" / f"{name}.json").read_text())
        assert drop_added_keys(json.loads(project.run_cli(*command, "--json").stdout), expected) == expected, name

    expected = json.loads((frozen_directory / "results.json").read_text())
    for source in ([], [frozen_directory / "results.json"]):
        shutil.rmtree(project.report, ignore_errors=True)
        assert drop_added_keys(project.run_cli("report", *source).results, expected) == expected

    # The bundle id includes the version, so the replay runs with the version of the frozen release.
    launcher = LAUNCHER_SOURCE.format(version=expected["run"]["bundle"]["the version of evallanes"])
    replayed = project.run_cli("-c", launcher, "run", program="python")
    assert replayed.summary["number"] == expected["run"]["number"] + 1
    assert replayed.outcomes == [trial["outcome"] for trial in expected["trials"]]
    assert ({trial["replies"] for trial in replayed.trials}, provider.calls) == ({"recorded"}, [])

    # The bundle id must not change for any other reason: stored trends are grouped by it.
    released_runs = json.loads((frozen_directory / "printed" / "runs.json").read_text())["runs"]
    (released_bundle_id,) = {run["bundle_id"] for run in released_runs if run["lane"] == "deterministic"}
    assert replayed.summary["bundle_id"] == released_bundle_id
