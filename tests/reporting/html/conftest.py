from functools import cache

import pytest
from support import sample_runs
from support.browser import browser, open_monitored_page, tab  # noqa: F401
from support.project import Project
from support.provider import MockProvider


@pytest.fixture(scope="session")
def get_sample_project(tmp_path_factory):
    """Return a function that creates and caches the project of the sample run `name`."""
    provider = MockProvider()

    @cache
    def create_project(name):
        project = Project(tmp_path_factory.mktemp(name), provider)
        provider.calls.clear()
        getattr(sample_runs, f"create_{name}_report")(project, provider)
        return project

    yield create_project
    provider.close()


@pytest.fixture(scope="module")
def get_page(browser):  # noqa: F811
    """Cache one page with JavaScript and one without, because each new page starts a process."""
    return cache(lambda scripts: open_monitored_page(browser, scripts=scripts))


@pytest.fixture
def open_report(get_sample_project, get_page):
    """Open the first file that matches `pattern` in the report of the sample run `name`."""
    errors = []

    def open_page(name, pattern="index.html", url_suffix="", width=1280, height=800, dark=False, scripts=True):
        page = get_page(scripts)
        page.errors = errors
        page.set_viewport_size({"width": width, "height": height})
        page.emulate_media(color_scheme="dark" if dark else "light")
        page.goto(min(get_sample_project(name).report.glob(pattern)).as_uri() + url_suffix)
        return page

    yield open_page
    assert errors == []
