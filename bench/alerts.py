"""The false alarm rate and detection power of alerts, on simulated agents.

Cells differ: half nearly always pass, some are flaky, and a few nearly always fail. Times and costs are
log-normal, a whole night can be slow, and 3% of trials are lost to outages.
"""

import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from evallanes.config.report import AlertSettings
from evallanes.results.lane import LaneName
from evallanes.results.run import Results, RunSummary, ScenarioInfo
from evallanes.results.trend import BASELINE_RUN_COUNT
from evallanes.results.trial import TrialResult
from evallanes.stats.rotation import Rotation
from evallanes.stats.trend import StoredRunReport, compute_trend

Planned = tuple[int, str, int]
"""A scenario, a candidate and a repeat."""
SETTINGS = AlertSettings()
_SLOTS = {"a": ["a"], "b": ["b"], "c": ["c"], "d": ["d1", "d2"], "e": ["e1", "e2"]}


def make_matrix_planner(scenarios: int, candidates: int) -> Callable[[int], list[Planned]]:
    return lambda night: [(case, str(name), 1) for case in range(scenarios) for name in range(candidates)]


def plan_rotating_night(night: int) -> list[Planned]:
    """The shape of lanes/live.yaml."""
    rotation, week = Rotation(_SLOTS, 2, 7), night // 7 % 7
    active_candidates = rotation.get_active_candidates(
        week, frozenset(name for names in _SLOTS.values() for name in names)
    )
    return [
        (case, name, repeat + 1)
        for case in range(12)
        for name in sorted(rotation.select_candidates(case, week, active_candidates))
        for repeat in range(3 if case in (0, 1, 3, 8) else 1)
    ]


@dataclass(frozen=True)
class Shape:
    name: str
    plan: Callable[[int], list[Planned]]
    settled: range
    """The nights on which a drop may begin."""


SHAPES = [
    Shape("40 trials, full matrix", make_matrix_planner(20, 2), range(7, 21)),
    Shape("120 trials, full matrix", make_matrix_planner(24, 5), range(7, 21)),
    Shape("40 rotating, after one rotation", plan_rotating_night, range(49, 98)),
    Shape("40 rotating, first rotation", plan_rotating_night, range(7, 49)),
    Shape("12 trials, full matrix", make_matrix_planner(6, 2), range(7, 21)),
]


class AgentSimulation:
    def __init__(self, shape: Shape, seed: int, *, all_flaky: bool = False) -> None:
        self._shape, self._random = shape, random.Random(seed)
        cells = sorted({trial[:2] for night in range(0, 49, 7) for trial in shape.plan(night)})
        self._rates = {cell: self._random.uniform(0.5, 0.9) if all_flaky else self._draw_pass_rate() for cell in cells}
        self._sizes = {cell: self._random.lognormvariate(3, 0.7) for cell in cells}
        self._scenarios = [ScenarioInfo("suite", str(case), "", 1) for case in sorted({case for case, _ in cells})]
        self._reports: list[StoredRunReport] = []
        self.slowdown = 1.0

    def _draw_pass_rate(self) -> float:
        ((low, high),) = self._random.choices([(0.97, 1), (0.8, 0.97), (0.4, 0.8), (0, 0.1)], [50, 30, 15, 5])
        return self._random.uniform(low, high)

    def lower_pass_rate(self, points: float, candidate: str | None = None) -> None:
        """Lower the mean pass rate by `points`, each cell in proportion."""
        affected_rates = {cell: rate for cell, rate in self._rates.items() if candidate in (None, cell[1])}
        scale = max(0, 1 - points / fmean(affected_rates.values()))
        self._rates |= {cell: rate * scale for cell, rate in affected_rates.items()}

    def simulate_night(self, *, judged: bool = True) -> set[str]:
        """Simulate one nightly run and return the kinds of alert raised."""
        trials = list(self._simulate_trials())
        run = RunSummary(0, LaneName.LIVE, "bundle", "", 0, len(trials), 12, 0.9, None, self._scenarios, [])
        alerts = compute_trend(Results(1, run, trials), self._reports, SETTINGS).alerts if judged else []
        self._reports.insert(0, StoredRunReport(run, lambda: trials))
        return {alert.kind for alert in alerts}

    def _simulate_trials(self) -> Iterator[TrialResult]:
        rng = self._random
        nightly_factor = rng.lognormvariate(0, 0.08)
        for case, candidate, repeat in self._shape.plan(len(self._reports)):
            passed, size = rng.random() < self._rates[case, candidate], self._sizes[case, candidate] * self.slowdown
            trial = TrialResult("suite", str(case), None, candidate, None, repeat, "pass" if passed else "fail", None)
            trial.seconds = size * nightly_factor * rng.lognormvariate(0, 0.3)
            trial.cost_usd = size / 1000 * rng.lognormvariate(0, 0.25)
            if rng.random() < 0.03:
                trial.outcome, trial.seconds, trial.cost_usd = "infra", None, 0
            yield trial


def _create_warmed_up_simulation(shape: Shape, seed: int, *, all_flaky: bool = False) -> AgentSimulation:
    simulation = AgentSimulation(shape, seed, all_flaky=all_flaky)
    for _ in range(max(BASELINE_RUN_COUNT, shape.settled[seed % len(shape.settled)])):
        simulation.simulate_night(judged=False)
    return simulation


def measure_false_alarm_rate(shape: Shape, simulation_count: int, *, all_flaky: bool = False) -> float:
    """The fraction of nights with any warning."""
    simulations = (_create_warmed_up_simulation(shape, seed, all_flaky=all_flaky) for seed in range(simulation_count))
    return fmean(bool(simulation.simulate_night()) for simulation in simulations for _ in range(10))


def measure_power(
    shape: Shape, simulation_count: int, change: Callable[[AgentSimulation], None], kind: str = "pass_rate"
) -> float:
    """The fraction of changes that raise this kind of alert within three nights."""

    def is_raised(seed: int) -> bool:
        change(simulation := _create_warmed_up_simulation(shape, seed))
        return any(kind in simulation.simulate_night() for _ in range(3))

    return fmean(map(is_raised, range(simulation_count)))


def main(simulation_count: int = 196) -> None:
    print(
        "| run | nights that warn (under 5%) | if every cell is flaky (under 5%) | 30-point drop raised in 3 nights",
        end="",
    )
    print(" | in one candidate only | doubled time raised |\n|---|---|---|---|---|---|")
    for shape in SHAPES:
        first_candidate = shape.plan(0)[0][1]
        measurements = [
            measure_false_alarm_rate(shape, simulation_count),
            measure_false_alarm_rate(shape, simulation_count, all_flaky=True),
            measure_power(shape, simulation_count, lambda simulation: simulation.lower_pass_rate(0.3)),
            measure_power(
                shape,
                simulation_count,
                lambda simulation, first_candidate=first_candidate: simulation.lower_pass_rate(0.3, first_candidate),
            ),  # type: ignore[misc]
            measure_power(shape, simulation_count, lambda simulation: setattr(simulation, "slowdown", 2), "latency"),
        ]
        print(f"| {shape.name} | {' | '.join(f'{measurement:.1%}' for measurement in measurements)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
