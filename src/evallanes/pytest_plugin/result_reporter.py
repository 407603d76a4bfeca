"""Reports trial results to pytest in completion order."""

import asyncio
from collections import Counter, deque
from collections.abc import Collection

import pytest

from evallanes.execution.run import Run
from evallanes.pytest_plugin.items import TrialItem
from evallanes.pytest_plugin.network_patches import NetworkPatches
from evallanes.results.gating import set_gate_statuses
from evallanes.results.trial import TrialResult

_PROTOCOL_HOOKS = ("protocol", "setup", "call", "teardown", "makereport")


def _is_protocol_observed(config: pytest.Config) -> bool:
    """Return whether a conftest, a third-party plugin or --setup-show depends on the phases of each item."""
    return bool(config.getoption("setupshow", False)) or any(
        not getattr(implementation.function, "__module__", "").startswith(("_pytest.", "evallanes."))
        for name in _PROTOCOL_HOOKS
        for implementation in getattr(config.hook, f"pytest_runtest_{name}").get_hookimpls()
    )


class ResultReporter:
    """Reports one item per event loop iteration, so that pending model calls are sent first."""

    def __init__(self, session: pytest.Session, items: list[TrialItem]) -> None:
        self._session = session
        self._items = {item.trial.position: item for item in items}
        self._pending_items: deque[TrialItem] = deque()
        self._cell_sizes = Counter(item.trial.cell_key for item in items)
        self._incomplete_cells: dict[object, dict[int, TrialResult]] = {}
        self._report_handle: asyncio.Handle | None = None
        self._max_failures = session.config.getoption("maxfail") or float("inf")
        self._failure_count = session.testsfailed
        self._error: BaseException | None = None
        self._network_patches = NetworkPatches(calls_providers=False)
        self._can_skip_protocol = not _is_protocol_observed(session.config)

    def on_run_start(self, run: Run) -> None:
        self._run = run
        terminal = self._session.config.pluginmanager.get_plugin("terminalreporter")
        if terminal and run.initial_notices:
            terminal.write_line("\n".join(run.initial_notices))
            terminal.flush()
        for position, result in run.results.items():
            self._release_results(position, result)

    def on_trial_end(self, trial_index: int, result: TrialResult) -> None:
        # A live FAIL is an xfail to pytest, but -x must still stop the spending.
        self._failure_count += sum(
            released.needs_attention and (released.outcome != "infra" or self._run.summary.lane.requires_every_pass)
            for released in self._release_results(trial_index, result)
        )
        if self._failure_count >= self._max_failures:
            self._run.stop()

    def on_run_end(self) -> None:
        if self._report_handle:
            self._report_handle.cancel()

    def finish(self, *, interrupted: bool) -> None:
        """Report the remaining items, unless the run was `interrupted` by a signal."""
        if self._error:
            raise self._error
        while self._pending_items and not interrupted:
            self._report_next_item()

    def _release_results(self, position: int, result: TrialResult) -> Collection[TrialResult]:
        """Report and return `result`, with its other repeats once they have ended if they determine its status."""
        results = {position: result}
        if cell_key := self._items[position].trial.cell_key:
            results = self._incomplete_cells.setdefault(cell_key, {})
            results[position] = result
            if len(results) < self._cell_sizes[cell_key]:
                return ()
            set_gate_statuses(self._incomplete_cells.pop(cell_key).values())
        for released_position, released in results.items():
            self._enqueue_result(released_position, released)
        return results.values()

    def _enqueue_result(self, position: int, result: TrialResult) -> None:
        item = self._items[position]
        item.result = result
        self._pending_items.append(item)
        self._report_handle = self._report_handle or asyncio.get_running_loop().call_soon(self._report_and_reschedule)

    def _report_and_reschedule(self) -> None:
        try:
            self._report_next_item()
        except BaseException as error:  # Such as another plugin's pytest.exit, which the loop would swallow.
            self._error = error
            self._run.stop()
            return
        if self._session.shouldstop:
            self._run.stop()
        self._report_handle = (
            asyncio.get_running_loop().call_soon(self._report_and_reschedule) if self._pending_items else None
        )

    def _get_next_item(self) -> TrialItem | None:
        """pytest keeps collectors set up for this item, so it must be one that is certain to run the protocol."""
        return self._pending_items[0] if self._pending_items and not self._can_skip_protocol else None

    def _report_next_item(self) -> None:
        item = self._pending_items.popleft()
        if self._can_skip_protocol and item.has_plain_pass:
            item.report_pass()
            return
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=self._get_next_item())
        self._network_patches.suspend()  # A `pytest_runtest_setup` hook may have left sockets blocked.
