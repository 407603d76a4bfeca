"""Computes the data of a run's report once, for all output formats."""

from functools import cached_property

from evallanes.reporting import formatting, trends
from evallanes.reporting.candidate_summary import (
    CandidateSummary,
    TrialCosts,
    build_candidate_summaries,
    rank_summaries,
)
from evallanes.reporting.changes import build_change_lists, format_changes
from evallanes.reporting.failure_groups import build_failure_groups
from evallanes.reporting.grid import Grid, GridRow
from evallanes.reporting.history import HistoryTable
from evallanes.reporting.metrics import build_confusion_tables, build_metric_table, group_metrics
from evallanes.reporting.rerun_command import format_rerun_command
from evallanes.reporting.tags import build_tag_table, compute_tag_results
from evallanes.reporting.verdicts import format_verdict, list_notices
from evallanes.results.gating import set_gate_statuses
from evallanes.results.run import Results, ScenarioInfo
from evallanes.results.statistics import Score
from evallanes.results.trial import TrialResult
from evallanes.stats.run_statistics import RunStatistics
lazy from evallanes.stats.metrics import build_confusion_matrices

_DETAIL_METRICS = ("mean score", "tokens", "most common failure")


class ReportViewModel:
    """The values and messages of one run's report. Page templates receive it as `findings`.

    The text is not escaped: each output format escapes it.
    """

    def __init__(self, results: Results, title: str | None = None, *, lists_only_failures: bool = False) -> None:
        """Compute the report data, and set the statistics of `results`; `title` is the project's report title.

        With `lists_only_failures`, the attempt tables omit passed and skipped trials.
        """
        self.results, self.title, self.lists_only_failures = results, title, lists_only_failures
        run = self.run = results.run
        set_gate_statuses(results.trials)  # The store has each trial as it was before its other repeats ended.
        self._run_statistics = RunStatistics(results.trials)
        self._scenarios = {(scenario.suite, scenario.id): scenario for scenario in run.scenarios}
        self.grid = Grid(results)
        statistics = self.statistics = results.statistics = self._run_statistics.compute_statistics()
        self._datasets = {(dataset.suite, dataset.scenario): dataset.candidates for dataset in statistics.datasets}
        results.confusion_matrices = build_confusion_matrices(results.trials) if run.metrics else []
        self.metrics = group_metrics(run.metrics)
        """By name, then by candidate."""
        self.metric_table = build_metric_table(run)
        results.tags = compute_tag_results(results.trials)
        self.tag_table = build_tag_table(results.tags)
        self.confusion_tables = build_confusion_tables(results.confusion_matrices)

        self.verdict = format_verdict(run)
        self.notices = list_notices(run)
        """(label, message) pairs."""
        if lists_only_failures:
            self.notices.append(("NOTE", "The pages list only failed trials. To list all: `evallanes report`"))
        self.counts_text = (
            f"{formatting.format_outcome_counts(run.tally)} in {formatting.format_duration(run.seconds)}."
        )
        changes = results.changes
        self.changes_text = format_changes(changes) if changes else ""
        """Empty if no earlier run is comparable."""
        self.change_lists = build_change_lists(changes, results) if changes else []
        self.fixes = build_failure_groups(results)
        self.summaries = build_candidate_summaries(results, statistics, self.fixes)
        """One per candidate, in the order of the suites."""
        self.ranked_summaries = rank_summaries(self.summaries)
        self.agent_spend = _sum_costs([summary.agent_spend for summary in self.summaries])
        self.spend_text = formatting.format_spend(run, self.agent_spend.usd_per_interaction)
        self.judge_spend_text = formatting.format_judge_spend(run.judge)
        """Empty if no judge was called."""
        self.trend_notices = trends.list_trend_notices(run)
        """(label, message) pairs."""
        self.history = HistoryTable(results.history)
        self.delta_text = self.history.lines[-1].movement if self.history.lines else "-"

    def build_metric_rows(
        self, summaries: list[CandidateSummary] | None = None, *, brief: bool = False
    ) -> dict[str, list[str]]:
        """Return each metric's value for each of `summaries` (default: all), omitting metrics with no values.

        `brief` also omits the metrics that only the HTML page shows.
        """
        is_live = self.run.lane.is_live
        omitted = set(_DETAIL_METRICS) if brief else set()
        if brief and not is_live:
            omitted.add("latency")
        rows: dict[str, list[str]] = {}
        for summary in summaries or self.summaries:
            for name, value in summary.format_metrics(is_live=is_live).items():
                rows.setdefault(name, []).append(value)
        return {name: values for name, values in rows.items() if set(values) != {"-"} and name not in omitted}

    def format_cell(self, row: GridRow, candidate: str) -> str:
        """Return the grid cell of `row` and `candidate`, with a dataset's interval if the run has other scenarios."""
        text = formatting.format_cell(row.cells.get(candidate))
        if len(self.grid.rows) > 1 and (score := self.get_dataset_score(row.scenario, candidate)):
            text += f" ({formatting.format_interval_bounds(score)})"
        if flaky_count := self.count_flaky_cells(row.scenario, candidate):
            text += ", flaky" if row.trials[0].row is None and not row.trials[0].fault else f", {flaky_count:,} flaky"
        return text

    def get_dataset_score(self, scenario: ScenarioInfo, candidate: str) -> Score | None:
        """Return the score of `candidate` on the dataset of `scenario`, or None without a dataset or a scored trial."""
        return self._datasets.get((scenario.suite, scenario.id), {}).get(candidate)

    def count_flaky_cells(self, scenario: ScenarioInfo, candidate: str) -> int:
        """Count the cells of `scenario` and `candidate` whose repeats both passed and failed."""
        return self._run_statistics.count_flaky_cells(scenario.suite, scenario.id, candidate)

    def is_flaky(self, trial: TrialResult) -> bool:
        """Return whether the repeats of `trial` both passed and failed."""
        return self._run_statistics.is_flaky(trial)

    def format_reason(self, trial: TrialResult) -> str:
        """Return why `trial` did not pass, or "" if it passed."""
        if not (trial.cause or trial.gate_status):
            return ""
        return "; ".join(formatting.list_failure_reasons(trial, self._get_scenario(trial).file))

    def format_rerun_command(self, trial: TrialResult) -> str:
        """Return the shell command that reruns `trial`."""
        is_repeated = (trial.suite, trial.scenario) in self._repeated_scenarios
        return format_rerun_command(trial, self.run, self._get_scenario(trial).suite_file, is_repeated=is_repeated)

    def _get_scenario(self, trial: TrialResult) -> ScenarioInfo:
        return self._scenarios[trial.suite, trial.scenario]

    @cached_property
    def _repeated_scenarios(self) -> set[tuple[str, str]]:
        return {(trial.suite, trial.scenario) for trial in self.results.trials if trial.repeat == 2}


def _sum_costs(costs: list[TrialCosts]) -> TrialCosts:
    return TrialCosts(
        sum(cost.known_usd for cost in costs), sum(cost.priced for cost in costs), sum(cost.unpriced for cost in costs)
    )
