"""The entry point that every pytest run loads. Without `--eval-lane` it runs nothing. PYTEST_DONT_REWRITE"""

import re
import sys
from collections.abc import Generator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from evallanes.common.gc_tuning import reduce_gc_frequency
from evallanes.flags import RUN_FLAGS, get_argparse_settings
from evallanes.pytest_plugin.definitions import AGENT_KEY, MARKER, is_harbor_task_path

# No `lazy import` here: pytest reads every attribute of a plugin module, which would resolve it.
if TYPE_CHECKING:
    from evallanes.pytest_plugin.eval_agent import EvalAgent


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("evallanes", "evallanes: --eval-lane runs the suites in evals/")
    for name in RUN_FLAGS:
        group.addoption(f"--eval-{name}", **get_argparse_settings(name))
    group.addoption(
        "--eval-no-deselect", action="store_true", help="run the trials that pytest's hooks deselect or ignore too"
    )


def _is_enabled(config: pytest.Config) -> bool:
    return config.getoption("--eval-lane") is not None or bool(config.getoption("--eval-record"))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    # Each of xdist's workers would run, and pay for, the full matrix.
    if _is_enabled(config) and hasattr(config.option, "numprocesses"):
        config.option.numprocesses, config.option.dist, config.option.distload, config.option.tx = 0, "no", False, []
    return (yield)


class _NoRewriteFinder:
    """Imports evallanes without pytest's assertion rewriting, which takes seconds after each install."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("evallanes.") else None


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(**keys): a scenario's keys, for a test that takes eval_agent")
    if config.getoption("--eval-watch"):
        raise pytest.UsageError("--eval-watch: pytest cannot watch. Use `evallanes run --watch`.")
    if _is_enabled(config):
        reduce_gc_frequency()
        sys.meta_path.insert(0, _NoRewriteFinder)
        from evallanes.pytest_plugin.session import EvalSession

        if not config.pluginmanager.has_plugin("evallanes-session"):  # An experiment registers its own.
            config.pluginmanager.register(EvalSession(config), "evallanes-session")


@pytest.fixture
def eval_agent(request: pytest.FixtureRequest) -> EvalAgent:
    """An agent to drive turn by turn. The test runs as a trial for each candidate, and skips without --eval-lane."""
    if AGENT_KEY in request.node.stash:
        agent: EvalAgent = request.node.stash[AGENT_KEY]
        return agent
    if _is_enabled(request.config):
        pytest.fail("name eval_agent among the arguments of the test or of one of its fixtures", pytrace=False)
    pytest.skip("needs --eval-lane")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Ignore tests in a suite's data, which are for its agents and verifiers and must not be imported."""
    evals = next((directory for directory in collection_path.parents if directory.name == "evals"), None)
    if evals is None or _is_enabled(config):
        return None
    if is_harbor_task_path(collection_path):
        return True
    return (any(collection_path.rglob("*.py")) and collection_path in _find_suite_data(evals)) or None


@cache
def _find_suite_data(evals: Path) -> set[Path]:
    """Return the suite data under `evals`. Parsing needs slow imports, so it runs only if a suite may have data."""
    texts = (path.read_bytes() for path in evals.rglob("*.y*ml") if path.is_file())
    if not any(re.search(rb"\b(folder|repository)\W?\s*:", text) for text in texts):
        return set()
    from evallanes.config.discovery import scan_yaml_files
    from evallanes.config.project import Project

    return scan_yaml_files(Project(evals.parent), evals)[1]
