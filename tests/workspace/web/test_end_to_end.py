"""End-to-end test of the workspace, with a real browser and worker."""

import asyncio
import json
import os
import re
import threading

import pytest
from playwright.sync_api import expect
from support import judging
from support.browser import find_accessibility_violations, has_horizontal_overflow
from support.project import API_KEY
from support.web import Server, click_button, click_link

CANARIES = ("canary-in-a-prompt", "canary-in-a-reply", "canary-in-a-log", "PRIVATE-REASON", API_KEY)
SCREENS_AUDITED_ELSEWHERE = ("report", "sampling-report", "sampling-ended", "share")
"""Covered by the report tests, or as part of another screen."""
expect.set_options(timeout=90_000)


def write_project(project):
    project.write("evals/rows.csv", "n\n1\n2\n3\n")
    project.write_suite(
        {"id": "refund", "dataset": "rows.csv", "prompt": "canary-in-a-prompt {{ n }}"},
        candidates=[{"id": name, "max_output_tokens": 100} for name in ("small", "<b>large</b>")],
        name="support",
    )
    log_record = {
        "model": "gpt-test",
        "prompt": "canary-in-a-log",
        "reply": "canary-in-a-log " * 4,
        "latency_seconds": 1,
    }
    project.write(
        "calls.jsonl", f"{json.dumps(log_record)}\n" * 3 + json.dumps(log_record | {"reply": "canary-in-a-log"})
    )
    project.write("evals/criteria.yaml", {"judge": judging.JUDGE})
    assert project.run_cli("worker", "approve", "--log", "production=calls.jsonl").exit_code == 0


def audit_screen(page, name):
    """Assert that `page` has no canary, accessibility violation or horizontal overflow.

    If EVALLANES_SCREENS is set, save screenshots with the prefix `name` in that directory.
    """
    assert not [canary for canary in CANARIES if canary in page.content()]
    screenshot_directory = os.environ.get("EVALLANES_SCREENS")
    if name in SCREENS_AUDITED_ELSEWHERE and not screenshot_directory:
        return
    assert find_accessibility_violations(page) == []
    for width, scheme in ((390, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        assert not has_horizontal_overflow(page), name
        if screenshot_directory:
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=f"{screenshot_directory}/{name}-{width}.png", full_page=True)


@pytest.mark.slow
def test_browser_flow_from_sign_in_to_link_revocation(project, provider, tab):
    unblock_calls = threading.Event()

    async def get_reply(call):
        if judging.is_judge_call(call):
            return judging.format_verdict()
        while call.prompt.endswith("3") and not unblock_calls.is_set():
            await asyncio.sleep(0.05)
        return "canary-in-a-reply" if call.prompt.endswith("2") else "canary-in-a-reply ok"

    provider.reply = get_reply
    write_project(project)
    server, page = Server(project), tab()
    heading = page.get_by_role("heading", level=1)

    page.goto(server.address)
    audit_screen(page, "sign-in")
    page.goto(server.link)
    expect(heading).to_have_text("Nothing has run yet")
    assert "token" not in page.url
    audit_screen(page, "empty")

    click_link(page, "Machines")
    expect(page.get_by_role("row", name="support")).to_contain_text(re.compile("READY.*[0-9a-f]{16}", re.DOTALL))
    audit_screen(page, "machines")
    click_button(page, "Run the no-model check")
    expect(heading).to_have_text("Ready for the live lane")
    assert provider.calls == []
    audit_screen(page, "check")

    click_link(page, "Start")
    expect(page.get_by_role("button", name="Start")).to_be_disabled()
    page.get_by_label("small").check()
    page.get_by_label("<b>large</b>").check()
    page.get_by_label("Repeats").fill("2")
    page.get_by_label("Cap, in USD").fill("0.5")
    expect(page.locator("#preview")).to_contain_text(
        re.compile(r"Trials\s*12\s*Worst-case cost\s*\$0\.\d+under a cap of \$0\.50")
    )
    audit_screen(page, "start")
    click_button(page, "Start")

    expect(heading).to_have_text("4 of 12 trials finished")
    expect(page.get_by_role("row", name="FAIL support::refund/2")).to_have_count(2)
    audit_screen(page, "evaluation")
    evaluation_url = page.url
    page.goto(server.address)
    expect(page.get_by_role("row", name="Evaluation")).to_contain_text(["State", re.compile(r"Evaluation 1\s*RUNNING")])
    page.goto(evaluation_url)
    unblock_calls.set()
    click_link(page, "Open the report")
    expect(heading).to_contain_text("8 of 12 trials passed")
    assert len(provider.calls) == 12
    audit_screen(page, "report")

    click_link(page, "Share")
    expect(heading).to_have_text("Run #1 is private")
    click_button(page, "Publish")
    link = page.locator(".notice code").inner_text()
    audit_screen(page, "share")
    anonymous_page = tab()
    anonymous_page.goto(link)
    expect(anonymous_page.get_by_role("heading", level=1)).to_contain_text("8 of 12 trials passed")
    assert (
        anonymous_page.evaluate("link => [...document.links].filter(a => !a.href.startsWith(link)).length", link) == 0
    )
    click_button(page, "Revoke")
    audit_screen(page, "revoke")
    click_button(page, "Yes, revoke")
    expect(heading).to_have_text("Run #1 is private")
    assert anonymous_page.reload().status == 404
    anonymous_page.errors.clear()

    click_link(page, "Start")
    click_link(page, "Sample recorded interactions")
    page.get_by_label("Length", exact=True).check()
    page.get_by_label("Length, at least").fill("30")
    page.get_by_label("A reply does not contain").fill("sorry\nas an AI")
    page.get_by_label("A judge finds that").fill("it is polite")
    page.get_by_label("Cap, in USD").fill("0.25")
    expect(page.locator("#preview")).to_contain_text(re.compile(r"Worst-case cost\s*\$0\.25"))
    audit_screen(page, "sampling-form")
    click_button(page, "Start")
    page.wait_for_url("**/evaluations/*")
    page.get_by_role("link", name="Open the report").wait_for()
    audit_screen(page, "sampling-ended")
    click_link(page, "Open the report")
    expect(heading).to_contain_text("3 of 4")
    audit_screen(page, "sampling-report")
    links = page.evaluate("[...document.links].map(link => link.href.split('#')[0])")
    assert [link for link in set(links) if not page.request.get(link).ok] == []
    sampling = page.request.get(f"{server.address}/api/runs/2/results").json()
    assert [(criterion["passed"], criterion["total"]) for criterion in sampling["cohorts"][0]["criteria"]][-1] == (4, 4)
    assert sampling["judge"]["cost_usd"] == pytest.approx((len(provider.calls) - 12) * 15e-6)

    click_link(page, "Access")
    page.get_by_label("Name").fill("nightly CI")
    page.get_by_label("Scope").select_option("upload")
    click_button(page, "Create the token")
    token = page.locator(".notice code").inner_text()
    audit_screen(page, "access")
    assert server.create_client(token).post("/api/runs", data=(project.report / "results.json").read_bytes()).ok
    # That file is one candidate's subset, so the trend needs another full run.
    assert (
        server.create_client(token)
        .post("/api/runs", data=page.request.get(f"{server.address}/api/runs/1/results").body())
        .ok
    )
    click_link(page, "History")
    expect(page.get_by_role("group", name="Runs").locator("tbody tr")).to_contain_text(["8/12", "4/6", "3/4", "8/12"])
    expect(page.get_by_role("img", name="Pass rate by run")).to_be_visible()
    audit_screen(page, "history")
    click_button(page, "Sign out")
    page.goto(evaluation_url)
    expect(heading).to_have_text("Sign in")

    server_result = server.stop()
    assert server_result.exit_code == 143
    database_bytes = b"".join(path.read_bytes() for path in project.root.glob(".evallanes/workspace.sqlite*"))
    for secret in (*CANARIES, token, link.split("/")[-2]):
        assert secret not in server_result.output
        assert secret.encode() not in database_bytes
