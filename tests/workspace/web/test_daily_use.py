"""Repeated forms, edited files, chaos runs, sampling errors and a stopped server, in a browser.

The steps share one test, because a server, its worker and a browser are slow to start.
"""

import copy
import json
import re
import signal
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect
from support.web import Server, click_button, click_link, save_screenshots, submit_twice
from workspace.worker.helpers import ROWS, create_worker_host, poll_until

expect.set_options(timeout=90_000)
LIVE_LANE = {"concurrency": 1, "max_cost_usd": 2}


@pytest.fixture
def host(tmp_path):
    with create_worker_host(tmp_path / "here") as instance:
        yield instance


def write_scripted_suite(project, reply="ok"):
    candidates = [{"id": name, "model": f"openai/{name}", "max_output_tokens": 1000} for name in ("first", "second")]
    project.write_suite({"script": [{"say": reply}]}, candidates=candidates, name="scripted")


def write_project(project):
    write_scripted_suite(project)
    project.write("lanes/live.yaml", LIVE_LANE)
    project.write("lanes/chaos.yaml", {"faults": ["rate_limit", "tool_error"], "fault_times": 9, "retries": 0})
    line = json.dumps({"model": "gpt-test", "prompt": "Hello.", "reply": "order 17"})
    project.write("calls.jsonl", f"{line}\n{line[:20]}\n{line}\n")
    project.write("graders/tone.py", "def is_polite(answer):\n    return True\n")
    project.write("evals/criteria.yaml", {"expect": [{"python": "../graders/tone.py:is_polite"}]})
    assert project.run_cli("worker", "approve", "--log", "calls=calls.jsonl").exit_code == 0


@pytest.mark.slow
def test_workspace_recovers_from_repeated_forms_edits_and_stops(host, tab):
    write_project(host.project)
    server, page = Server(host.project), tab()
    page.set_default_timeout(90_000)
    assert_sign_in_is_idempotent(server, page)
    assert_token_form_is_idempotent(server, page)
    assert_broken_live_lane_blocks_everything_but_check(host.project, server, page)
    assert_start_form_follows_edits(host.project, server, page)
    assert_chaos_run_has_real_verdict(host.project, server, page)
    assert_publish_form_is_idempotent(server, page)
    assert_uploads_keep_label_regrade_and_user_spend(server, page)
    assert_sampling_errors_name_cause(server, page)
    assert_cancelled_run_has_one_skip_count(host, server, page)
    assert_evaluation_continues_after_server_stops(host, server, page)


def connect_to_database(server):
    return closing(sqlite3.connect(server.project.root / ".evallanes/workspace.sqlite", timeout=30, autocommit=True))


def assert_not_stored(server, secret):
    for path in server.project.root.glob(".evallanes/workspace.sqlite*"):
        assert secret.encode() not in path.read_bytes()


def fetch_json(server, page, path):
    return page.request.get(f"{server.address}/api/{path}").json()


def click_start(page):
    click_button(page, "Start")
    page.wait_for_url("**/evaluations/*")


def reopen_start_form(page):
    click_link(page, "Edit and run again")
    page.wait_for_url("**/start?*")


def assert_sign_in_is_idempotent(server, page):
    page.goto(server.address)
    page.get_by_label("Token or link").fill(server.link)
    submit_twice(page, "Sign in")
    assert [token["kind"] for token in fetch_json(server, page, "tokens")] == ["session"]
    assert server.create_client().post("/sign-in", data={"token": server.link, "form_id": "other"}).status_code == 401


def assert_token_form_is_idempotent(server, page):
    def create_token():
        page.get_by_label("Name").fill("nightly")
        page.get_by_label("Scope").select_option("run")
        submit_twice(page, "Create the token")
        return page.locator(".notice code").inner_text()

    click_link(page, "Access")
    server.token = create_token()
    secret_url = page.url
    page.reload()
    expect(page.locator(".notice code")).to_have_text(server.token)
    page.go_back()
    assert server.token not in page.content()
    assert create_token() == server.token
    assert [token["name"] for token in server.api.get("/api/tokens").json()] == ["nightly", "Operator"]
    save_screenshots(page, "token")
    assert server.token not in server.api.get(secret_url).text  # Another credential cannot show it.
    assert_not_stored(server, server.token.removeprefix("evl_"))

    revoked_secret = create_token()  # A newly loaded form creates another token.
    assert revoked_secret != server.token
    for _ in range(2):
        assert server.api.post(f"/tokens/{page.url.partition('=')[2]}/revoke").status_code == 303
    page.go_back()
    assert create_token() not in (revoked_secret, server.token)
    with connect_to_database(server) as database:
        database.execute("UPDATE form_submissions SET expires_at = expires_at - 3601")
    page.reload()
    assert "evl_" not in page.content()


def assert_broken_live_lane_blocks_everything_but_check(project, server, page):
    click_link(page, "Machines")
    main = page.locator("main")
    expect(main).to_contain_text("Up to $2.00")
    project.write("lanes/live.yaml", "concurrency: 1\nmax_cost_usd: $2\n")
    expect(main).to_contain_text("lanes/live.yaml:2: 'max_cost_usd' must be a number")
    expect(main).not_to_contain_text(re.compile(r"READY|\$12"))
    save_screenshots(page, "broken-lane")
    selection = {"kind": "run", "worker": server.api.get("/api/workers").json()[0]["id"]}
    response = server.api.post("/api/previews", json=selection | {"suites": ["suite"], "candidates": ["first"]})
    assert response.status_code == 409 and "lanes/live.yaml:2" in response.text
    submit_twice(page, "Run the no-model check")
    expect(page.get_by_role("heading", level=1)).to_have_text("Not ready: 1 problem")
    with connect_to_database(server) as database:
        assert database.execute("SELECT count(*) FROM evaluations").fetchone() == (1,)


def assert_start_form_follows_edits(project, server, page):
    """The suites were never approved, so `approve --log` has left the local worker following their edits."""
    preview, start_button = page.locator("#preview"), page.get_by_role("button", name="Start")
    click_link(page, "Start")
    for label in ("scripted", "suite", "first", "second"):
        page.get_by_role("checkbox", name=re.compile(f"^{label}")).check()
    project.write("evals/scripted.yaml", "scenarios: [")
    project.write("lanes/live.yaml", LIVE_LANE)
    expect(preview).to_contain_text("The suite 'scripted' has errors")
    expect(start_button).to_be_disabled()
    save_screenshots(page, "start-broken")
    write_scripted_suite(project, "ok, edited")
    expect(preview).to_contain_text(
        re.compile(rf"opened this page: the suite 'scripted'.*Trials\s*{2 * ROWS + 2}", re.DOTALL)
    )
    save_screenshots(page, "start-changed")

    click_link(page, "History")
    page.go_back()
    expect(preview).to_contain_text(re.compile(rf"Trials\s*{2 * ROWS + 2}"))
    expect(start_button).to_be_enabled()

    # A click that precedes the refresh submits the digest of an earlier preview.
    start_button.evaluate("button => { button.form.elements.shown.value = 'earlier'; button.click() }")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was started")
    assert server.api.get("/api/evaluations").json()["total"] == 0
    page.get_by_label("Cap, in USD").fill("0")
    expect(preview).to_contain_text("The cap must be greater than 0.")
    page.get_by_label("Cap, in USD").fill("")


def assert_chaos_run_has_real_verdict(project, server, page):
    page.get_by_role("checkbox", name=re.compile("^suite")).uncheck()
    page.get_by_label("Lane").select_option("chaos")
    expect(page.locator("#preview")).to_contain_text(re.compile(r"Trials\s*4\s*Worst-case cost\s*\$0\.00"))
    submit_twice(page, "Start")
    expect(page.locator(".result")).to_contain_text(re.compile("FAILED.*exit code 1"))
    expect(page.get_by_role("heading", level=1)).to_have_text("2 of 2 trials finished")
    save_screenshots(page, "chaos")
    (evaluation,) = server.api.get("/api/evaluations").json()["evaluations"]
    actual, expected = (
        server.api.get("/api/runs/1/results").json(),
        project.run("evals/scripted.yaml", "--lane", "chaos"),
    )
    assert (evaluation["verdict"], evaluation["exit_code"]) == (expected.summary["verdict"], expected.exit_code)
    keys = "candidate", "fault", "outcome", "cause"
    assert [[trial[key] for key in keys] for trial in actual["trials"]] == [
        [trial[key] for key in keys] for trial in expected.trials
    ]
    click_link(page, "Open the report")
    expect(page.get_by_role("heading", level=1)).to_contain_text("The chaos lane failed")


def assert_publish_form_is_idempotent(server, page):
    click_link(page, "Share")
    submit_twice(page, "Publish")
    link = page.locator(".notice code").inner_text()
    page.reload()
    expect(page.locator(".notice code")).to_have_text(link)
    page.go_back()
    click_button(page, "Publish another link")
    expect(page.locator(".notice code")).to_have_text(link)
    save_screenshots(page, "share")
    assert len(server.api.get("/api/publications").json()) == 1
    assert server.create_client().get(link).status_code == 200
    assert_not_stored(server, link.split("/")[-2])


def assert_uploads_keep_label_regrade_and_user_spend(server, page):
    original = json.loads((server.project.report / "results.json").read_text())
    original["run"]["user_cost_usd"] = 0.25
    regrade = copy.deepcopy(original)
    regrade["run"] |= {"id": "regrade", "regraded_from": 41}
    regrade["history"]["runs"][-1]["number"] = 41

    def upload_results(results, label):
        page.goto(server.address)
        page.get_by_text("Add a run from CI").click()
        file = {"name": "results.json", "mimeType": "application/json", "buffer": json.dumps(results).encode()}
        page.get_by_label("Or choose a results.json").set_input_files(file)
        page.get_by_label("Label").fill(label)
        submit_twice(page, "Upload")
        return page.get_by_role("heading", level=1)

    expect(upload_results(regrade, "early")).to_contain_text("This is a regrade of an earlier run.")
    for label in ("branch", "main", "main"):
        uploaded_run = server.api.post("/api/runs", params={"label": label}, json=original).json()["run"]
        assert uploaded_run["series"] == f"{label} chaos"
    assert uploaded_run["number"] == 4
    expect(upload_results(regrade, "main")).to_contain_text("This is a regrade of #4.")
    page.goto(server.address)
    table = page.get_by_role("group", name="Runs")
    expect(table.locator("thead")).to_contain_text("Simulated user spend")
    expect(table.locator("tbody tr").first).to_contain_text(re.compile(r"#5.*regrade of #4.*\$0\.25", re.DOTALL))
    save_screenshots(page, "history")


def assert_sampling_errors_name_cause(server, page):
    status, preview = page.get_by_role("status"), page.locator("#preview")
    page.goto(f"{server.address}/start?kind=sample")
    page.get_by_label("A reply contains").fill("order \\d+\nrefund")
    page.get_by_label("Models").fill("gpt-tset")
    click_start(page)
    expect(status).to_contain_text(re.compile("calls.jsonl:2: not valid JSON.*Skip lines that cannot be read"))
    expect(page.locator("main")).not_to_contain_text("run the check")
    save_screenshots(page, "torn-line")

    reopen_start_form(page)
    page.get_by_label("Skip lines that cannot be read").check()
    click_start(page)
    expect(status).to_contain_text("no interaction has the model gpt-tset. Use a model that the logs have: gpt-test.")
    click_link(page, "Open the report")
    expect(page.locator("main")).to_contain_text("the logs have: gpt-test")
    expect(page.locator("main")).not_to_contain_text("contain no interaction")
    page.go_back()
    save_screenshots(page, "unknown-model")

    reopen_start_form(page)
    page.get_by_label("Models").fill("")
    click_start(page)
    click_link(page, "Open the report")
    expect(page.locator("main")).to_contain_text("below the pass mark on contains “refund”")
    expect(page.locator("main")).not_to_contain_text("contains-2")
    save_screenshots(page, "patterns")
    link = server.api.post("/api/runs/7/publications").json()["url"]
    assert "refund" not in server.create_client().get(link).text

    page.goto(f"{server.address}/start?kind=sample")
    server.project.write("graders/tone.py", "def is_polite(answer):\n    return False\n")
    expect(preview).to_contain_text("The log 'calls' changed since it was approved")


def start_live_evaluation(server, page):
    page.goto(f"{server.address}/start")
    for label in ("suite", "first", "second"):
        page.get_by_role("checkbox", name=re.compile(f"^{label}")).check()
    click_start(page)


def assert_cancelled_run_has_one_skip_count(host, server, page):
    start_live_evaluation(server, page)
    host.allow_calls(2)
    expect(page.get_by_role("heading", level=1)).to_have_text("2 of 12 trials finished")
    click_button(page, "Cancel")
    click_button(page, "Yes, cancel")
    expect(page.locator(".result")).to_contain_text("10 SKIP")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Skipped\s*10"))
    expect(page.get_by_role("group", name="Child runs").locator("tbody tr")).to_contain_text(["4 SKIP", "6 SKIP"])
    save_screenshots(page, "cancelled")
    poll_until(lambda: not host.provider.in_flight)
    host.block_calls()


def assert_evaluation_continues_after_server_stops(host, server, page):
    start_live_evaluation(server, page)
    host.allow_calls(1)
    server.process.send_signal(signal.SIGINT)
    host.project.wait_for_exit(server.process)
    expect(page.locator("#unreachable")).to_contain_text("Evaluations continue without it")
    page.goto("about:blank")
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]
    host.allow_all_calls()
    with connect_to_database(server) as database:
        poll_until(lambda: database.execute("SELECT seen_at FROM workers").fetchone() == (None,))  # It has exited.
        states = database.execute("SELECT state FROM children ORDER BY rowid DESC LIMIT 2").fetchall()
    assert states == [("completed",)] * 2
    assert list(host.count_paid_calls().values()) == [1] * 2 * ROWS
