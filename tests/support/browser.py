"""Chromium, driven by Playwright. Import the fixtures `browser` and `tab` into a conftest.py."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from support.project import REPOSITORY, skip_if_missing

AXE = REPOSITORY / ".tools" / "axe" / "node_modules" / "axe-core" / "axe.min.js"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def launch_chromium(*flags):
    from playwright.sync_api import sync_playwright

    # The headless shell has the same rendering engine, and takes half the CPU time.
    if not (program := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        skip_if_missing("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*FLAGS, *flags])


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright's thread cannot run another event loop while it is open."""
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def tab(browser):
    """`tab(width=390, dark=True, scripts=False)` gives a Playwright page. The test fails if the page logs an error
    or requests a URL other than a file or loopback; remove expected errors from `page.errors`."""
    pages = []

    def open_page(*arguments, **options):
        pages.append(open_monitored_page(browser, *arguments, **options))
        return pages[-1]

    yield open_page
    for page in pages:
        page.context.close()
    assert [error for page in pages for error in page.errors] == []


def open_monitored_page(browser, width=1280, height=800, dark=False, scripts=True):
    context = browser.new_context(
        viewport={"width": width, "height": height},
        color_scheme="dark" if dark else "light",
        java_script_enabled=scripts,
    )
    page = context.new_page()
    page.errors = []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    context.route(_is_external_url, lambda route: (page.errors.append(route.request.url), route.abort()))
    return page


def _is_external_url(url):
    parts = urlsplit(url)
    return parts.scheme not in ("file", "data") and parts.hostname not in ("127.0.0.1", "localhost")


def find_accessibility_violations(page, *rules, disabled_rules=()):
    """Return serious and critical axe-core violations as (rule, markup) pairs, limited to `rules` if given."""
    if not AXE.exists():
        skip_if_missing("axe-core")
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{{AXE.read_text()}\n}}")
    options = {"resultTypes": ["violations"], "preload": False} | ({"runOnly": list(rules)} if rules else {})
    options["rules"] = {rule: {"enabled": False} for rule in disabled_rules}
    return page.evaluate(
        """async options => (await axe.run(options)).violations
            .filter(found => ["serious", "critical"].includes(found.impact))
            .flatMap(found => found.nodes.slice(0, 3).map(node => [found.id, node.html]))""",
        options,
    )


def follow_link(page, selector):
    """Click `selector`, and wait until the next page has loaded and run its scripts."""
    with page.expect_navigation():
        page.click(selector)


def get_visible_texts(page, selector):
    """Return the normalized text of each visible element that matches `selector`."""
    script = "nodes => nodes.filter(node => node.checkVisibility()).map(node => node.innerText)"
    return [" ".join(text.split()) for text in page.eval_on_selector_all(selector, script)]


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
