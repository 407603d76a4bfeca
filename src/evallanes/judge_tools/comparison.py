"""Has a judge compare two candidates' answers from a stored run."""

import math
import random
from collections import Counter
from collections.abc import Sequence

from evallanes.common.errors import Diagnostic, InputError, suggest_name
from evallanes.config.selector import Selector
from evallanes.history.stored_transcripts import StoredTranscripts, load_stored_transcripts, open_store
from evallanes.judge.client import ComparisonResult
from evallanes.judge_tools.batch import COMMAND_LOCATION, JudgeBatch, JudgeClients
from evallanes.judge_tools.suite_loading import open_suites
from evallanes.loading.scenario import LoadedScenario, build_template_variables
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.judge_models import resolve_judge_model
from evallanes.results.judge import ComparedPair, ComparisonReport

SIGNIFICANCE = 0.05
_DEFAULT_RUBRIC = "Does what the task asks: correctly, completely and clearly."
_Pair = tuple[str, str, str | None, int]


def compare_candidates(
    batch: JudgeBatch, names: Sequence[str], run_number: int | None, cases: Sequence[str], rubric: str | None
) -> tuple[ComparisonReport, dict[int, str]]:
    """Compare the candidates `names` on the `cases` of run `run_number`, by `rubric` or each scenario's rubrics.

    Returns the report and the judge's private reasons, by the index of their pair.
    """
    project, reasons = batch.project, {}
    with open_store(project, COMMAND_LOCATION) as store:
        answers = load_stored_transcripts(store, run_number, COMMAND_LOCATION)
        pairs = _list_pairs(answers, names, cases)
        report = ComparisonReport(
            answers.run.number, dict.fromkeys(names, 0), unanswered=batch.unanswered, judge=batch.spend
        )
        with open_suites(
            project, [path for path in answers.list_suite_files(project) if path.exists()], batch.diagnostics
        ) as suites:
            suites_by_name = {suite.name: suite for suite in suites}
            scenarios = {
                (suite.name, scenario.settings.id): scenario for suite in suites for scenario in suite.scenarios
            }
            models = {
                name: resolve_judge_model(
                    project, suites_by_name.get(name), batch.model_override, Node(None, COMMAND_LOCATION), is_live=True
                )
                for name in {pair[0] for pair in pairs}
            }

            async def compare_pair(judges: JudgeClients, pair: _Pair) -> None:
                suite, scenario, row, repeat = pair
                keys = {name: (suite, scenario, row, name, repeat) for name in names}
                transcripts = {
                    name: transcript
                    for name, key in keys.items()
                    if (transcript := answers.load_transcript(key)) and transcript.graded
                }
                answer_texts = {name: transcript.answer or "" for name, transcript in transcripts.items()}
                if any(answers.trials[keys[name]].outcome != "fail" for name in keys.keys() - transcripts.keys()):
                    report.not_compared += 1
                    return
                if len(answer_texts) == 1:
                    report.forfeits += 1
                    comparison = ComparisonResult(next(iter(answer_texts)), "")
                elif len(set(answer_texts.values())) < 2:
                    comparison = ComparisonResult(None, "")
                else:
                    prompt = "\n\n".join(event.text for event in transcripts[names[0]].events if event.kind == "prompt")
                    pair_rubric = rubric or _get_rubric(scenarios.get((suite, scenario)), row)
                    comparison = await judges[models[suite]].compare_answers(pair_rubric, answer_texts, prompt)
                report.followed_position += comparison.is_position_biased
                reasons[len(report.pairs)] = comparison.reason
                report.pairs.append(ComparedPair(*pair, comparison.winner))

            batch.send_requests(models.values(), pairs, compare_pair)
    _apply_sign_test(report, *names)
    return report, reasons


def _list_pairs(answers: StoredTranscripts, names: Sequence[str], cases: Sequence[str]) -> list[_Pair]:
    """Return the trials that both candidates ran, shuffled so that stopping at the cap leaves a fair sample."""
    run, selector = answers.run, Selector(cases, globs=True)
    candidate_ids = [candidate.id for candidate in run.candidates]
    for name in (name for name in names if name not in candidate_ids):
        raise InputError(
            Diagnostic(
                COMMAND_LOCATION, f"run #{run.number} has no candidate '{name}'", suggest_name(name, candidate_ids)
            )
        )
    pairs = [
        (suite, scenario, row, repeat)
        for suite, scenario, row, candidate, repeat in answers.trials
        if candidate == names[0]
        and (suite, scenario, row, names[1], repeat) in answers.trials
        and selector.matches_case(suite, scenario, row)
    ]
    for pattern in selector.get_unmatched_patterns():
        ids = (scenario.id for scenario in run.scenarios)
        raise InputError(
            Diagnostic(
                COMMAND_LOCATION, f"no case that both candidates ran matches '{pattern}'", suggest_name(pattern, ids)
            )
        )
    if not pairs:
        raise InputError(
            Diagnostic(
                COMMAND_LOCATION, f"the candidates have no scenario in common in run #{run.number}", "Name another run."
            )
        )
    random.Random(run.seed).shuffle(pairs)
    return pairs


def _get_rubric(scenario: LoadedScenario | None, row: str | None) -> str:
    """Return the rubrics of the scenario's model-graded checks, or a generic rubric if it has none."""
    row_names: Sequence[str | None] = scenario.dataset.names if scenario and scenario.dataset else [None]
    if not (scenario and scenario.model_graded_expectations and row in row_names):
        return _DEFAULT_RUBRIC
    checks = [
        expectation.build_check(build_template_variables(scenario.get_row(row_names.index(row))))
        for expectation in scenario.model_graded_expectations
        if not expectation.is_negated
    ]
    rubrics = filter(None, (check.get_rubric() for check in checks))
    reference_answers = filter(None, (check.get_reference_answer() for check in checks))
    references = dict.fromkeys(f"A right answer is: {answer}" for answer in reference_answers)
    return "\n".join([*rubrics, *references]) or _DEFAULT_RUBRIC


def _apply_sign_test(report: ComparisonReport, first: str, second: str) -> None:
    """Apply an exact two-sided sign test over tasks, because repeats of one task are not independent."""
    margins: Counter[tuple[str, str, str | None]] = Counter()
    for pair in report.pairs:
        margins[pair.suite, pair.scenario, pair.row] += (pair.winner == first) - (pair.winner == second)
    wins = report.wins = {
        first: sum(margin > 0 for margin in margins.values()),
        second: sum(margin < 0 for margin in margins.values()),
    }
    decided_count = sum(wins.values())
    report.ties = len(margins) - decided_count
    report.p_value = min(
        1.0, 2 * sum(math.comb(decided_count, count) for count in range(min(wins.values()) + 1)) / 2**decided_count
    )
    report.winner = max(wins, key=wins.__getitem__) if report.p_value < SIGNIFICANCE else None
