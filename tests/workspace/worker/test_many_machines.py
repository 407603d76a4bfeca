"""A server and two workers on PostgreSQL. The steps share one test, because startup is slow."""

import base64
import gzip
import pickle
import re
import zlib

import psycopg
import pytest
from support.project import API_KEY
from support.web import Server
from workspace.worker.helpers import (
    ANSWER,
    PROMPT,
    ROWS,
    TRIAL_USD,
    WorkspaceClient,
    create_worker_host,
    get_child_states,
    poll_until,
)


class Fleet:
    def __init__(self, postgres, project, north, south):
        self.postgres, self.project, self.north, self.south = postgres, project, north, south
        self.url = postgres.create_database("fleet")
        self.start_server()
        for name, host in (("north", north), ("south", south)):
            pairing = self.api_client.api.post("/api/workers", json={"name": name}).json()
            assert pairing["worker"]["state"] == "waiting"
            host.id, host.url = pairing["worker"]["id"], pairing["database_url"]
            assert host.project.run_cli("worker", "approve", "--max-repeats", 2, "--max-cost", 1).exit_code == 0
            host.start_worker(host.url)

    def start_server(self):
        self.api_client = WorkspaceClient(Server(self.project, env={"EVALLANES_DATABASE_URL": self.url}))

    def execute_sql(self, statement, *values):
        with psycopg.connect(self.url) as connection:
            connection.execute(statement, values)


@pytest.mark.slow
def test_worker_lifecycle_from_pairing_to_revocation(postgres, project, tmp_path):
    with create_worker_host(tmp_path / "north") as north, create_worker_host(tmp_path / "south") as south:
        fleet = Fleet(postgres, project, north, south)
        assert_runs_survive_worker_server_and_database_kills(fleet)
        assert_worker_role_accesses_only_its_rows(fleet)
        assert_pairing_is_bound_to_one_worker(fleet)
        assert_host_loss_interrupts_child(fleet)
        assert_worker_enforces_local_approval(fleet, tmp_path / "unpickled")
        assert_completed_child_requires_all_trials(fleet)
        assert_cancellation_waits_for_worker(fleet)
        assert_revocation_stops_writes_and_spending(fleet)
        assert_database_has_no_private_data(fleet, tmp_path)


def assert_runs_survive_worker_server_and_database_kills(fleet):
    north, south, api_client = fleet.north, fleet.south, fleet.api_client
    api_client.start_evaluation("north-1", north.id)
    api_client.start_evaluation("north-waits", north.id, candidates=["first"])
    api_client.start_evaluation("south-1", south.id)
    north.allow_calls(1)
    south.allow_calls(1)
    api_client.wait_for_finished_trials("north-1", 1)
    assert api_client.get_evaluation("north-1")["monitoring"] == "live"
    (supervisor,) = north.find_supervisor_pids()

    north.kill_worker()
    north.allow_calls(2)
    fleet.execute_sql("UPDATE children SET reported_at = reported_at - 25 WHERE worker_id = %s", north.id)
    assert api_client.get_evaluation("north-1")["monitoring"] == "delayed"
    fleet.execute_sql("UPDATE workers SET seen_at = seen_at - 50 WHERE id = %s", north.id)
    view = api_client.get_evaluation("north-1")
    assert (view["state"], view["monitoring"], view["counts"]["finished"]) == ("running", "worker_offline", 1)
    assert api_client.create_preview(north.id)[1].status_code == 409
    north.start_worker(north.url)
    api_client.wait_for_finished_trials("north-1", 3)
    assert north.find_supervisor_pids() == [supervisor]
    assert api_client.get_evaluation("north-waits")["state"] == "queued"
    assert get_child_states(api_client.cancel_evaluation("north-waits")) == [("cancelled", None)]

    api_client.server.process.kill()
    north.allow_calls(4)
    south.allow_calls(6)  # Both workers reach their second candidate.
    fleet.start_server()
    api_client = fleet.api_client
    api_client.wait_for_finished_trials("north-1", 7)

    fleet.postgres.kill()
    north.allow_calls(5)
    south.allow_calls(2)
    poll_until(lambda: not north.find_supervisor_pids())
    fleet.postgres.start()
    south.allow_calls(3)

    for name, host in (("north-1", north), ("south-1", south)):
        view = api_client.wait_for_end(name)
        assert view["state"] == "completed"
        assert list(host.count_paid_calls().values()) == [1] * 2 * ROWS
        results = api_client.get_results(view)
        assert [(trial["row"], trial["candidate"], trial["outcome"]) for trial in results["trials"]] == [
            (str(row), candidate, "pass" if row < ROWS else "fail")
            for row in range(1, ROWS + 1)
            for candidate in ("first", "second")
        ]
        assert results["run"]["cost_usd"] == view["counts"]["charged_usd"] == pytest.approx(12 * TRIAL_USD)
        assert (results["run"]["cap_usd"], results["run"]["verdict"]) == (1, "no_threshold")
        page = api_client.api.get(f"/evaluations/{name}").text
        assert '<b class="SKIP">NO THRESHOLD</b>' in page and '<b class="PASS">PASSED</b>' not in page
        kinds = [event["kind"] for event in view["events"] if event["child"] == "first"]
        assert (kinds[0], kinds[-1], kinds.count("running"), kinds.count("pass")) == ("started", "ended", 6, 5)
        host.block_calls()
    assert api_client.get_evaluation("north-waits")["run_number"] is None
    assert api_client.api.get("/api/runs").json()["total"] == 2


def assert_worker_role_accesses_only_its_rows(fleet):
    north, south = fleet.north, fleet.south
    with psycopg.connect(north.url, autocommit=True) as connection:
        assert connection.execute("SELECT id FROM workers").fetchall() == [(north.id,)]
        assert connection.execute("SELECT DISTINCT worker_id FROM children").fetchall() == [(north.id,)]
        assert not connection.execute("UPDATE children SET state = 'failed' WHERE worker_id = %s", [south.id]).rowcount
        for statement in (
            *(f"SELECT 1 FROM {table}" for table in ("tokens", "runs", "publications", "evaluations")),
            "INSERT INTO tokens VALUES ('a', 'b', 'api', 'c', 'run', NULL, 0, NULL)",
            "UPDATE workers SET revoked_at = NULL",
            "UPDATE children SET planned = 1",
            "DELETE FROM children",
            f"SELECT 1 FROM {south.id}.workflow_status",
            f"CREATE TABLE {north.id}.more ()",
            f"UPDATE {north.id}.dbos_migrations SET version = 0",
            "CREATE ROLE another",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)


def assert_pairing_is_bound_to_one_worker(fleet):
    for host, message in ((fleet.north, "already running here"), (fleet.south, "first used by another machine")):
        result = host.project.run_cli("worker", env={"EVALLANES_WORKER_URL": fleet.north.url})
        assert result.exit_code == 2 and message in result.stderr


def assert_host_loss_interrupts_child(fleet):
    north, api_client = fleet.north, fleet.api_client
    api_client.start_evaluation("lost", north.id)
    north.allow_calls(2)
    api_client.wait_for_finished_trials("lost", 2)
    north.wait_for_call()
    north.kill_worker()
    north.kill_supervisors()
    poll_until(lambda: not north.provider.in_flight)
    north.allow_all_calls()
    north.start_worker(north.url)
    view = api_client.wait_for_end("lost")
    assert (view["state"], get_child_states(view)) == ("interrupted", [("interrupted", "lost"), ("completed", None)])
    assert list(north.count_paid_calls().values()) == [1] * (3 + ROWS)
    run, trials = (api_client.get_results(view)[key] for key in ("run", "trials"))
    assert [trial["candidate"] for trial in trials].count("first") == 2
    assert (run["planned"], run["tally"]["skipped"], run["verdict"], run["cost_usd"]) == (12, 4, "no_verdict", None)
    assert run["merge_problems"] == ["The run of first was interrupted after 2 of its 6 trials."]
    north.block_calls()


class _TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def assert_worker_enforces_local_approval(fleet, marker):
    """Modify queued jobs in the database while another run occupies the worker."""
    south, api_client = fleet.south, fleet.api_client
    api_client.start_evaluation("blocker", south.id, candidates=["first"])
    south.wait_for_call()
    south.project.write_suite(name="unapproved")
    edits = {
        "other-suite": ('[\\"suite\\"]', '[\\"unapproved\\"]'),
        "a-path": ('[\\"suite\\"]', '[\\"../evals/suite\\"]'),
        "more-repeats": ('\\"repeats\\":1', '\\"repeats\\":3'),
        "higher-cap": ('\\"max_cost_usd\\":1.0', '\\"max_cost_usd\\":5'),
        "a-command": ('\\"repeats\\":1', '\\"command\\":\\"true\\"'),
    }
    api_client.start_evaluation("pickled", south.id, candidates=["first"])
    pickled = base64.b64encode(pickle.dumps(_TouchOnUnpickle(marker))).decode()
    fleet.execute_sql(f"UPDATE {south.id}.workflow_input SET inputs = %s WHERE workflow_uuid = 'pickled'", pickled)
    fleet.execute_sql(
        f"UPDATE {south.id}.workflow_status SET serialization = 'py_pickle' WHERE workflow_uuid = 'pickled'"
    )
    for name, (old, new) in edits.items():
        api_client.start_evaluation(name, south.id, candidates=["first"])
        update_statement = (
            f"UPDATE {south.id}.workflow_input SET inputs = replace(inputs, %s, %s) WHERE workflow_uuid = %s"
        )
        fleet.execute_sql(update_statement, old, new, name)
    api_client.cancel_evaluation("blocker")
    for name in edits:
        assert get_child_states(api_client.wait_for_end(name)) == [("failed", "not_approved")], name
    assert len(south.provider.calls) == 1 and not marker.exists()
    with psycopg.connect(fleet.url) as connection:
        query = f"SELECT error FROM {south.id}.workflow_output WHERE workflow_uuid = 'pickled'"
        (error,) = connection.execute(query).fetchone()
    assert b"a worker never loads pickles" in base64.b64decode(error)  # DBOS uses the row's serialization format.
    south.block_calls()


def assert_completed_child_requires_all_trials(fleet):
    """Use the worker's role to report one child with half of its trials, and one with an unreadable record."""
    south, api_client = fleet.south, fleet.api_client
    (partial_record_path,) = south.project.root.glob(".evallanes/worker/*/south-1-*/0/record")
    api_client.start_evaluation("revoked", south.id)  # Occupies the worker until the revocation step.
    south.wait_for_call()
    api_client.start_evaluation("short", south.id, repeats=2)
    with psycopg.connect(south.url) as connection:
        update_statement = (
            "UPDATE children SET state = 'completed', record = %s WHERE evaluation_id = 'short' AND position = %s"
        )
        connection.cursor().executemany(update_statement, [(partial_record_path.read_bytes(), 0), (b"", 1)])
    view = api_client.wait_for_end("short")
    assert (view["state"], get_child_states(view), view["run_number"]) == (
        "failed",
        [("failed", "bad_record")] * 2,
        None,
    )


def assert_cancellation_waits_for_worker(fleet):
    north, api_client = fleet.north, fleet.api_client
    api_client.start_evaluation("cancelled", north.id)
    north.allow_calls(2)
    api_client.wait_for_finished_trials("cancelled", 2)
    north.worker.terminate()
    assert north.project.wait_for_exit(north.worker).exit_code == 0
    assert api_client.get_worker(north.id)["state"] == "offline"
    view = api_client.cancel_evaluation("cancelled")
    assert (view["state"], get_child_states(view)) == ("cancelling", [("cancelling", None), ("cancelled", None)])
    north.start_worker(north.url)
    view = api_client.wait_for_end("cancelled")
    results = api_client.get_results(view)
    assert (view["state"], results["run"]["verdict"]) == ("cancelled", "no_verdict")
    assert sum(trial["outcome"] != "skip" for trial in results["trials"]) == 2
    assert {model for model, _ in north.count_paid_calls()} == {"first"}


def assert_revocation_stops_writes_and_spending(fleet):
    south, api_client = fleet.south, fleet.api_client
    with psycopg.connect(south.url, autocommit=True) as connection:
        assert api_client.api.post(f"/api/workers/{south.id}/revoke").json()["state"] == "revoked"
        with pytest.raises(psycopg.OperationalError):
            connection.execute("UPDATE children SET state = 'completed'")
    with pytest.raises(psycopg.OperationalError, match="not permitted to log in"):
        psycopg.connect(south.url)
    assert get_child_states(api_client.wait_for_end("revoked")) == [
        ("interrupted", "revoked"),
        ("cancelled", "revoked"),
    ]
    result = south.project.wait_for_exit(south.worker)
    assert result.exit_code == 2 and "was revoked" in result.stderr
    poll_until(lambda: not south.find_supervisor_pids())
    assert len(south.provider.calls) == 1


def assert_database_has_no_private_data(fleet, temp_directory):
    dump = fleet.postgres.dump("fleet")
    blobs = [bytes.fromhex(hex_text) for hex_text in re.findall(r"\\\\x([0-9a-f]+)", dump)]
    text = dump + "".join((gzip if blob[0] == 0x1F else zlib).decompress(blob).decode() for blob in blobs)
    assert '"published_answer"' in text and "portable_json" in text
    passwords = [psycopg.conninfo.conninfo_to_dict(host.url)["password"] for host in (fleet.north, fleet.south)]
    for canary in (PROMPT, ANSWER, API_KEY, str(temp_directory), fleet.north.provider.url, "Traceback", *passwords):
        assert canary not in text
