"""Records examples/support against its mock server, and replays it as a fresh clone in CI would."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from support.project import API_KEY, LAZY_SDK_IMPORTS, REPOSITORY

ORDERS_KEY = "orders_9f8Kq2LmZx71Vb"
PACKAGE_INIT = "src/support_agent/__init__.py"
COMPARED_FIELDS = ("scenario", "row", "outcome", "scores", "tags", "requests", "tool_calls", "usage", "user_turns")


@contextmanager
def run_mock_server(path):
    with subprocess.Popen([sys.executable, path, "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def copy_example(directory, *ignored_names):
    ignore = shutil.ignore_patterns(".env", ".evallanes", "*.db", *ignored_names)
    shutil.copytree(REPOSITORY / "examples/support", directory, dirs_exist_ok=True, ignore=ignore)


def summarize_trials(result):
    assert result.exit_code == 0, result.output
    return [{name: trial[name] for name in COMPARED_FIELDS} for trial in result.trials]


def read_trial_order(project):
    query = "SELECT position FROM attempts WHERE run = (SELECT max(run) FROM attempts) ORDER BY id"
    with closing(sqlite3.connect(project.root / ".evallanes/store.sqlite")) as store:
        return tuple(store.execute(query))


def test_support_example_replays_ten_times_in_shuffled_order_without_mocks_or_keys(project):
    copy_example(project.root, "*.recordings")
    project.write(PACKAGE_INIT, LAZY_SDK_IMPORTS)
    with run_mock_server(project.root / "mock_server.py") as url:
        project.write(".env", f"ORDERS_URL={url}\nORDERS_API_KEY={ORDERS_KEY}\n")
        recorded = project.run("--record", env={"OPENAI_BASE_URL": f"{url}/v1"})
    expected = summarize_trials(recorded)
    assert recorded.outcomes == ["pass"] * 5
    assert [metric["name"] for metric in recorded.results["metrics"]] == ["correctness", "faithfulness"]
    assert expected[-1]["user_turns"] == 2
    recorded_text = "".join(path.read_text() for path in project.root.glob("evals/*.recordings/*/*"))
    assert "Bearer __secret_" in recorded_text
    assert ORDERS_KEY not in recorded_text and API_KEY not in recorded_text

    clone = project.root.with_name("clone")
    copy_example(clone, "*.recordings")
    shutil.copytree(project.root / "evals", clone / "evals", dirs_exist_ok=True)
    project.root, project.report = clone, clone / ".evallanes/report"
    project.write(PACKAGE_INIT, LAZY_SDK_IMPORTS)
    orders = set()
    for seed in range(10):
        replayed = project.run("--seed", seed, "--concurrency", 1, env={"OPENAI_API_KEY": None, "CI": "true"})
        assert summarize_trials(replayed) == expected
        orders.add(read_trial_order(project))
    assert len(orders) > 3


def test_committed_recordings_of_support_example_replay_in_clone(project):
    copy_example(project.root)
    result = project.run(env={"OPENAI_API_KEY": None})
    assert (result.exit_code, result.outcomes) == (0, ["pass"] * 5), result.output
    sources = (REPOSITORY / "examples/support/src").rglob("*.py")
    assert not [path for path in sources if "evallanes" in path.read_text()]
