"""Runs the engine on a second thread, because test functions need pytest's main thread."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from types import FrameType

import pytest

from evallanes.execution.python_scenario import list_python_trial_indexes
from evallanes.execution.run import Run
from evallanes.planning.plan import Plan, Trial
from evallanes.pytest_plugin.function_runner import FunctionRunner
from evallanes.pytest_plugin.function_scenario import FunctionScenario
from evallanes.pytest_plugin.thread_bridge import ThreadBridge, TrialEndedError


def get_test_function(trial: Trial) -> pytest.Function:
    """Return the test function of `trial`."""
    assert isinstance(trial.group.scenario, FunctionScenario)
    return trial.group.scenario.functions[trial.row_index]


class FunctionHost:
    """Runs the test functions of `plan` on pytest's thread, on behalf of the engine's thread."""

    def __init__(self, session: pytest.Session, plan: Plan) -> None:
        self.error: BaseException | None = None
        """The first exception of a work item, such as pytest.exit. The engine still ends normally."""
        self._session = session
        self._plan = plan
        self._function_runner = FunctionRunner(session.config, plan)
        self._work_queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop_signals: list[int | None] = []
        for group in plan.groups:
            if isinstance(group.scenario, FunctionScenario):
                group.scenario.schedule_test = lambda bridge: self.submit_work(partial(self._run_test, bridge))

    def run_engine[ResultT](self, engine: Callable[[], ResultT]) -> ResultT:
        """Call `engine` on a new thread, and process its work items until it returns."""
        plugins = self._session.config.pluginmanager
        plugins.register(self._function_runner)
        with self._forward_signals(), ThreadPoolExecutor(1, "evallanes") as executor:
            outcome = executor.submit(engine)
            outcome.add_done_callback(lambda _: self._work_queue.put(None))
            while work := self._work_queue.get():
                try:
                    work()
                except BaseException as error:
                    self.error = self.error or error
                if self.error or self._session.shouldstop:
                    self._stop_run(None)
            self._function_runner.tear_down_fixtures()
        plugins.unregister(self._function_runner)
        return outcome.result()

    def submit_work(self, work: Callable[[], object]) -> None:
        """Queue `work` for pytest's thread."""
        self._work_queue.put(work)

    def attach_run(self, run: Run) -> None:
        """Forward signals to `run`. Call this on the engine's thread, when `run` starts."""
        self._run, self._loop = run, asyncio.get_running_loop()
        pending_positions = [
            position for position in list_python_trial_indexes(self._plan) if position not in run.results
        ]
        self._next_positions = dict(
            pairwise(position for position in pending_positions if not self._plan.get_trial(position).is_skipped)
        )
        for signal_number in self._stop_signals:
            run.stop(signal_number)

    def _run_test(self, bridge: ThreadBridge) -> None:
        position = self._next_positions.get(bridge.trial.position)
        next_function = None if position is None else get_test_function(self._plan.get_trial(position))
        self._function_runner.run_test(bridge, get_test_function(bridge.trial), next_function)

    def _stop_run(self, signal_number: int | None) -> None:
        self._stop_signals.append(signal_number)
        if self._loop:
            with suppress(RuntimeError):  # The event loop is already closed.
                self._loop.call_soon_threadsafe(self._run.stop, signal_number)

    @contextmanager
    def _forward_signals(self) -> Iterator[None]:
        def handle_signal(signal_number: int, frame: FrameType | None) -> None:
            self._stop_run(int(signal_number))
            if self._function_runner.is_in_test:
                raise TrialEndedError

        with ExitStack() as cleanup:
            if threading.current_thread() is threading.main_thread():
                for signal_number in (signal.SIGINT, signal.SIGTERM):
                    cleanup.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
            yield
