"""A pytest session that collects scenarios in Python for a command that plans and reports their trials itself."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import pytest

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.planning.builder import ExtraSuiteLoader
from evallanes.planning.plan import Plan
from evallanes.pytest_plugin.collection import TrialCollector
from evallanes.pytest_plugin.function_host import FunctionHost

type HostedCommand = Callable[[ExtraSuiteLoader | None, Callable[[Plan], FunctionHost]], int]
"""Takes the loader of the Python suites and a factory of the host that runs them, and returns an exit code."""


class HostedSession:
    """The pytest plugin that calls `command` instead of running tests. Call `get_exit_code` after pytest returns."""

    __name__ = "evallanes-session"
    """pytest registers the plugin under this name, so the default session is not created."""

    def __init__(self, command: HostedCommand) -> None:
        self._command = command
        self._pytest_output = io.StringIO()
        self._outcome: int | BaseException | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config, plugins = session.config, session.config.pluginmanager
        plugins.unregister(name="terminalreporter")
        plugins.register(reporter := pytest.TerminalReporter(config, self._pytest_output), "terminalreporter")
        reporter.pytest_sessionstart(session)
        self._collector = TrialCollector(config, ExitStack())
        plugins.register(self._collector)
        self._collector.read_arguments()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if not session.testsfailed:
            try:
                self._outcome = self._command(self._collector.get_suite_loader(), partial(FunctionHost, session))
            except BaseException as error:  # pytest would report it as an internal error.
                self._outcome = error
        return True

    def get_exit_code(self) -> int:
        """Return the command's exit code. Raises its exception, or `InputError` if collection failed."""
        if self._outcome is None:
            message = "the scenarios in Python cannot be collected"
            hint = f"Fix the error that pytest reports.\n{self._pytest_output.getvalue()}".strip()
            raise InputError(Diagnostic(SourceLocation("pytest"), message, hint))
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome
