"""Reports the results of a run with test functions, whose engine is on a second thread."""

from collections.abc import Callable

import pytest

from evallanes.execution.driver import RunOutcome
from evallanes.execution.run import Run
from evallanes.planning.plan import Plan
from evallanes.pytest_plugin.function_host import FunctionHost
from evallanes.pytest_plugin.items import TrialItem
from evallanes.pytest_plugin.result_reporter import ResultReporter
from evallanes.results.trial import TrialResult


class ThreadedRunner(ResultReporter):
    """Reports each result on pytest's thread, between test functions."""

    def __init__(self, session: pytest.Session, items: list[TrialItem], plan: Plan) -> None:
        super().__init__(session, items)
        self._host = FunctionHost(session, plan)

    def run_engine(self, engine: Callable[[], RunOutcome]) -> RunOutcome:
        """Call `engine` on a new thread, and serve it until it returns."""
        outcome = self._host.run_engine(engine)
        self._error = self._host.error
        return outcome

    def on_run_start(self, run: Run) -> None:
        super().on_run_start(run)
        self._host.attach_run(run)

    def _enqueue_result(self, position: int, result: TrialResult) -> None:
        item = self._items[position]
        item.result = result
        self._host.submit_work(item.report_result)
