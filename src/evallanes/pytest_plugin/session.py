"""The hooks of a pytest run that was given `--eval-lane`."""

import gc
import sys
from collections.abc import Generator
from contextlib import ExitStack
from functools import partial
from typing import NoReturn

import pytest

from evallanes.common.errors import Diagnostic, InputError, SourceLocation, redact_exceptions
from evallanes.common.filesystem import StorageWriteError
from evallanes.execution.driver import RunOutcome, run_and_report
from evallanes.gateway.redaction import SecretRedactor
from evallanes.planning.builder import PlanBuilder
from evallanes.pytest_plugin.collection import TrialCollector
from evallanes.pytest_plugin.items import FunctionTrialItem, TrialItem
from evallanes.pytest_plugin.network_patches import NetworkPatches
from evallanes.pytest_plugin.result_reporter import ResultReporter
from evallanes.results.run import ExitCode
from evallanes.store.results_json import iter_results_json
lazy from evallanes.planning.cost_estimate import serialize_plan
lazy from evallanes.pytest_plugin.threaded_runner import ThreadedRunner


class EvalSession:
    """The pytest plugin that runs the collected trials and sets pytest's exit status from the verdict."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._outcome: RunOutcome | None = None
        self._exit_code: int | None = None
        self._was_interrupted = False
        self._resources = ExitStack()
        config.add_cleanup(self._resources.close)
        self._collection = TrialCollector(config, self._resources)
        config.pluginmanager.register(self._collection, "evallanes-collection")
        prints_json = config.getoption("--eval-json") or config.getoption("--eval-plan")
        if prints_json and config.pluginmanager.unregister(name="terminalreporter"):
            config.pluginmanager.register(pytest.TerminalReporter(config, sys.stderr), "terminalreporter")

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        self._collection.read_arguments()
        try:
            return (yield)
        except (InputError, pytest.UsageError) as error:
            self._abort_session(error, ExitCode.BAD_INPUT)
        except StorageWriteError as error:
            self._abort_session(error, ExitCode.NO_VERDICT)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> Generator[None]:
        self._collection.add_trials(session, items)
        if not self._config.getoption("--eval-no-deselect"):
            return (yield)
        trial_items = [item for item in items if isinstance(item, TrialItem)]
        items[:] = [item for item in items if not isinstance(item, TrialItem)]  # Other hooks never see the trials.
        try:
            return (yield)
        finally:
            items += trial_items

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """Ordinary tests run first, so that with -x a failing one stops the run before it spends."""
        all_items = session.items
        items = {item.trial.position: item for item in all_items if isinstance(item, TrialItem)}
        if not items and not session.testsfailed:
            diagnostic = Diagnostic(
                SourceLocation("pytest"), "the selection matches no trial", "Check the paths, -k and -m."
            )
            self._abort_session(InputError(diagnostic), ExitCode.BAD_INPUT)
        has_trials = bool(items)
        if has_trials:
            items = self._select_shard_items(session, items)
            if self._config.getoption("--eval-plan"):
                return (yield from self._print_plan(session))
        if self._config.option.collectonly or self._config.getoption("setuponly", False):
            return (yield)
        session.items = [item for item in all_items if not isinstance(item, TrialItem)]
        try:
            outcome = yield
        finally:
            session.items = all_items
        if has_trials:  # An empty shard still writes its results.
            self._run_trials(session, items)
        return outcome

    def _select_shard_items(self, session: pytest.Session, items: dict[int, TrialItem]) -> dict[int, TrialItem]:
        """Narrow the plan to `items`, which pytest's selectors kept, and deselect the items of other shards."""
        builder = PlanBuilder.from_plan(self._collection.plan).narrow(sorted(items))
        builder.skip_trials(position for position, item in items.items() if item.is_marked_to_skip)
        self._plan = builder.take_shard().build()
        shard_items = {position: items.pop(position) for position in self._plan.positions}
        if items:
            self._config.hook.pytest_deselected(items=list(items.values()))
            session.testscollected = max(1, session.testscollected - len(items))  # Zero would mean exit code 5.
        return shard_items

    def _print_plan(self, session: pytest.Session) -> Generator[None, object, object]:
        session.items = []
        outcome = yield  # Raises if a file could not be collected.
        sys.stdout.buffer.writelines(serialize_plan(self._plan))
        return outcome

    def _run_trials(self, session: pytest.Session, items: dict[int, TrialItem]) -> None:
        plan = self._plan
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and len({block.suite.path for block in plan.groups}) > 1:
            terminal.showfspath = False  # Suites are interleaved, and each switch would start a new line.
        run = partial(
            redact_exceptions(StorageWriteError)(run_and_report), plan, use_color=bool(terminal and terminal.hasmarkup)
        )
        reporter: ResultReporter
        try:
            if any(isinstance(item, FunctionTrialItem) for item in items.values()):
                reporter = ThreadedRunner(session, list(items.values()), plan)
                self._outcome = reporter.run_engine(partial(run, reporter))
            else:
                reporter = ResultReporter(session, list(items.values()))
                NetworkPatches(calls_providers=False).suspend()
                self._outcome = run(reporter)
        except InputError as error:
            self._abort_session(error, ExitCode.BAD_INPUT)
        except StorageWriteError as error:
            self._abort_session(error, ExitCode.NO_VERDICT)
        gc.freeze()  # pytest collects garbage several times at exit, which would traverse every result and report.
        has_failed_tests = session.testsfailed > 0
        self._exit_code = self._outcome.exit_code
        if has_failed_tests and self._exit_code < ExitCode.SIGINT:
            self._exit_code = ExitCode.GATE_FAILED
        reporter.finish(interrupted=self._outcome.results.run.verdict == "interrupted")

    def _abort_session(self, error: Exception, code: ExitCode) -> NoReturn:
        print(SecretRedactor(())(str(error)), file=sys.stderr)
        pytest.exit("evallanes stopped with an error", returncode=code)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "call" and isinstance(item, TrialItem) and item.result:
            report.duration = item.result.seconds or 0.0
        return report

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._outcome:
            terminalreporter.section("evallanes")
            for line in self._outcome.lines:
                terminalreporter.line(line)
            # A live FAIL is an xfail, which leaves pytest's last line green. An empty category sets only the color.
            run = self._outcome.results.run
            if run.verdict != "pass" or run.is_partial_shard:
                terminalreporter.stats.setdefault("failed" if run.verdict == "fail" else "no verdict", [])

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._exit_code is not None and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            session.exitstatus = self._exit_code or exitstatus
        elif exitstatus == pytest.ExitCode.INTERRUPTED and self._was_interrupted:
            session.exitstatus = ExitCode.SIGINT
        if self._outcome and self._config.getoption("--eval-json"):
            sys.stdout.buffer.writelines(iter_results_json(self._outcome.results))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._was_interrupted = excinfo.type is KeyboardInterrupt
