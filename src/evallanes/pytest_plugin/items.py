"""The pytest nodes for suites and trials. An item only reports a result that the engine gives it."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

import pytest

from evallanes.common.text import escape_control_characters
from evallanes.planning.plan import Trial
from evallanes.reporting.formatting import list_failure_reasons
from evallanes.results.lane import LaneName
from evallanes.results.trial import TrialResult

_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
_OUTCOME_MARKERS = ("skip", "skipif", "xfail")


class SuiteFile(pytest.File):
    """A suite as a pytest file."""

    def collect(self) -> Iterable[pytest.Item]:
        """Return nothing; trials are added once the plan is built."""
        return ()


class TrialItem(pytest.Item):
    """A trial as a pytest item."""

    def __init__(self, *, trial: Trial, lane: LaneName, **keywords: Any) -> None:
        super().__init__(**keywords)
        self.trial = trial
        self.result: TrialResult | None = None
        self._lane = lane

    @classmethod
    def from_trial(cls, parent: pytest.Collector, file: pytest.File, trial: Trial, lane: LaneName) -> Self:
        """Create the item for `trial` under `parent`, with a node id in `file`."""
        name = escape_control_characters(trial.name)
        # A string id is parsed in the same way as the ids that --lf saved, so the two compare equal.
        return cls.from_parent(parent, name=name, nodeid=f"{file.nodeid}::{name}", trial=trial, lane=lane)

    def add_tag_markers(self, registered_tags: set[str]) -> None:
        """Mark the item with each tag. A tag that is not in `registered_tags` is registered and added to it."""
        for tag in self.trial.marks.tags:
            if tag not in registered_tags:
                registered_tags.add(tag)
                self.config.addinivalue_line("markers", f"{tag}: a scenario's tag")
            self.add_marker(tag)

    def runtest(self) -> None:
        """Report the result. The message may go into --junitxml, so it contains only publishable text."""
        result = self.result
        if result is None:
            pytest.skip("evallanes did not run this trial")
        if result.outcome == "pass" and not result.gate_status:
            return
        message = escape_control_characters(
            f"{result.label}: {'; '.join(list_failure_reasons(result, self.trial.group.scenario.node.location.file))}"
        )
        if result.outcome == "skip" or (result.outcome == "infra" and self._lane.is_live):
            raise pytest.skip.Exception(message, _use_item_location=True)
        if result.is_excused or (self._lane.is_live and result.outcome == "fail"):
            pytest.xfail(message)
        pytest.fail(message, pytrace=False)

    def report_result(self) -> None:
        """Report the result without pytest's setup and teardown, for a run with test functions.

        Those hooks would end fixtures that the next test shares, or block sockets while the engine's thread runs.
        """
        hook = self.ihook
        hook.pytest_runtest_logstart(nodeid=self.nodeid, location=self.location)
        for when in _PHASES:
            call = pytest.CallInfo.from_call(self.runtest if when == "call" else lambda: None, when)
            hook.pytest_runtest_logreport(report=hook.pytest_runtest_makereport(item=self, call=call))
        hook.pytest_runtest_logfinish(nodeid=self.nodeid, location=self.location)

    @property
    def has_plain_pass(self) -> bool:
        """Whether the trial passed, and has no marker by which pytest could report anything else."""
        is_passed = self.result is not None and self.result.outcome == "pass" and not self.result.gate_status
        return is_passed and not any(mark.name in _OUTCOME_MARKERS for mark in self.iter_markers())

    def report_pass(self) -> None:
        """Log the reports that pytest's protocol gives a passed item, in a quarter of the protocol's time."""
        assert self.result
        hook, node_id, location, now = self.ihook, self.nodeid, self.location, time.time()
        keywords: dict[str, Literal[1]] = dict.fromkeys(self.keywords, 1)
        hook.pytest_runtest_logstart(nodeid=node_id, location=location)
        for when in _PHASES:
            duration = (self.result.seconds or 0.0) if when == "call" else 0.0
            hook.pytest_runtest_logreport(
                report=pytest.TestReport(
                    node_id, location, keywords, "passed", None, when, (), duration, now, now, self.user_properties
                )
            )
        hook.pytest_runtest_logfinish(nodeid=node_id, location=location)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: object = None) -> str:
        return str(excinfo.value)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, (self.trial.group.scenario.node.location.line or 1) - 1, self.name

    @property
    def is_marked_to_skip(self) -> bool:
        """Whether a `skip`, `skipif` or `xfail(run=False)` marker applies."""
        return any(
            mark.name == "skip"
            or (
                mark.name == "skipif"
                and any(map(_is_true_condition, mark.args or [mark.kwargs.get("condition", True)]))
            )
            or (mark.name == "xfail" and mark.kwargs.get("run") is False)
            for mark in self.iter_markers()
        )


def _is_true_condition(condition: object) -> bool:
    """Return whether `condition` is true. A string is left for pytest to evaluate during setup."""
    return bool(condition) and not isinstance(condition, str)


class FunctionTrialItem(TrialItem):
    """The item that pytest reports instead of a test function. It has no fixtures, output or locals."""

    @classmethod
    def from_function(cls, function: pytest.Function, trial: Trial, lane: LaneName) -> Self:
        """Create the item for `trial`, with the parent and markers of `function`."""
        file = function.getparent(pytest.Module)
        assert file and isinstance(function.parent, pytest.Collector)
        item = cls.from_trial(function.parent, file, trial, lane)
        item.own_markers += function.own_markers
        return item
