"""How often an experiment's verdict is right, on simulated agents, beside a common Bayesian method.

Verdicts come from the product's sequential test, with early stopping. Exits with 1 if an error bound is violated.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from statistics import fmean

import numpy as np

from evallanes.results.statistics import DecisionRule
from evallanes.stats.alpha_spending import MAX_ROUNDS
from evallanes.stats.repeat_rounds import RepeatRounds
from evallanes.stats.sequential_test import Pair, SequentialTest
from evallanes.stats.stratified_test import StratifiedTest

RULE = DecisionRule()
SIZES = (20, 30, 40, 50, 100, 200, 1000)
AUTO_SIZES = (20, 30, 40, 100)
SPLITS = ((25, 25), (100, 100), (180, 20), (40,) * 5, (10,) * 20)
"""The sizes of several suites."""
PassRates = tuple[np.ndarray, np.ndarray]
"""Each task's pass probability, for the baseline and the challenger."""
RateModel = Callable[[np.random.Generator, tuple[int, int], float], PassRates]


def draw_uneven_rates(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """Tasks of every difficulty, 70% passing. One rerun in five changes its outcome. A drop touches every task."""
    pass_rates = random.beta(0.7, 0.3, shape)
    return pass_rates, pass_rates * (1 - drop / 0.7)


def draw_broken_task_rates(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """The same tasks, and a drop breaks some outright."""
    pass_rates = random.beta(0.7, 0.3, shape)
    return pass_rates, pass_rates * (random.random(shape) >= drop / 0.7)


def draw_coin_flip_rates(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """Maximum noise: every task passes half of the time."""
    return np.full(shape, 0.5), np.full(shape, 0.5 - drop)


def draw_nearly_perfect_rates(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """98% passing, and a drop breaks some tasks outright."""
    return np.full(shape, 0.98), 0.98 * (random.random(shape) >= drop / 0.98)


def draw_deterministic_rates(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """No noise at all, and a drop breaks some tasks outright."""
    return np.ones(shape), 1.0 * (random.random(shape) >= drop)


def draw_offsetting_rates(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """No noise, but the challenger fixes 3% of the tasks and breaks that many more."""
    quantile = random.random(shape)
    return 1.0 * (quantile >= 0.03), 1.0 * (quantile < 0.97 - drop)


def flip_all_tasks(random: np.random.Generator, shape: tuple[int, int], drop: float) -> PassRates:
    """No noise, and exactly one arm passes each task: the largest possible variance."""
    baseline = 1.0 * (random.random(shape) < (1 + drop) / 2)
    return baseline, 1 - baseline


RATE_MODELS: tuple[RateModel, ...] = (
    draw_uneven_rates,
    draw_broken_task_rates,
    draw_coin_flip_rates,
    draw_nearly_perfect_rates,
    draw_deterministic_rates,
    draw_offsetting_rates,
    flip_all_tasks,
)


@dataclass(frozen=True)
class SimulationSummary:
    """Shares of the experiments, and for `used` the mean share of the tasks that were run."""

    passed: float
    regressed: float
    used: float
    reference_passed: float
    reference_regressed: float


def simulate_experiments(
    rate_model: RateModel, tasks: int, repeats: int, drop: float, runs: int, reference_runs: int = 0
) -> SimulationSummary:
    random = np.random.default_rng([RATE_MODELS.index(rate_model), tasks, repeats, round(drop * 100)])
    baseline, challenger = (
        random.binomial(repeats, pass_rates) for pass_rates in rate_model(random, (runs, tasks), drop)
    )
    pairs = [Pair(before, after, repeats) for before in range(repeats + 1) for after in range(repeats + 1)]
    verdicts, used = [], []
    for row in baseline * (repeats + 1) + challenger:
        referee = SequentialTest(RULE, tasks)
        any(map(referee.add_pair, map(pairs.__getitem__, row.tolist())))
        verdicts.append(referee.verdict)
        used.append(referee.task_count / tasks)
    steps = (challenger - baseline + repeats)[:reference_runs]
    reference_verdicts = [
        compute_bayesian_verdict(tuple(np.bincount(row, minlength=2 * repeats + 1).tolist())) for row in steps
    ]
    fractions = [
        result.count(name) / max(1, len(result))
        for result in (verdicts, reference_verdicts)
        for name in ("pass", "regression")
    ]
    return SimulationSummary(*fractions[:2], fmean(used), *fractions[2:])


def simulate_suites(
    rate_model: RateModel, sizes: Sequence[int], repeats: int, drops: Sequence[float], runs: int
) -> Counter[str]:
    """Count each verdict, and the "initial_trials" and "recheck_trials" per arm, with a drop for each suite."""
    random = np.random.default_rng([RATE_MODELS.index(rate_model), *sizes, repeats, round(sum(drops) * 100)])
    pass_rates = np.concatenate(
        [rate_model(random, (runs, size), drop) for size, drop in zip(sizes, drops, strict=True)], 2
    )
    suite_ids = np.repeat([str(index) for index in range(len(sizes))], sizes)
    verdicts: Counter[str] = Counter()
    pass_counts = random.binomial(repeats, pass_rates).transpose(1, 2, 0)
    for passes, rates in zip(pass_counts, pass_rates.transpose(1, 2, 0), strict=True):
        order = random.permutation(len(suite_ids))
        panel, shuffled = StratifiedTest(RULE, suite_ids[order].tolist()), passes[order].tolist()
        for task in chain.from_iterable(panel.iter_batches()):
            panel.add_pair(task, Pair(shuffled[task][0], shuffled[task][1], repeats))
        verdicts["initial_trials"] += len(panel.task_results) * repeats
        for stage in panel.iter_recheck_stages():
            indexes = [index for index, _ in stage]
            for index, (before, after) in zip(indexes, random.binomial(1, rates[order[indexes]]).tolist(), strict=True):
                panel.add_recheck_pair(index, Pair(before, after, 1))
            verdicts["recheck_trials"] += len(stage)
        outcomes = [result.verdict for result in (panel.overall, *panel.suites.values())]
        if "regression" in (*outcomes, *(result.outcome for result in panel.rechecks.values())):
            verdicts["regression"] += 1
        elif panel.overall.verdict == "pass" and not panel.list_blocking_suites():
            verdicts["pass"] += 1
    return verdicts


def simulate_auto_repeats(rate_model: RateModel, tasks: int, drop: float, runs: int) -> Counter[str]:
    """Count each verdict of `--repeats auto`, and the "trials" of both arms."""
    random = np.random.default_rng([RATE_MODELS.index(rate_model), tasks, round(drop * 100)])
    pass_rates = np.stack(rate_model(random, (runs, tasks), drop), axis=-1)
    verdicts: Counter[str] = Counter()
    for rates in pass_rates:
        first_round, *later_rounds = (random.random((MAX_ROUNDS, *rates.shape)) < rates).astype(int).tolist()
        rounds = RepeatRounds(RULE, ["suite"] * tasks)
        for index in chain.from_iterable(rounds.test.iter_batches()):
            rounds.test.add_pair(index, Pair(*first_round[index], 1))
        for indexes, outcomes in zip(rounds.iter_rounds(), later_rounds, strict=False):
            rounds.add_round({index: Pair(*outcomes[index], 1) for index in indexes})
        verdicts[rounds.test.overall.verdict] += 1
        verdicts["trials"] += 2 * rounds.round_count * len(rounds.test.pairs)
    return verdicts


@cache
def compute_bayesian_verdict(counts: tuple[int, ...]) -> str:
    """A Dirichlet posterior over the tasks' differences, looked at once. It draws a tenth of its usual 20,000 times."""
    weights = np.random.default_rng(counts).dirichlet(np.array(counts) + 1 / len(counts), 2000)
    bottom, top = np.quantile(weights @ np.linspace(-1, 1, len(counts)), [0.15, 0.975])
    return "regression" if top < 0 else "pass" if bottom > -RULE.margin else "inconclusive"


def _iter_table_cells(tasks: int, repeats: int, runs: int, violations: list[str]) -> Iterator[str]:
    """Yield both error rates under their worst rate model, then the power under the uneven model."""
    runs //= 1 if tasks <= 50 else 2 if tasks <= 200 else 5
    equal, at_margin = (
        [
            simulate_experiments(rate_model, tasks, repeats, drop, runs, runs // 5)
            for rate_model in RATE_MODELS
            if drop or rate_model is not draw_broken_task_rates
        ]
        for drop in (0, RULE.margin)
    )
    dropped = simulate_experiments(draw_uneven_rates, tasks, repeats, 0.2, runs, runs // 5)
    alarms, misses = max(result.regressed for result in equal), max(result.passed for result in at_margin)
    yield from (f"{tasks:,}", str(repeats))
    yield f"{alarms:.1%} ({max(result.reference_regressed for result in equal):.1%})"
    yield f"{misses:.1%} ({max(result.reference_passed for result in at_margin):.1%})"
    yield f"{dropped.regressed:.0%} ({dropped.reference_regressed:.0%})"
    yield f"{equal[0].passed:.0%} ({equal[0].reference_passed:.0%})"
    yield f"{dropped.used:.0%}, {equal[0].used:.0%}"
    guarantees = {
        "equal arms are called a regression too often": alarms <= 0.05,
        "an arm worse by the margin passes too often": misses <= 0.05,
        "a 20-point drop is missed too often": tasks != 200 or dropped.regressed >= 0.9,
        "equal arms pass too seldom": (tasks, repeats) != (200, 3) or equal[0].passed >= 0.8,
    }
    violations += [f"{tasks} tasks x {repeats}: {text}" for text, is_met in guarantees.items() if not is_met]


def _iter_suite_table_cells(sizes: Sequence[int], repeats: int, runs: int, violations: list[str]) -> Iterator[str]:
    def get_verdict_rate(verdict: str, rate_model: RateModel, drop: float, last_drop: float) -> float:
        return (
            simulate_suites(rate_model, sizes, repeats, [*[drop] * (len(sizes) - 1), last_drop], runs)[verdict] / runs
        )

    alarms = max(
        get_verdict_rate("regression", rate_model, 0, 0) for rate_model in (draw_uneven_rates, draw_coin_flip_rates)
    )
    misses = max(
        get_verdict_rate("pass", rate_model, RULE.margin, RULE.margin)
        for rate_model in (draw_uneven_rates, draw_coin_flip_rates, draw_deterministic_rates)
    )
    name = f"{len(sizes)} of {sizes[0]}" if len(set(sizes)) == 1 else " and ".join(map(str, sizes))
    yield from (name, str(repeats), f"{alarms:.1%}", f"{misses:.1%}")
    equal_counts = simulate_suites(draw_uneven_rates, sizes, repeats, [0] * len(sizes), runs)
    yield from (f"{get_verdict_rate('pass', draw_uneven_rates, 0, 0.3):.1%}", f"{equal_counts['pass'] / runs:.0%}")
    yield f"+{equal_counts['recheck_trials'] / equal_counts['initial_trials']:.0%}"
    if max(alarms, misses) > 0.05:
        violations.append(f"suites {name} x {repeats}: the error rate exceeds 5%")


def _iter_auto_table_cells(tasks: int, runs: int, violations: list[str]) -> Iterator[str]:
    equal, at_margin = (
        [simulate_auto_repeats(rate_model, tasks, drop, runs) for rate_model in RATE_MODELS]
        for drop in (0, RULE.margin)
    )
    dropped = simulate_auto_repeats(draw_uneven_rates, tasks, 0.2, runs)
    alarms = max(counts["regression"] for counts in equal) / runs
    misses = max(counts["pass"] for counts in at_margin) / runs
    yield from (f"{tasks:,}", f"{alarms:.1%}", f"{misses:.1%}", f"{dropped['regression'] / runs:.0%}")
    yield f"{equal[0]['pass'] / runs:.0%}"
    yield f"{dropped['trials'] / runs:,.0f}, {equal[0]['trials'] / runs:,.0f}"
    if max(alarms, misses) > 0.05:
        violations.append(f"{tasks} tasks x auto: the error rate exceeds 5%")
    if tasks >= 40 and equal[0]["pass"] < 0.85 * runs:
        violations.append(f"{tasks} tasks x auto: equal arms pass too seldom")


def main(runs: int = 10_000) -> int:
    violations: list[str] = []
    print(
        "| tasks | repeats | equal arms: regression | 10 points worse: pass | 20 points worse: regression "
        "| equal arms: pass | tasks run: worse, equal |\n|---|---|---|---|---|---|---|"
    )
    for tasks in SIZES:
        for repeats in (1, 3):
            print("|", " | ".join(_iter_table_cells(tasks, repeats, runs, violations)), "|", flush=True)
    print(
        "\n| suites' tasks | repeats | equal arms: regression | all 10 points worse: pass "
        "| only the last, 30 points worse: pass | equal arms: pass | equal arms: trials added by rechecks |"
        "\n|---|---|---|---|---|---|---|"
    )
    for sizes in SPLITS:
        for repeats in (1, 3):
            print("|", " | ".join(_iter_suite_table_cells(sizes, repeats, runs // 5, violations)), "|", flush=True)
    print(
        "\n| tasks, with --repeats auto | equal arms: regression | 10 points worse: pass | 20 points worse: regression "
        "| equal arms: pass | mean trials: worse, equal |\n|---|---|---|---|---|---|"
    )
    for tasks in AUTO_SIZES:
        print(
            "|",
            " | ".join(_iter_auto_table_cells(tasks, runs // (2 if tasks <= 50 else 4), violations)),
            "|",
            flush=True,
        )
    print(*violations, sep="\n")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
