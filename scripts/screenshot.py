"""Run by scripts/screenshot. A support agent's nightly runs, the last of which breaks two things and fixes one."""

import random
import tempfile
from pathlib import Path

from playwright.sync_api import Browser
from screenshot_viewer import run_support_suite
from support.browser import launch_chromium
from support.project import REPOSITORY, Project
from support.provider import MockProvider, MockReply

NIGHTS = 4
CANDIDATES = [
    {"id": "current", "model": "openai/mock-large", "price": {"input": 3, "output": 15}},
    {"id": "cheaper", "model": "openai/mock-small", "price": {"input": 0.8, "output": 4}},
    {"id": "local", "model": "openai/mock-tiny", "price": {"input": 0.1, "output": 0.4}},
]
SCENARIOS = ["refund-order", "cancel-subscription", "change-address", "escalate-to-human", "refuse-card-number"]
EARLIER_FAILURES = {("mock-small", "change-address"), ("mock-tiny", "escalate-to-human")}
LATEST_FAILURES = {("mock-small", "refund-order"), ("mock-tiny", "refund-order"), ("mock-tiny", "escalate-to-human")}
FAILING_ROW_COUNTS = {"mock-large": 0, "mock-small": 0, "mock-tiny": 1}
"""The number of leading dataset rows that each model always fails."""


def run_nights(project: Project, provider: MockProvider) -> None:
    scenarios = [{"id": name, "prompt": name, "expect": [{"contains": "done"}]} for name in SCENARIOS]
    questions = {"id": "policy-questions", **project.write_dataset(40), "expect": [{"number": 30}]}
    project.write_suite(*scenarios, questions, candidates=CANDIDATES, name="support")
    project.write("lanes/live.yaml", {"min_pass_rate": 0.975, "max_cost_usd": 5, "concurrency": 64})
    for night in range(1, NIGHTS + 1):
        failures = LATEST_FAILURES if night == NIGHTS else EARLIER_FAILURES
        provider.reply = lambda call, failures=failures, night=night: _build_reply(
            call.body["model"], call.prompt, failures, night
        )
        project.run_live(env={"EVALLANES_DATE": f"2027-01-{night:02}"})


def _build_reply(model: str, prompt: str, failures: set[tuple[str, str]], night: int) -> MockReply:
    rng = random.Random(f"{model} {prompt} {night}")
    is_failing_row = prompt.startswith("case ") and int(prompt.split()[1]) <= FAILING_ROW_COUNTS[model]
    text = "Sorry, that is 14 days." if is_failing_row or (model, prompt) in failures else "It is done, within 30 days."
    usage = rng.randint(1200, 2400), rng.randint(80, 300)
    return MockReply(text, usage=usage, delay=rng.uniform(0.02, 0.04) * len(model))


def capture_report(browser: Browser, provider: MockProvider, directory: Path) -> None:
    project = Project(directory, provider)
    run_nights(project, provider)
    page = browser.new_page(viewport={"width": 1200, "height": 868})
    page.goto((project.report / "index.html").as_uri())
    page.screenshot(path=REPOSITORY / "docs" / "report.png")


def capture_viewer(browser: Browser, provider: MockProvider, directory: Path) -> None:
    project = Project(directory, provider)
    run_support_suite(project, provider)
    page = browser.new_page(viewport={"width": 1440, "height": 1180})
    page.goto((project.root / ".evallanes" / "transcripts" / "index.html").as_uri())
    page.wait_for_selector(".conversation")
    page.keyboard.press("c")
    page.wait_for_selector(".marker")
    page.screenshot(path=REPOSITORY / "docs" / "viewer.png")


def main() -> None:
    provider = MockProvider()
    with launch_chromium("--disable-lcd-text") as browser:
        for capture in (capture_report, capture_viewer):
            with tempfile.TemporaryDirectory() as directory:
                capture(browser, provider, Path(directory))
    provider.close()


if __name__ == "__main__":
    main()
