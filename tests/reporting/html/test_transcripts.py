"""`evallanes show --web`."""

import json
import random
import shlex
import shutil
import stat
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from pyrage import x25519
from support.browser import find_accessibility_violations, has_horizontal_overflow
from support.project import API_KEY, REPOSITORY, Project
from support.provider import MockProvider, MockReply, RawResponse

from evallanes.reporting.transcript_viewer import data_files
from evallanes.reporting.viewer_command import TranscriptSource
from evallanes.results.trial import TrialResult

MARKUP = "</script><img src=x onerror=alert(1)>"
ROW_COUNT = 40
LARGE_ORDER_ID = 12345678901234567891
AGENT_SOURCE = """
    import json, os
    from functools import partial
    from urllib.request import Request, urlopen

    def run(model, message):
        key = os.environ["OPENAI_API_KEY"]
        messages = [{{"role": "system", "content": "Verify first."}}, {{"role": "user", "content": message}}]
        while True:
            body = json.dumps({{"model": model, "messages": messages}}).encode()
            headers = {{"authorization": "Bearer " + key, "content-type": "application/json"}}
            reply = json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)))
            messages.append(message := reply["choices"][0]["message"])
            if not message.get("tool_calls"):
                return message["content"]
            (call,) = message["tool_calls"]
            url = "{shop_url}/" + call["function"]["name"] + "/t0ken0123456789abcdef?q=query-canary"
            result = urlopen(url).read().decode()
            messages.append({{"role": "tool", "tool_call_id": call["id"], "content": result}})

    old, new = partial(run, "old"), partial(run, "new")
"""
DIFF_PROPERTY_SCRIPT = """pairs => pairs.filter(texts => {
    const sides = [0, 1].map(side => diffWords(texts, side));
    const join = parts => parts.map(part => part.text).join("");
    const [left, right] = sides.map(parts => join(parts.filter(part => !part.isChanged)).replaceAll(" ", ""));
    return left !== right || sides.some((parts, side) => join(parts) !== texts[side]);
})"""
CHAOS_COUNTERPART_SCRIPT = """() => {
    const { trials } = manifest.runs[0];
    trials.push({ ...trials[0], fault: "wake_race", label: "SKIP" }, { ...trials[0], fault: "stall" });
    return chooseCounterpart(trials[0]).label;
}"""
expect.set_options(timeout=90_000)


def build_reply(call, greeting):
    if call.model == "judge":
        return json.dumps({"reason": "It is curt.", "score": 0, "pass": False})
    if call.prompt == "Refund it.":
        replies = [
            MockReply("<think>reasoning-canary</think>Checking.", [("verify", {"email": "a@example.com"})]),
            MockReply(calls=[("refund", {"order": LARGE_ORDER_ID})], usage=(2000, 30), reasoning="reasoning-canary"),
            MockReply("Refunded to your card." if call.model == "old" else "Refunded to your account."),
        ]
        return replies[call.turn + (call.model == "new")]
    if (call.model, call.prompt) == ("new", "case 29"):
        return f"canary {MARKUP}\nsecond \u202eline"
    # The long answers fill more than one data file.
    return f"ok {greeting} {'word ' * 1000}end-of-{call.prompt.replace(' ', '-')}."


@pytest.fixture(scope="module")
def viewer_project(tmp_path_factory):
    """Run 1 has one row. Run 2 has all rows, and a user's own agent whose `new` model skips a tool call."""
    provider, shop = MockProvider(), MockProvider()
    project = Project(tmp_path_factory.mktemp("viewer"), provider)
    shop.reply = RawResponse(200, {"status": "Köln"})
    price = {"input": 1, "output": 1}
    candidates = [{"id": name, "model": f"openai/{name}", "price": price} for name in ("old", "new")]
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    project.write("evals/invoice.txt", "Total: 3")
    project.write_suite(
        project.write_dataset(ROW_COUNT),
        {
            "id": "history",
            "prompt": None,
            "messages": [*history, {"role": "user", "content": "Total?"}],
            "attachments": ["invoice.txt"],
            "expect": [{"judge": "Is polite."}],
        },
        candidates=[candidate | {"system": f"Be brief. {API_KEY}"} for candidate in candidates],
        judge={"model": "openai/judge", "price": price},
    )
    project.write("evals/agent.py", AGENT_SOURCE.format(shop_url=shop.url))
    project.write_suite(
        {"id": "refund", "tags": ["billing"], "prompt": "Refund it.", "expect": [{"tool_called": "verify"}]},
        candidates=[
            candidate | {"id": f"{name}-agent", "agent": "python", "function": f"agent.py:{name}"}
            for name, candidate in zip(("old", "new"), candidates, strict=True)
        ],
        name="agents",
    )
    provider.reply = lambda call: build_reply(call, "morning")
    project.run_live("--case", "case/1")
    provider.reply = lambda call: build_reply(call, "evening")
    result = project.run_live()
    assert result.outcomes.count("fail") == 4, result.output
    yield project
    provider.close()
    shop.close()


@pytest.fixture
def open_viewer(get_page):
    """Run `evallanes show --web` with `arguments` in `project`, and open the page that it names."""
    page = get_page(True)
    page.errors = []

    def open_page(project, *arguments, **options):
        result = project.run_cli("show", "--web", *arguments, **options)
        assert result.exit_code == 0, result.output
        page.output, page.path = result.stdout, project.root / result.stdout.splitlines()[0].partition(": ")[2]
        page.set_viewport_size({"width": 1400, "height": 800})
        page.emulate_media(color_scheme="light")
        page.goto("about:blank")
        page.goto(page.path.as_uri())
        page.wait_for_selector(".single", state="attached")
        return page

    yield open_page
    assert page.errors == []


def open_link(page, **parameters):
    page.goto(f"{page.path.as_uri()}#{urlencode(parameters)}")


def test_viewer_is_private_and_lists_searches_and_filters_every_trial(viewer_project, open_viewer):
    page = open_viewer(viewer_project)
    directory, status, names = page.path.parent, page.locator("#status"), page.locator(".row .name")

    assert page.output.startswith("42 of 42 cases of run #2: .evallanes/transcripts/index.html\n")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (directory, *directory.iterdir())} == {0o700, 0o600}
    content = "".join(path.read_text() for path in directory.iterdir())
    assert len(content) > 2 * data_files._CHUNK_BYTES
    assert [text for text in (API_KEY, "reasoning-canary", "query-canary") if text in content] == []
    assert "canary" not in viewer_project.read_report_text()
    assert page.locator(".row b").all_inner_texts()[:5] == ["FAIL"] * 4 + ["PASS"]
    expect(status).to_have_text("84 trials")

    for query, expected_names in [
        (f"END-OF-CASE-{ROW_COUNT}.", [f"case/{ROW_COUNT}"] * 2),
        ('"your account" köln', ["refund"]),
        ("curt", ["history"] * 2),
        ('"account your"', []),
        ("onerror=alert(1)", ["case/29"]),
    ]:
        page.fill("#search", query)
        expect(names).to_have_text(expected_names)
    expect(page.locator(".assistant .text")).to_have_text(f"canary {MARKUP}\nsecond \\u202eline")
    expect(page.locator(".assistant mark")).to_have_text("onerror=alert(1)")
    assert page.locator("img").count() == 0

    for name, value, count in [("tag", "billing", 2), ("suite", "suite", 82), ("candidate", "new", 41)]:
        page.click("#clear")
        page.select_option(f"#{name}", value)
        expect(status).to_have_text(f"{count} of 84 trials")
    page.click("[data-outcome=FAIL]")
    expect(names).to_have_text(["case/29", "history"])
    page.reload()
    expect(names).to_have_text(["case/29", "history"])


def test_trial_shows_its_conversation_checks_and_costs(viewer_project, open_viewer):
    page = open_viewer(viewer_project, "--open", "agents::refund[old-agent]")

    expect(page.locator(".step > .label")).to_have_text(["System prompt", "User", "Model output", "Agent"])
    expect(page.locator(".bubble")).to_have_text(["Verify first.", "Refund it.", "Checking.", "Refunded to your card."])
    refund = page.locator(".step.tool").last
    expect(refund.locator(".arguments > *")).to_have_text(["order", str(LARGE_ORDER_ID)])
    expect(refund.locator(".result .text")).to_have_text('{"status": "Köln"}')
    expect(refund.locator(".request")).to_contain_text("/refund/[id]200")
    assert refund.locator(".call span").all_inner_texts()[:4] == ["old", "2,000 in", "30 out", "$0.002"]

    open_link(page, run=2, trial="suite::history[old]")
    expect(page.locator(".fields dt")).to_have_text(["Expected", "Actual", "Judge"])
    expect(page.locator(".fields dd").last).to_have_text("It is curt.")
    assert page.locator(".bubble > .text").all_inner_texts()[:4] == ["Be brief. [key]", "Hi.", "Hello.", "Total?"]
    expect(page.locator(".attachments")).to_contain_text("invoice.txt")
    expect(page.locator(".fields")).not_to_contain_text("end-of-Hi")
    page.keyboard.press("e")
    expect(page.locator(".fields")).to_contain_text("end-of-Hi")

    open_link(page, run=7, trial="suite::history[old]")
    expect(page.locator("#content")).to_contain_text("does not contain suite::history[old] of run 7")


def test_candidates_and_runs_are_aligned_and_the_keyboard_navigates(viewer_project, open_viewer):
    page = open_viewer(viewer_project, "--open", "refund[new-agent]")

    page.keyboard.press("c")
    expect(page.locator(".different").first.locator(".marker")).to_have_text("First difference")
    expect(page.locator(".different:has(.absent) .card-title code")).to_have_text(["verify"])
    expect(page.locator(".equal .card-title code")).to_have_text(["refund", "refund"])
    expect(page.locator("del, ins")).to_have_text(["account", "card"])
    left, right = (cell.bounding_box() for cell in page.locator(".different").last.locator(".side").all())
    assert left["y"] == right["y"] and left["x"] < right["x"]
    page.keyboard.press("p")
    expect(page.locator(".different").last).to_be_focused()
    for width, color_scheme in [(1400, "light"), (390, "dark")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=color_scheme)
        assert not has_horizontal_overflow(page)
        assert page.locator("#detail").evaluate("element => element.scrollWidth <= element.clientWidth")
        assert find_accessibility_violations(page) == []
    page.click("#back")
    expect(page.locator("#detail")).to_be_hidden()
    page.set_viewport_size({"width": 1400, "height": 800})

    open_link(page, trial="suite::case/1[old]")
    page.select_option("#compare", label="vs. old · run #1 · PASS")
    expect(page.locator("del, ins")).to_have_text(["evening", "morning"])

    selected_row = page.locator(".row[aria-selected=true]")
    for key, expected_position in [("G", 84), ("k", 83), ("g", 1), ("j", 2), ("Escape", 2), ("ArrowDown", 3)]:
        page.keyboard.press(key)
        expect(selected_row).to_have_attribute("aria-posinset", str(expected_position))
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next or previous trial")
    page.keyboard.press("Escape")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()

    rng = random.Random(0)
    words = ["a ", "b ", "ab", "\n", "c. ", "退", "😀"]
    pairs = [["".join(rng.choices(words, k=rng.randrange(size))) for _ in range(2)] for size in [9] * 300 + [4000] * 2]
    assert page.evaluate(DIFF_PROPERTY_SCRIPT, pairs) == [], (
        "the parts must join to the text, and agree where unchanged"
    )


def test_options_select_trials_and_invalid_ones_are_rejected(viewer_project, open_viewer):
    trial = TrialResult("suite", "case", "7", "new", None, 1, "pass", None)
    command = TranscriptSource(("2",)).format_command(trial)
    page = open_viewer(viewer_project, *shlex.split(command)[2:], "--limit=2", "--compare=1")

    expect(page.locator("#title")).to_contain_text("case/7")
    expect(page.locator("#status")).to_have_text("4 trials")
    expect(page.locator(".limit-note")).to_contain_text("Only 2 of 42 cases")
    for arguments, env, message in [
        (["--web"], {"CI": "true"}, "Unset CI"),
        (["--web", "--open", "suite::refund[old]"], None, "has no attempt of"),
        (["--web", "--compare", "9"], None, "there is no run #9"),
        (["--compare", "1"], None, "Add --web"),
    ]:
        result = viewer_project.run_cli("show", *arguments, env=env)
        assert (result.exit_code, message in result.stderr) == (2, True), result.output


def test_viewer_opens_a_released_store(project, open_viewer):
    shutil.copytree(REPOSITORY / "tests/formats/1/stores", project.root / ".evallanes")
    trial = json.loads(project.run_cli("show", "1", "*", "--json").stdout)["trials"][0]

    page = open_viewer(project, "1")
    page.fill("#search", trial["transcript"]["answer"])

    expect(page.locator("#clear")).to_be_visible()
    expect(page.locator(".assistant .text").last).to_have_text(trial["transcript"]["answer"])


def test_viewer_says_that_a_transcript_was_pruned(project, open_viewer):
    shutil.copytree(REPOSITORY / "tests/formats/1/stores", project.root / ".evallanes")
    project.run_cli("prune", "--keep", "0")
    expect(
        open_viewer(project, "1").get_by_text("This transcript was deleted by evallanes prune").first
    ).to_be_visible()


def test_viewer_opens_an_archive_without_a_project(project, open_viewer):
    identity = x25519.Identity.generate()
    project.write_suite({"prompt": "Archived prompt."}, candidates=[{"system": "Archived system prompt."}])
    project.run_live(env={"CI": "true", "EVALLANES_TRANSCRIPT_RECIPIENTS": str(identity.to_public())})
    directory = project.root.with_name("downloads")
    directory.mkdir()
    shutil.copy(project.root / ".evallanes/transcripts.age", directory)
    (directory / "key.txt").write_text(str(identity))

    page = open_viewer(project, "--archive=transcripts.age", "--identity=key.txt", cwd=directory)

    expect(page.locator(".bubble")).to_have_text(["Archived system prompt.", "Archived prompt.", "ok"])
    assert sorted(path.name for path in directory.iterdir()) == ["key.txt", "transcripts.age"]
    assert stat.S_IMODE(page.path.parent.stat().st_mode) == 0o700
    assert page.evaluate(CHAOS_COUNTERPART_SCRIPT) == "PASS"
