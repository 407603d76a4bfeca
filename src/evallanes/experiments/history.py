"""Reads stored experiments."""

from pydantic_core import to_json, to_jsonable_python

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.history.stored_runs import list_latest_runs
from evallanes.reporting.experiment.formatting import format_recommendation
from evallanes.results.experiment import Experiment
from evallanes.store.database import Store
from evallanes.store.records import EXPERIMENTS_DIRECTORY, read_records


def read_experiments(project: Project) -> list[Experiment]:
    """Return the experiments of `project`, newest first. Totals of an unfinished one come from its stored trials."""
    records = read_records(project.state_directory / EXPERIMENTS_DIRECTORY, Experiment)
    for record in (record for record in records if record.status == "running"):
        with Store(project.state_directory / EXPERIMENTS_DIRECTORY, allow_read_only=True) as store:
            (run,) = list_latest_runs(store, 1, up_to=record.number)
        record.status = "killed" if run.status == "killed" else "running"
        record.trials_run = run.tally.scored + run.tally.infra
        record.recheck_trials_run = max(0, record.trials_run - record.trials_planned)  # A lower bound.
        record.cost_usd, record.judge_cost_usd, record.charged_usd = run.cost_usd, run.judge_cost_usd, run.charged_usd
        record.user_cost_usd = run.user_cost_usd
    return records


def find_experiment(project: Project, id_or_prefix: str) -> Experiment:
    """Return the only experiment whose id starts with `id_or_prefix`, or raise `InputError`."""
    matches = [
        record for record in read_experiments(project) if id_or_prefix and record.id.startswith(id_or_prefix.lower())
    ]
    if len(matches) != 1:
        message = f"{'several experiments have' if matches else 'no experiment has'} the id '{id_or_prefix[:100]}'"
        raise InputError(Diagnostic(SourceLocation("ID"), message, "`evallanes experiments` lists them."))
    return matches[0]


def encode_experiment(project: Project, experiment: Experiment) -> bytes:
    """Return `experiment` as JSON, with the latest attempt of each trial that started."""
    with Store(project.state_directory / EXPERIMENTS_DIRECTORY, allow_read_only=True) as store:
        trials = list(store.load_results(experiment.number).values())
    return (
        to_json(
            to_jsonable_python(experiment) | {"recommendation": format_recommendation(experiment), "trials": trials}
        )
        + b"\n"
    )
