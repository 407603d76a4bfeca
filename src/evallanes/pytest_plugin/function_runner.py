"""Runs a test function with its fixtures and suppresses its report, which would contain the agent's output."""

import asyncio
import inspect
import logging
import os
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from copy import replace
from functools import partial

import pytest
from _pytest.junitxml import xml_key
from _pytest.runner import runtestprotocol

from evallanes.common.errors import is_archive_enabled, is_private_output_allowed
from evallanes.common.temp_directories import create_anonymous_file
from evallanes.planning.plan import Plan
from evallanes.pytest_plugin.definitions import AGENT_KEY
from evallanes.pytest_plugin.environment_overrides import EnvironmentTracker
from evallanes.pytest_plugin.eval_agent import EvalAgent
from evallanes.pytest_plugin.network_patches import NetworkPatches
from evallanes.pytest_plugin.thread_bridge import TestOutcome, ThreadBridge, TrialEndedError
from evallanes.pyworker.runtime.exceptions import describe_exception

_MAX_OUTPUT_CHARACTERS = 100_000


class FunctionRunner:
    """The pytest plugin that runs test functions as attempts. It is registered for the duration of the run."""

    def __init__(self, config: pytest.Config, plan: Plan) -> None:
        self.is_in_test = False
        self._environment = EnvironmentTracker(plan)
        self._network_patches = NetworkPatches(calls_providers=plan.options.lane.is_live)
        self._network_patches.suspend()
        self._bridge: ThreadBridge | None = None
        self._config = config
        self._is_public = not is_private_output_allowed()
        self._running_item: pytest.Function | None = None
        self._expected_function: pytest.Function | None = None
        """The next test, for which class, module and session fixtures were kept."""
        self._outcomes: list[TestOutcome] = []
        self._output: list[str] = []
        if self._is_public and is_archive_enabled():
            _move_capture_files_to_memory(config)

    def run_test(self, bridge: ThreadBridge, function: pytest.Function, next_function: pytest.Function | None) -> None:
        """Run `function` against `bridge`, keeping the fixtures that `next_function` shares."""
        outcome = TestOutcome("broken", message="pytest was stopped")
        self._bridge = bridge
        bridge.on_job_start = partial(self._prepare_job, bridge)
        bridge.on_agent_idle = self._network_patches.resume
        try:
            self.tear_down_fixtures(next_function=function)
            item = _clone_item(function)
            item.stash[AGENT_KEY] = EvalAgent(bridge)
            self._run_item(item, next_function)
            test_line = (function.location[1] or 0) + 1
            first_outcome = self._outcomes[0] if self._outcomes else TestOutcome("passed", test_line)
            outcome = replace(first_outcome, output="\n".join(self._output)[:_MAX_OUTPUT_CHARACTERS])
        finally:
            self._bridge = None
            bridge.end_test(outcome)

    def _prepare_job(self, bridge: ThreadBridge) -> None:
        self._network_patches.suspend()
        bridge.conversation.set_environment(self._environment.find_overrides())

    def tear_down_fixtures(self, next_function: pytest.Function | None = None) -> None:
        """Tear down the fixtures kept for an expected test, unless `next_function` has the same parent."""
        if self._expected_function and not (next_function and next_function.parent is self._expected_function.parent):
            item = _clone_item(self._expected_function)
            item.add_marker(pytest.mark.skip)
            self._run_item(item, next_function)

    def _run_item(self, item: pytest.Function, next_function: pytest.Function | None) -> None:
        self._running_item, self._expected_function, self._outcomes, self._output = item, next_function, [], []
        self._network_patches.resume()
        try:
            with self._environment.track_monkeypatch():
                item.ihook.pytest_runtest_protocol(item=item, nextitem=next_function)
        finally:
            self._network_patches.suspend()
            self._running_item = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if item is not self._running_item:
            return None
        with self._suppress_output(), warnings.catch_warnings(record=True) as caught_warnings:
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
        self._output += (f"{title}\n{text}" for title, text in reports[-1].sections)
        self._output += (f"{warning.category.__name__}: {warning.message}" for warning in caught_warnings)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        self.is_in_test = self._running_item is not None
        try:
            return (yield)
        finally:
            self.is_in_test = False

    pytest_runtest_setup = pytest_runtest_call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        if item is self._running_item:
            self._network_patches.discard()

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Run an async test that no other plugin has handled."""
        if pyfuncitem is not self._running_item or not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if item is self._running_item and (call.excinfo or not report.passed):
            # A fixture that fails before the first prompt says nothing about the agent, even with an assertion.
            is_setup = call.when == "setup" and not (self._bridge and self._bridge.has_sent_prompt)
            self._outcomes.append(_build_outcome(item, call.excinfo, report, is_setup=is_setup))
            if not (call.excinfo and call.excinfo.errisinstance(TrialEndedError)):
                self._output.append(report.longreprtext)
        return report

    @contextmanager
    def _suppress_output(self) -> Iterator[None]:
        """Keep the test out of --junitxml and, when CI is set, discard its output and logs, even under `-s`."""
        stash, plugins = self._config.stash, self._config.pluginmanager
        with ExitStack() as cleanup:
            if xml_key in stash:  # Without it, the fixtures that write directly into --junitxml do nothing.
                cleanup.callback(stash.__setitem__, xml_key, stash[xml_key])
                del stash[xml_key]
            if self._is_public:
                for name in ("log_cli_handler", "log_file_handler"):
                    if handler := getattr(plugins.get_plugin("logging-plugin"), name, None):
                        handler.addFilter(_drop_log_record)
                        cleanup.callback(handler.removeFilter, _drop_log_record)
                if capture := plugins.get_plugin("capturemanager"):
                    patches = cleanup.enter_context(pytest.MonkeyPatch.context())
                    patches.setattr(capture, "global_and_fixture_disabled", nullcontext)
                if self._config.getoption("capture", "no") != "fd":
                    cleanup.enter_context(_discard_standard_streams())
            yield


def _move_capture_files_to_memory(config: pytest.Config) -> None:
    """Replace pytest's capture files, to which a test may print an answer. Capturing must be suspended."""
    capture = getattr(config.pluginmanager.get_plugin("capturemanager"), "_global_capturing", None)
    if capture and config.getoption("capture") == "fd":
        for stream in (capture.out, capture.err):
            with create_anonymous_file() as file:
                os.dup2(file.fileno(), stream.tmpfile.fileno(), inheritable=False)


def _drop_log_record(record: logging.LogRecord) -> bool:
    return False


@contextmanager
def _discard_standard_streams() -> Iterator[None]:
    def redirect_streams(descriptors: list[int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for stream, descriptor in enumerate(descriptors, 1):
            os.dup2(descriptor, stream)
            os.close(descriptor)

    saved_descriptors = [os.dup(1), os.dup(2)]
    redirect_streams([os.open(os.devnull, os.O_WRONLY) for _ in saved_descriptors])
    try:
        yield
    finally:
        redirect_streams(saved_descriptors)


def _clone_item(function: pytest.Function) -> pytest.Function:
    """Return a new item for `function`, so that attempts share no instance, output or properties."""
    item = type(function).from_parent(
        function.parent,
        name=function.name,
        callspec=getattr(function, "callspec", None),
        fixtureinfo=function._fixtureinfo,
        originalname=function.originalname,
    )
    item.own_markers[:] = function.own_markers
    return item


def _build_outcome(
    item: pytest.Item, error: pytest.ExceptionInfo[BaseException] | None, report: pytest.TestReport, *, is_setup: bool
) -> TestOutcome:
    line, source = (item.location[1] or 0) + 1, ""
    if error is None:  # Another plugin's outcome, such as a soft assertion's.
        return TestOutcome("failed" if report.failed else "skipped", line, source, report.longreprtext)
    if test_file_frames := [entry for entry in error.traceback if entry.path == item.path]:
        line, source = test_file_frames[-1].lineno + 1, str(test_file_frames[-1].statement).strip()
    if error.errisinstance((AssertionError, pytest.fail.Exception)) and not is_setup:
        return TestOutcome("failed", line, source, error.exconly(tryshort=True))
    if report.skipped and not hasattr(report, "wasxfail"):
        return TestOutcome("skipped", line, source, error.exconly())
    exceptions = describe_exception(error.value)["exceptions"]
    if isinstance(error.value, pytest.FixtureLookupError):  # It has no message, and no frame in the user's code.
        exceptions[0]["message"] = f"fixture '{error.value.argname}' not found"
        exceptions[0]["frames"].insert(0, (str(item.path), line))
    return TestOutcome("broken", line, source, error.exconly(), exceptions=tuple(exceptions))
