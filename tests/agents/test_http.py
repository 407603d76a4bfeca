import socket

from support.provider import HANG, RawResponse

TOKEN = "dummy-endpoint-token"


def build_http_candidates(url, **settings):
    return [{"agent": "http", "url": url, "model": None, "price": None, **settings}]


def test_http_responses_map_to_trial_causes(project, provider):
    replies = {
        "json": (RawResponse(200, {"answer": "ok", "cost_usd": 0.25}), None),
        "text": (RawResponse(200, "ok", content_type="text/plain"), None),
        "echo": (RawResponse(200, {"request": "ok"}), "no_answer"),
        "oversized": (RawResponse(200, "ok" * 9_000_000), "limit_exceeded"),
        "disconnected": (RawResponse(200, "ok", disconnect=True), "agent_crashed"),
        "error": (RawResponse(500, f"ok {TOKEN}"), "agent_crashed"),
        "unavailable": (RawResponse(503), "outage"),
        "unauthorized": (RawResponse(401), "unqualified"),
        "redirected": (RawResponse(307, headers={"location": f"{provider.url}/elsewhere"}), "unqualified"),
        "slow": (HANG, "timeout"),
    }
    provider.reply = lambda call: replies[call.body["prompt"]][0]
    project.write_suite(
        *({"id": name, "prompt": name, "timeout": 1 if name == "slow" else None} for name in replies),
        candidates=build_http_candidates(f"{provider.url}/chat", headers={"authorization": "Bearer ${TOKEN}"}),
    )
    result = project.run_live(env={"TOKEN": TOKEN})
    assert result.causes == [cause for _, cause in replies.values()], result.output
    assert [trial["cost_usd"] for trial in result.trials[:2]] == [0.25, None]
    assert [(call.path, call.headers["authorization"]) for call in provider.calls] == [
        ("/chat", f"Bearer {TOKEN}")
    ] * 10
    assert TOKEN not in result.output + project.read_report_text()


def test_custom_request_and_response_formats_work_through_proxy(project, provider):
    calls = [{"function": {"name": "refund", "arguments": '{"order": 17}'}}]
    provider.reply = RawResponse(200, {"data": [{"text": "ok"}], "steps": calls})
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        settings = {"body": {"input": ["{{ prompt }}"], "n": 1}, "answer": "data.0.text", "tool_calls": "steps"}
        project.write_suite(
            {"prompt": 'Say "hi"\n', "expect": [{"equals": "ok"}, {"tool_called": "refund"}]},
            candidates=build_http_candidates(
                f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}/chat", **settings
            ),
        )
        assert project.run_live().exit_code == 2
        assert project.run_live(env={"http_proxy": provider.url}).causes == [None]
    assert [call.body for call in provider.calls] == [{"input": ['Say "hi"\n'], "n": 1}]


def test_offline_run_replays_without_calling_endpoint(project, provider):
    provider.reply = RawResponse(200, {"answer": "ok"})
    candidates = build_http_candidates(f"{provider.url}/chat", body={"text": "{{ prompt }}", "thread": "{{ session }}"})
    project.write_suite({}, {"id": "scripted", "script": [{"say": "ok"}]}, candidates=candidates)
    assert project.run().causes == ["recording_missing"] * 2
    assert not provider.calls
    assert project.run("--record").exit_code == 0
    assert project.run().exit_code == 0
    project.write_suite({"prompt": "Changed."}, candidates=candidates)
    assert project.run().causes == ["recording_stale"]
    assert len(provider.calls) == 2
