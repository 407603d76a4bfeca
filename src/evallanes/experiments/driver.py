"""Runs a designed experiment and returns its record."""

from evallanes.common.errors import DiagnosticCollector, build_unset_variable_diagnostic
from evallanes.common.file_locks import lock_file
from evallanes.execution.driver import RunObserver
from evallanes.execution.run import Run
from evallanes.execution.run_context import cancel_on_signals, open_run_context, run_event_loop
from evallanes.experiments.history import read_experiments
from evallanes.experiments.planning import ExperimentDesign
from evallanes.experiments.policy import ExperimentPolicy
from evallanes.planning.plan import Plan
from evallanes.results.experiment import EXIT_CODES, Experiment
from evallanes.store.database import Store
from evallanes.store.records import EXPERIMENTS_DIRECTORY


def run_experiment(design: ExperimentDesign, observer: RunObserver) -> tuple[Experiment, int]:
    """Run `design` and return its record and exit code. A complete experiment is read without calling `observer`."""
    history = read_experiments(design.plan.project)
    for experiment in history:
        if experiment.id == design.id and experiment.status == "complete":
            return experiment, EXIT_CODES[experiment.verdict]
    _require_credentials(design.plan)
    policy = ExperimentPolicy(design, history)
    exit_code = run_event_loop(_execute_plan(design.plan, policy, observer), design.plan)
    return policy.record, exit_code


async def _execute_plan(plan: Plan, policy: ExperimentPolicy, observer: RunObserver) -> int:
    state_directory = plan.project.state_directory
    async with open_run_context(
        state_directory / EXPERIMENTS_DIRECTORY, plan, verifies_agents=policy.verifies_agents
    ) as context:
        # The lock keeps two concurrent commands from both creating the run.
        with Store(state_directory), lock_file(state_directory / "locks" / EXPERIMENTS_DIRECTORY):
            run = Run(plan, context, policy)
        cancel_on_signals(run.stop)
        observer.on_run_start(run)
        try:
            results = await run.execute(observer.on_trial_end)
        finally:
            observer.on_run_end()
    assert results.run.exit_code is not None
    return results.run.exit_code


def _require_credentials(plan: Plan) -> None:
    """Raise `InputError` for missing credentials. Otherwise one arm would be paid for with nothing to compare."""
    diagnostics = DiagnosticCollector()
    routes = [(candidate.node.location, candidate.route) for candidate in plan.candidates]
    for group in plan.groups:
        routes += (
            (group.scenario.node.location, model.route)
            for judge in group.scenario.model_graded_expectations
            for model in judge.models
        )
        if user := group.scenario.user:
            routes.append((user.location, user.model.route))
    locations = {name: location for location, route in reversed(routes) if route for name in route.missing_variables}
    for name, location in locations.items():
        diagnostics.items.append(build_unset_variable_diagnostic(location, name))
    diagnostics.raise_if_any()
