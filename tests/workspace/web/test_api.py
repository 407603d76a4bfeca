"""The workspace API and its access control, tested against one shared server."""

import copy
import json
import os
import re
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from urllib.parse import urljoin

import pytest
from support.project import BIN
from support.web import Server, open_shared_project

from evallanes.results.trend import Trend

CANARY = "sk-canary-in-request"
PUBLIC_ROUTES = {"/sign-in", "/sign-in/{name}", "/openapi.json", "/published/{secret}", "/published/{secret}/{name}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_shared_project(tmp_path_factory.mktemp("api")) as (project, _):
        scenarios = [{"id": name, "prompt": CANARY, "script": [{"say": f"ok {CANARY}"}]} for name in ("one", "two")]
        project.write_suite(*scenarios, {"id": "three", "script": [{"say": "no"}]})
        instance = Server(project)
        instance.results = project.run(env={"CI": "1"}).results
        yield instance
        assert "Traceback" not in instance.stop().stderr


def list_routes():
    """Return the application's (method, path) pairs, so that new routes are tested automatically."""
    from fastapi.routing import iter_route_contexts

    from evallanes.workspace.web.app import create_app

    routes = iter_route_contexts(create_app(None).routes)
    return sorted({(method, route.path_format) for route in routes for method in route.methods - {"HEAD"}})


def build_results(server, run_id, passed_count=2, **run_overrides):
    """Return a copy of `server.results` with the id `run_id`, in which the first `passed_count` trials pass."""
    results = copy.deepcopy(server.results)
    passed_trial, failed_trial = (
        next(trial for trial in results["trials"] if trial["outcome"] == outcome) for outcome in ("pass", "fail")
    )
    results["trials"] = [
        (passed_trial if index < passed_count else failed_trial) | {"scenario": trial["scenario"]}
        for index, trial in enumerate(results["trials"])
    ]
    results["run"]["tally"] |= {"passed": passed_count, "failed": 3 - passed_count}
    results["run"] |= {
        "id": run_id,
        **({"verdict": "pass", "exit_code": 0} if passed_count == 3 else {}),
        **run_overrides,
    }
    return results


def upload_results(server, results, label=""):
    return server.api.post("/api/runs", params={"label": label}, json=results)


def connect_to_database(server):
    return closing(
        sqlite3.connect(server.project.root / ".evallanes/workspace.sqlite", timeout=30, isolation_level=None)
    )


def create_session_client(server, token):
    browser = server.create_client()
    assert browser.post("/sign-in", data={"token": token}).status_code == 303
    return browser


def test_routes_require_token_and_writes_require_run_scope(server):
    revoked = server.create_token("run")
    server.api.delete(f"/api/tokens/{revoked['id']}")
    reader, browser = (
        server.create_client(server.create_token("read")["secret"]),
        create_session_client(server, server.token),
    )
    uploader = server.create_client(server.create_token("upload")["secret"])
    routes = [(method, path) for method, path in list_routes() if path not in PUBLIC_ROUTES]
    assert len(routes) > 35
    for method, template in routes:
        path = re.sub("{.*?}", "999999", template)
        anonymous = server.create_client().request(method, path)
        if method == "GET" and not path.startswith("/api/"):
            assert anonymous.headers["location"].startswith("/sign-in"), path
        else:
            assert anonymous.status_code == 401, path
        for invalid_token in ("evl_wrong", revoked["secret"]):
            assert server.create_client(invalid_token).request(method, path).status_code == 401, path
        may_read = path in ("/api/previews", "/sign-out") or (method == "GET" and not path.endswith("/tokens"))
        assert (reader.request(method, path).status_code != 403) == may_read, path
        assert (uploader.request(method, path).status_code != 403) == ((method, path) == ("POST", "/api/runs")), path
        if method != "GET":
            for origin in (
                {},
                {"Origin": "null"},
                {"Origin": "http://127.0.0.1:1"},
                {"Origin": server.address, "Sec-Fetch-Site": "same-site"},
            ):
                assert browser.request(method, path, headers=origin).status_code == 403, (path, origin)


def test_session_inherits_token_scope_and_ends_on_revocation(server):
    parent = server.create_token("run")
    child = server.create_token("read", client=server.create_client(parent["secret"]))
    browser, same_origin_headers = create_session_client(server, child["secret"]), {"Origin": server.address}
    assert browser.get("/").status_code == 200
    assert (
        "can only read" in browser.post("/tokens", data={"name": "x", "scope": "run"}, headers=same_origin_headers).text
    )
    assert child["secret"] not in server.api.get("/api/tokens").text

    assert server.api.delete(f"/api/tokens/{parent['id']}").status_code == 204
    assert server.create_client(child["secret"]).get("/api/runs").status_code == 401
    assert browser.get("/").status_code == 303


def test_sign_in_redirects_only_to_same_origin_paths(server):
    assert server.create_client().get("/runs/7/?a=b").headers["location"] == "/sign-in?next=%2Fruns%2F7%2F%3Fa%3Db"
    for requested_path, expected_location in {
        "/runs/7/": "/runs/7/",
        "//a.invalid": "/",
        "/\\a.invalid": "/",
        "/\t/a.invalid": "/",
    }.items():
        response = server.create_client().post("/sign-in", data={"token": server.token, "next": requested_path})
        assert response.headers["location"] == expected_location
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and server.token not in cookie
    assert (
        server.create_client().post("/sign-in", data={"token": server.token}, headers={"Origin": "null"}).status_code
        == 403
    )


def test_sign_in_link_is_single_use_and_expires_and_upload_token_only_uploads(server):
    link = server.project.run_cli("serve", "--link", "--port", server.address.rpartition(":")[2]).stdout.strip()
    token = server.project.run_cli("serve", "--upload-token", "nightly CI").stdout.strip()
    assert server.create_client(link.rpartition("=")[2]).get("/api/runs").status_code == 401
    with connect_to_database(server) as database:
        database.execute("UPDATE tokens SET expires_at = expires_at - 3601 WHERE kind != 'session'")
        assert server.create_client().get(link).status_code == 401
        database.execute("UPDATE tokens SET expires_at = expires_at + 3601 WHERE kind = 'link'")
    browsers = [server.create_client() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(lambda browser: browser.get(link).status_code, browsers))
    assert sorted(statuses) == [303, *[401] * 5]
    assert browsers[statuses.index(303)].get(link).headers["location"] == "/"

    assert server.create_client(token).post("/api/runs?label=ci", json=build_results(server, "ci")).status_code == 200
    assert "can only upload" in server.create_client(token).get("/api/runs").text
    assert server.create_client().post("/sign-in", data={"token": token}).status_code == 401


def test_responses_have_security_headers_and_docs_route_is_disabled(server):
    for client, path, status in (
        (server.create_client(), "/sign-in", 200),
        (server.create_client(), "/api/runs", 401),
        (server.create_client(), "/published/wrong/", 404),
        (server.api, "/docs", 404),
    ):
        response = client.get(path)
        assert response.status_code == status
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert (response.headers["x-content-type-options"], response.headers["cache-control"]) == (
            "nosniff",
            "no-store",
        )


def test_body_size_limit_applies_to_chunked_requests(server):
    oversized_body, json_headers = b" " * (2**20 + 1), {"Content-Type": "application/json"}
    for body in (oversized_body, iter([oversized_body[:9], oversized_body[9:]])):
        assert server.api.post("/api/previews", data=body, headers=json_headers).status_code == 413
    assert server.create_client().post("/sign-in", data={"token": "x" * 2**20}).status_code == 413
    padded_body = oversized_body + json.dumps(build_results(server, "large")).encode()
    assert server.api.post("/api/runs?label=large", data=iter([padded_body])).status_code == 200


def test_error_responses_do_not_echo_request(server):
    worker = server.wait_for_ready_worker()["id"]
    valid_body = {"kind": "run", "worker": worker, "suites": ["suite"], "candidates": ["model"]}
    sampling = {"kind": "sample", "worker": worker, "log": "log"}
    bodies = [
        valid_body | {name: CANARY} for name in ("kind", "worker", "repeats", "lane", "digest", "base_url", CANARY)
    ]
    bodies += [
        valid_body | {"suites": [CANARY]},
        valid_body | {"candidates": [{CANARY: CANARY}]},
        sampling | {"log": CANARY},
    ]
    bodies += [
        sampling | {"criteria": [criterion]} for criterion in (CANARY, {CANARY: 1}, {"length": CANARY}, {"id": CANARY})
    ]
    responses = [server.api.post("/api/previews", json=body) for body in bodies]
    responses += [
        server.api.get(path + CANARY) for path in ("/api/runs/", "/?before=", "/evaluations/", "/sign-in?token=")
    ]
    responses.append(server.api.post("/api/check", data="{" + CANARY, headers={"Content-Type": "application/json"}))
    for response in responses:
        assert 400 <= response.status_code < 500 and CANARY not in response.text, response.request.body


def test_submission_is_idempotent_and_rejects_stale_digest(server):
    selection = {
        "kind": "run",
        "worker": server.wait_for_ready_worker()["id"],
        "suites": ["suite"],
        "candidates": ["model"],
    }
    selection["lane"] = "deterministic"
    preview = server.api.post("/api/previews", json=selection).json()
    assert (preview["trials"], preview["worst_case_usd"]) == (3, 0)
    assert server.api.put("/api/evaluations/once", json=selection | {"digest": "0" * 16}).status_code == 409
    form = selection | {"request_id": "once", "shown": "another selection", "start": ""}
    assert "Nothing was started" in server.api.post("/start", data=form).text
    assert server.api.get("/api/evaluations").json()["total"] == 0

    selection["digest"] = preview["digest"]
    check = server.api.put("/api/evaluations/no-number", json={"kind": "check", "worker": selection["worker"]})
    assert check.json()["number"] is None
    first, duplicate = (server.api.put("/api/evaluations/once", json=selection).json() for _ in range(2))
    assert first["number"] == duplicate["number"] == 1
    assert server.api.put("/api/evaluations/once", json=selection | {"repeats": 2}).status_code == 409


def test_check_endpoint_matches_cli_output(server):
    response = server.api.post("/api/check", json={"worker": server.wait_for_ready_worker()["id"]})
    assert response.json() == json.loads(server.project.run_cli("check", "--json", env={"CI": "1"}).stdout)


def test_uploads_are_deduplicated_and_compared_within_series(server):
    other_model = [server.results["run"]["candidates"][0] | {"model": "openai/other"}]
    result_files = [
        build_results(server, "a"),
        build_results(server, "b", 3),
        build_results(server, "c", 1),
        build_results(server, "d", 1),
    ]
    result_files += [
        build_results(server, "e", candidates=other_model),
        build_results(server, "f", status="killed"),
        build_results(server, "g"),
    ]
    numbers = []
    for results in result_files:
        numbers.append(upload_results(server, results, "main").json()["run"]["number"])
        upload_results(server, build_results(server, f"other series {len(numbers)}"), "a pull request")
    assert upload_results(server, result_files[0], "main").json()["url"] == f"{server.address}/runs/{numbers[0]}/"

    listing = server.api.get("/api/runs", params={"series": "main deterministic"}).json()
    runs, (a, b, c, d, e, f, g) = listing["runs"][::-1], numbers
    assert (listing["total"], listing["latest_complete"]["number"]) == (7, g)
    assert [(run["number"], run["previous"]) for run in runs] == list(
        zip(numbers, [None, a, b, c, d, e, e], strict=True)
    )
    expected_movements = ["first run", f"+1 passed vs #{a}", f"-2 passed vs #{b}", f"same as #{c}", "partial run", None]
    assert [run["movement"] for run in runs] == [*expected_movements, "partial run"]
    older_page = server.api.get("/api/runs", params={"series": "main deterministic", "before": c, "limit": 1}).json()
    assert [(run["number"], run["previous"]) for run in older_page["runs"]] == [(b, a)]
    assert server.api.get(f"/api/runs/{c}/results").json()["run"]["number"] == c

    killed_run_number = upload_results(server, build_results(server, "h", status="killed"), "main").json()["run"][
        "number"
    ]
    page = server.api.get("/", params={"series": "main deterministic"}).text
    assert f"Run #{killed_run_number}</a> (main deterministic) was killed" in page
    assert re.findall(r"<title>#(\d+): ", page) == [str(number) for number in numbers if number != f]


def test_inconsistent_upload_is_rejected(server):
    valid_results = build_results(server, "invalid")
    shard = {"index": 1, "count": 2, "run_planned": 6, "agreed": {}, "ranks": [0, 1, 2]}
    passing_results = build_results(server, "invalid", 3)
    first_trial, *other_trials = passing_results["trials"]
    trial_with_failed_check = first_trial | {"checks": [first_trial["checks"][0] | {"passed": False}]}
    interrupted_results = build_results(server, "invalid", 3, min_scored=0.5, tally={"passed": 2, "skipped": 1})
    interrupted_results["trials"][0] |= {"outcome": "skip", "cause": "cancelled"}
    disguised_failure = build_results(server, "invalid", 3, min_scored=0.5, tally={"passed": 2, "skipped": 1})
    disguised_failure["trials"][0] |= {"outcome": "skip", "cause": "check_failed"}
    relabelled = build_results(server, "invalid", 3) | {
        "trials": [trial | {"outcome": "pass"} for trial in valid_results["trials"]]
    }
    for body, expected_message in (
        (json.dumps(valid_results)[:-9], "truncated"),
        (json.dumps({CANARY: 1}), "not a results.json"),
        (json.dumps(valid_results | {"trials": valid_results["trials"][:2]}), "2 of its 3 planned"),
        (
            json.dumps(build_results(server, "invalid", verdict="pass")),
            "passing verdict that its trials do not support",
        ),
        (
            json.dumps(build_results(server, "invalid", 3) | {"trials": valid_results["trials"]}),
            "counts that do not match its trials",
        ),
        (json.dumps(relabelled), "reports a failed trial as passed"),
        (
            json.dumps(passing_results | {"trials": [trial_with_failed_check, *other_trials]}),
            "reports a failed trial as passed",
        ),
        (json.dumps(interrupted_results), "has the status 'complete', but its trials imply 'interrupted'"),
        (json.dumps(disguised_failure), "outcome does not match its cause"),
        (
            json.dumps(build_results(server, "invalid", 3, status="killed")),
            "passing verdict that its trials do not support",
        ),
        (
            json.dumps(passing_results | {"trials": [first_trial | {"cost_usd": 0.01}, *other_trials]}),
            "total cost below the sum",
        ),
        (
            json.dumps(passing_results | {"trials": [first_trial | {"judge_cost_usd": 0.01}, *other_trials]}),
            "total cost below the sum",
        ),
        (
            json.dumps(build_results(server, "invalid", 3) | {"trials": valid_results["trials"][:1] * 3}),
            "duplicate trial",
        ),
        (json.dumps(build_results(server, "invalid", shard=shard)), "evallanes merge"),
        (json.dumps(build_results(server, "invalid", seconds=float("inf"))), "not finite"),
    ):
        response = server.api.post("/api/runs?label=invalid", data=body)
        assert response.status_code == 422 and expected_message in response.json()["detail"], expected_message
    assert server.api.get("/api/runs", params={"series": "invalid deterministic"}).json()["total"] == 0

    results_with_prompts = valid_results | {"trials": [trial | {"prompt": CANARY} for trial in valid_results["trials"]]}
    report_path = server.api.post("/runs", files={"results": json.dumps(results_with_prompts)}).headers["location"]
    assert CANARY not in server.api.get(f"/api{report_path}results").text


def test_published_report_is_complete_and_excludes_private_data(server):
    trend = asdict(Trend(previous_date="1999-09-09"))
    result_files = [build_results(server, f"p{passed_count}", passed_count, trend=trend) for passed_count in (3, 1)]
    previous_number, number = (
        upload_results(server, results, "hidden").json()["run"]["number"] for results in result_files
    )
    private_page = server.api.get(f"/runs/{number}/").text
    assert f"run #{previous_number}" in private_page and "1999-09-09" in private_page
    first, second = (server.api.post(f"/api/runs/{number}/publications").json() for _ in range(2))
    anonymous_client, pending_urls, visited_urls = server.create_client(), {first["url"]}, set()
    while pending_urls:
        visited_urls.add(url := pending_urls.pop())
        response = anonymous_client.get(url)
        assert response.status_code == 200 and url.startswith(first["url"]), url
        assert not [text for text in (CANARY, "hidden deterministic", "1999-09-09") if text in response.text], url
        assert not re.search(rf"[Rr]un #{previous_number}\b", response.text)
        links = (
            re.findall(r'(?:href|src)="(?!data:)([^"#]+)', response.text)
            if "html" in response.headers["content-type"]
            else []
        )
        pending_urls |= {urljoin(url, link) for link in links} - visited_urls
    assert len(visited_urls) > 8
    assert server.address + anonymous_client.get(first["url"].rstrip("/")).headers["location"] == first["url"]

    server.api.post(f"/api/publications/{first['id']}/revoke")
    assert {anonymous_client.get(url).status_code for url in visited_urls} == {404}
    assert anonymous_client.get(first["url"]).text == anonymous_client.get("/published/never/").text
    assert anonymous_client.get(second["url"]).status_code == 200
    publications = server.api.get("/api/publications", params={"run": number}).json()
    assert [bool(publication["revoked_at"]) for publication in publications] == [False, True]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server):
    """Database triggers prevent the fuzzer from revoking its own token and the worker.

    EVALLANES_EXAMPLES sets the example count and supplies approved profile names, so that evaluations start.
    """
    max_examples, worker = os.environ.get("EVALLANES_EXAMPLES"), server.wait_for_ready_worker()["id"]
    upload_results(server, build_results(server, "fuzzing"), "fuzzing")
    schema = server.create_client().get("/openapi.json").json()
    for name in ("RunRequest", "SamplingRequest", "CheckRequest") if max_examples else ():
        fields = schema["components"]["schemas"][name]["properties"]
        fields["worker"] = {"const": worker}
        for key, approved_name in {"suites": "suite", "candidates": "model"}.items():
            if key in fields:
                fields[key] = {"enum": [[approved_name], []]}
    server.project.write("openapi.json", json.dumps(schema))
    with connect_to_database(server) as database:
        database.executescript("""
            CREATE TRIGGER keep_token BEFORE DELETE ON tokens WHEN old.name = 'a run token'
                BEGIN SELECT RAISE(IGNORE); END;
            CREATE TRIGGER keep_worker BEFORE UPDATE OF revoked_at ON workers BEGIN SELECT RAISE(IGNORE); END;
        """)
    command = [BIN / "schemathesis", "run", "openapi.json", f"--url={server.address}", "--seed=1", "--no-color"]
    command += [f"--header=Authorization: Bearer {server.token}", f"--max-examples={max_examples or 5}"]
    command += ["--checks=not_a_server_error,status_code_conformance,response_schema_conformance"]
    command += ["--request-timeout=300"] if max_examples else ["--phases=fuzzing"]
    result = subprocess.run(command, cwd=server.project.root, env=server.project.env, capture_output=True, text=True)
    print(result.stdout)
    assert result.returncode == 0
    assert server.api.get(f"/api/workers/{worker}").json()["state"] == "online"
