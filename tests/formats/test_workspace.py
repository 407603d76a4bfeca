"""A workspace database written by a release must open through the migrations. Never edit a `workspace-N` directory.

`workspace-1` is at revision 1. It contains an evaluation (run 1), an uploaded live run without a threshold (run 2) and
a publication of run 1. `responses/` contains what that release's API returned, and `published.html` what the
publication's link returned. The database has no tokens, and the link's secret was discarded.
"""

import hashlib
import json
import secrets
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.web import Server, open_shared_project

FROZEN_DIRECTORY = Path(__file__).with_name("workspace-1")
LINK_SECRET = secrets.token_urlsafe(32)


def drop_added_keys(actual, expected):
    """Return `actual` without the keys that `expected` does not have, since a later release may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: drop_added_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(drop_added_keys, actual, expected, strict=True))
    return actual


def load_released_response(api_path):
    return json.loads((FROZEN_DIRECTORY / "responses" / f"{api_path}.json").read_text())


def assert_response_matches(server, api_path, expected):
    response = server.api.get(f"/api/{api_path}")
    assert response.status_code == 200, response.text
    assert drop_added_keys(response.json(), expected) == expected


def start_server_on_copy(project):
    """Serve a copy of the frozen database in `project`, with the publication's secret set to `LINK_SECRET`."""
    project.write_suite({"id": "refund", "script": [{"say": "ok"}]})
    database_path = project.root / ".evallanes" / "workspace.sqlite"
    database_path.parent.mkdir(exist_ok=True)
    shutil.copyfile(FROZEN_DIRECTORY / "workspace.sqlite", database_path)
    with closing(sqlite3.connect(database_path, autocommit=True)) as connection:
        connection.execute("UPDATE publications SET digest = ?", (hashlib.sha256(LINK_SECRET.encode()).hexdigest(),))
    return Server(project)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_shared_project(tmp_path_factory.mktemp("workspace")) as (project, _):
        running_server = start_server_on_copy(project)
        yield running_server
        assert "Traceback" not in running_server.stop().stderr


@pytest.mark.parametrize(
    "api_path", ["evaluations", "evaluations/nightly-1", "runs/1/results", "runs/2/results", "publications"]
)
def test_api_returns_released_response(server, api_path):
    assert_response_matches(server, api_path, load_released_response(api_path))


def test_migration_changes_only_verdict_of_live_run_without_threshold(server):
    expected = load_released_response("runs")
    for live_run in (expected["runs"][0], expected["latest_complete"]):
        assert (live_run["series"], live_run["headline"]["verdict"]) == ("main live", "pass")
        live_run["headline"]["verdict"] = "no_threshold"
    assert_response_matches(server, "runs", expected)


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [
        ("/", "main live"),
        ("/evaluations", "/evaluations/nightly-1"),
        ("/evaluations/nightly-1", "suite::refund"),
        ("/machines", "worker-1"),
        ("/runs/1/", "greeting"),
        ("/runs/2/", "greeting"),
        ("/runs/1/share", "Run #1 is published"),
        ("/tokens", "Run #1"),
    ],
)
def test_page_shows_stored_data(server, path, expected_text):
    response = server.api.get(path)
    assert response.status_code == 200
    assert expected_text in response.text


def test_migration_copies_selection_and_exit_code_to_headline(server):
    headlines = [server.api.get(f"/api/runs/{number}").json()["headline"] for number in (1, 2)]
    assert [headline["exit_code"] for headline in headlines] == [1, 0]
    assert headlines[0]["selection"].startswith("evaluation ")


def test_published_report_is_byte_identical(server):
    response = server.create_client().get(f"/published/{LINK_SECRET}/")
    assert response.content == (FROZEN_DIRECTORY / "published.html").read_bytes()


def test_stored_worker_runs_new_evaluation_and_numbering_continues(project):
    server = start_server_on_copy(project)
    (released_worker,) = load_released_response("workers")
    # The stored capabilities are served until the worker publishes those of the new suite.
    server.wait_for_text("/api/workers", '"trials":1')
    request = {"kind": "run", "worker": released_worker["id"], "suites": ["suite"], "candidates": ["model"]}
    request["lane"] = "deterministic"
    request["digest"] = server.api.post("/api/previews", json=request).json()["digest"]

    assert server.api.put("/api/evaluations/nightly-2", json=request).json()["number"] == 2

    server.wait_for_text("/api/evaluations/nightly-2", '"run_number":3')
    assert server.api.get("/api/runs/3").json()["previous"] == 1
    assert "Traceback" not in server.stop().stderr
