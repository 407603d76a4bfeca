"""The base class and scheduling of scenarios that a test function drives. The pytest plugin implements them."""

from collections.abc import Collection, Iterator

from evallanes.checks.expectation import Expectation
from evallanes.common.errors import DiagnosticCollector
from evallanes.execution.conversation import Conversation
from evallanes.execution.scheduler import Schedule, SequentialSchedule
from evallanes.loading.scenario import LoadedScenario
from evallanes.planning.plan import Plan, Trial


class PythonScenario(LoadedScenario):
    """A scenario whose steps and assertions are in a test function."""

    accepts_candidate_prompt = False

    def _load_expectations(self, diagnostics: DiagnosticCollector) -> Iterator[Expectation]:
        """Yield the checks in `expect`, which is optional because the test's assertions are checks."""
        if "expect" in self.node.value:
            yield from super()._load_expectations(diagnostics)

    async def run_conversation(self, trial: Trial, conversation: Conversation) -> None:
        """Open `conversation` and run the test function of `trial` against it."""
        raise NotImplementedError


def list_python_trial_indexes(plan: Plan) -> list[int]:
    """Return the indexes of the trials in `plan` that have a `PythonScenario`."""
    if not any(isinstance(group.scenario, PythonScenario) for group in plan.groups):
        return []
    return [trial.position for trial in plan.iter_trials() if isinstance(trial.group.scenario, PythonScenario)]


def iter_default_schedules(
    plan: Plan, finished_indexes: Collection[int], seed: int, concurrency: int
) -> Iterator[tuple[Schedule, int]]:
    """Yield the schedules of the trials not in `finished_indexes`, each with its worker count.

    Python scenarios run last and serially, because fixtures share and patch the process.
    """
    python_indexes = [index for index in list_python_trial_indexes(plan) if index not in finished_indexes]
    yield (
        Schedule(plan, {*finished_indexes, *python_indexes} if python_indexes else finished_indexes, seed, concurrency),
        concurrency,
    )
    if python_indexes:
        yield SequentialSchedule(python_indexes), 1
