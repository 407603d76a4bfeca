import gc
import os
import shutil
import signal
import sys

import pytest
import support.lazy_sdks  # noqa: F401
from hypothesis import settings
from support.cli_forks import open_server_sockets
from support.coding_agents import AGENTS_BIN
from support.dependencies import format_install_summary, skip_if_missing
from support.project import Project
from support.provider import MockProvider

# A shell's background job ignores SIGINT, and would pass that on to every program under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # Imports and simulations allocate many objects but few reference cycles.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One worker more than there are cores, because tests also wait for timeouts and containers."""
    return os.process_cpu_count() + 1


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    if sys.platform == "linux":
        open_server_sockets()


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no core is idle at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/workspace/", "tests/workflows/")))


def pytest_collection_finish(session):
    """Exclude the imported modules from garbage collection, which would otherwise traverse them repeatedly."""
    gc.freeze()
    # Hypothesis cannot see the frozen object that refers to its generator.
    session.config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random`")


def pytest_terminal_summary(terminalreporter):
    if lines := format_install_summary(terminalreporter.stats.get("skipped", ())):
        terminalreporter.section("to enable the skipped tests")
        terminalreporter.line("\n".join(lines))


@pytest.fixture
def provider():
    mock = MockProvider()
    yield mock
    mock.close()


@pytest.fixture
def project(tmp_path, provider):
    instance = Project(tmp_path, provider)
    yield instance
    instance.close()


@pytest.fixture
def bubblewrap():
    """The path of `bwrap`."""
    return shutil.which("bwrap") or skip_if_missing("bubblewrap")


@pytest.fixture
def agents(project, request):
    """A project with the pinned programs and bubblewrap on its PATH."""
    if not (AGENTS_BIN / "pi-acp").exists():
        skip_if_missing("coding agents")
    bwrap = request.getfixturevalue("bubblewrap")
    project.env["PATH"] = f"{AGENTS_BIN}:{project.env['PATH']}:{bwrap.rpartition('/')[0]}"
    return project
