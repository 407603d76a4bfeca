"""The workspace pages on PostgreSQL, with a worker paired through the Machines page."""

import re
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from playwright.sync_api import expect
from support.postgres import Postgres
from support.project import wait_until
from support.provider import HANG
from support.web import Server, click_button, click_link, save_screenshots, submit_twice

expect.set_options(timeout=90_000)
EVALUATION_PATHS = [f"/api/evaluations/{name}" for name in "abc"]


@pytest.fixture
def postgres():
    cluster = Postgres()
    yield cluster
    cluster.close()


def pair_worker_repeatedly(page):
    """Pair one worker with a double-click, a reload and Back, and return its `NAME=URL` assignment."""
    export_command = page.locator(".steps code").first
    page.get_by_label("Name").fill("host")
    submit_twice(page, "Pair")
    command = export_command.inner_text()
    page.reload()
    expect(export_command).to_have_text(command)
    page.go_back()
    page.get_by_label("Name").fill("host")
    click_button(page, "Pair")
    expect(export_command).to_have_text(command)
    click_link(page, "Watch it come online")
    expect(page.locator(".machine")).to_contain_text("has not connected yet")
    save_screenshots(page, "paired")
    return shlex.split(command)[1]


@pytest.mark.slow
def test_pages_report_delayed_and_offline_paired_worker(project, provider, postgres, tab):
    url, provider.reply = postgres.create_database("team"), lambda call: "ok" if call.prompt == "case 1" else HANG
    project.write_suite(project.write_dataset(2) | {"script": [{"say": "ok"}]})
    server = Server(project, "--url", "https://evals.example.invalid", env={"EVALLANES_DATABASE_URL": url})
    assert server.link.startswith("https://evals.example.invalid/sign-in?")
    api = server.api
    assert "Secure" in api.post("/sign-in", data={"token": server.token}).headers["set-cookie"]

    page = tab()
    page.goto(f"{server.address}/sign-in?token={server.token}&next=/machines")
    variable_name, _, worker_url = pair_worker_repeatedly(page).partition("=")
    assert psycopg.conninfo.conninfo_to_dict(worker_url)["password"] not in postgres.dump("team")
    page.goto("about:blank")
    project.run_cli("worker", "approve")
    worker = project.start("worker", env={variable_name: worker_url})
    selection = {
        "kind": "run",
        "worker": server.wait_for_ready_worker()["id"],
        "suites": ["suite"],
        "candidates": ["model"],
    }
    selection["digest"] = api.post("/api/previews", json=selection).json()["digest"]
    api.put("/api/evaluations/e", json=selection)

    def get_notices():
        return re.findall("<strong>(.*?)</strong>", api.get("/evaluations/e").text)

    with ThreadPoolExecutor(6) as pool:  # Submit each of three request ids twice, concurrently.
        responses = list(
            pool.map(lambda path: server.create_client(server.token).put(path, json=selection), EVALUATION_PATHS * 2)
        )
    numbers = [response.json()["number"] for response in responses]
    assert numbers[:3] == numbers[3:] and sorted(numbers[:3]) == [2, 3, 4]
    assert [api.post(f"{path}/cancel").json()["state"] for path in EVALUATION_PATHS] == ["cancelled"] * 3

    server.wait_for_text("/evaluations/e", "1 of 2 trials finished")
    assert get_notices() == []
    # Suspend the worker and backdate its timestamps. Terminating its connections releases its database locks.
    worker.send_signal(signal.SIGSTOP)
    with psycopg.connect(postgres.get_url("team"), autocommit=True) as database:
        database.execute(
            "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = %s", [selection["worker"]]
        )
        database.execute("UPDATE children SET reported_at = reported_at - 21")
        assert get_notices() == ["Monitoring delayed."]
        database.execute("UPDATE workers SET seen_at = seen_at - 46")
        assert get_notices() == ["Worker offline."]
    api.post("/evaluations/e/cancel")
    assert get_notices() == ["Worker offline.", "Cancel pending."]
    worker.send_signal(signal.SIGCONT)
    server.wait_for_text("/evaluations/e", "Open the report")
    assert "1 of 2 trials finished" in api.get("/evaluations/e").text

    results = api.get("/api/runs/1/results").json()
    uploaded = [api.post("/api/runs", json=results).json()["run"] for _ in range(2)]
    assert [(run["number"], run["previous"]) for run in uploaded] == [(2, 1), (2, 1)]
    publication = api.post("/api/runs/2/publications").json()
    assert (
        "No verdict: the run was interrupted"
        in server.create_client().get(publication["url"].partition(".invalid")[2]).text
    )
    assert api.post(f"/api/publications/{publication['id']}/revoke").json()["revoked_at"]
    assert api.delete(f"/api/tokens/{server.create_token('read')['id']}").status_code == 204

    api.put("/api/evaluations/revoked", json=selection)
    server.wait_for_text("/evaluations/revoked", "1 of 2 trials finished")
    worker.send_signal(signal.SIGINT)
    page.goto(f"{server.address}/machines")
    expect(page.locator(".machine")).to_contain_text(re.compile("OFFLINE.*It was stopped", re.DOTALL))
    save_screenshots(page, "stopped")
    click_button(page, "Revoke")
    click_button(page, "Yes, revoke")
    expect(page.locator("main")).to_contain_text("Revoked: host.")
    page.goto(f"{server.address}/evaluations/revoked")
    expect(page.get_by_role("heading", level=1)).to_have_text("1 of 2 trials finished")
    expect(page.get_by_role("status")).to_contain_text("The results of 1 finished trial never left host.")
    expect(page.locator("main")).not_to_contain_text("no trial was finished")
    save_screenshots(page, "revoked")
    (job_directory,) = project.root.glob(".evallanes/worker/*/revoked-*/0")
    (job_directory / "stop").touch()  # The stopped worker cannot stop its supervisor.
    wait_until((job_directory / "outcome.json").exists)

    postgres.kill()
    assert {api.get(path).status_code for path in ("/", "/api/runs", "/published/any/")} == {503}
    postgres.start()
    assert api.get("/").status_code == 200
