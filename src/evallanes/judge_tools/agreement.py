"""Measures a judge's agreement with labelled examples."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evallanes.checks.judge import Judge
from evallanes.checks.model_graded import ModelGradedCheck, select_judges
from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, InvalidSettingError, SourceLocation
from evallanes.common.text import to_text
from evallanes.config.base import parse_settings
from evallanes.judge.model import JudgeModel
from evallanes.judge.parsing import parse_score
from evallanes.judge_tools.batch import COMMAND_LOCATION, JudgeBatch, JudgeClients
from evallanes.judge_tools.suite_loading import open_suites, select_scenarios
from evallanes.loading.scenario import LoadedScenario, build_template_variables
from evallanes.parsing.dataset import Dataset, RowSpool
from evallanes.parsing.tables import Row
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.judge_models import resolve_judge_model
from evallanes.results.judge import AgreementReport
from evallanes.stats.rates import compute_pass_rate

MAX_EXAMPLES = 100_000
_LABELS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "1", "1.0", "good"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "0", "0.0", "bad"), False),
}


@dataclass(frozen=True, slots=True)
class _Criteria:
    """The checks that grade the examples. An example passes if all of them pass."""

    checks: list[tuple[JudgeModel, Callable[[Variables], ModelGradedCheck]]]
    columns: set[str]
    scenario: LoadedScenario | None = None

    def get_prompt(self, row: Row) -> str:
        """Return the `prompt` cell of `row`, or else the scenario's prompt rendered with `row`."""
        if "prompt" in row or not self.scenario:
            return _get_cell_text(row, "prompt")
        return self.scenario.render_prompt(build_template_variables(row))


def measure_agreement(
    batch: JudgeBatch, path: Path, cases: Sequence[str], rubric: str | None
) -> tuple[AgreementReport, dict[str, str]]:
    """Grade the examples in `path` with `rubric`, or else with the checks of the scenario that matches `cases`.

    Returns the report and, by row name, the judge's private reason wherever it disagrees with the label.
    """
    file, reasons = batch.project.get_text_file(path.absolute()), {}
    with ExitStack() as stack:
        criteria = (
            _build_rubric_criteria(batch, rubric)
            if rubric is not None
            else _load_scenario_criteria(batch, cases, stack)
        )
        dataset = Dataset(file, stack.enter_context(closing(RowSpool())))
        labels = list(_iter_labels(dataset, criteria, batch.diagnostics))
        report = AgreementReport(file.name, len(labels), unanswered=batch.unanswered, judge=batch.spend)
        verdicts: dict[int, bool] = {}

        async def grade_example(judges: JudgeClients, index: int) -> None:
            row, passed, reason = dataset[index], True, ""
            for model, build_check in criteria.checks:
                check = build_check(build_template_variables(row))
                judge_prompt = check.build_prompt(criteria.get_prompt(row), _get_cell_text(row, "answer"))
                score = await judges[model].send_prompt(judge_prompt, parse_score)
                passed, reason = check.is_passing(score.value, passed=score.passed), score.reason
                if not passed:
                    break
            verdicts[index] = passed
            if passed != labels[index]:
                reasons[dataset.names[index]] = reason

        # Shuffled, so that stopping at the cap leaves a fair sample of a file that is sorted by label.
        batch.send_requests(
            (model for model, _ in criteria.checks),
            random.Random(0).sample(range(len(labels)), len(labels)),
            grade_example,
        )
    _compute_agreement(report, [(dataset.names[index], labels[index], verdicts[index]) for index in sorted(verdicts)])
    return report, reasons


def _build_rubric_criteria(batch: JudgeBatch, rubric: str) -> _Criteria:
    template = Template(Node(rubric, SourceLocation("--rubric")))

    def build_check(variables: Variables) -> Judge:
        settings = {
            "rubric": to_text(template.render(variables)),
            "reference": _get_cell_text(variables["row"], "reference"),
        }
        return parse_settings(Judge, Node(settings, template.node.location))

    model = resolve_judge_model(batch.project, None, batch.model_override, Node(None, COMMAND_LOCATION), is_live=True)
    return _Criteria([(model, build_check)], template.variable_names | template.row_keys)


def _load_scenario_criteria(batch: JudgeBatch, cases: Sequence[str], stack: ExitStack) -> _Criteria:
    project = batch.project
    suites = stack.enter_context(open_suites(project, [project.evals_directory], batch.diagnostics))
    graded_scenarios = [
        (suite, scenario)
        for suite, scenario in select_scenarios(suites, cases)
        if select_judges(scenario.model_graded_expectations)
    ]
    if len(graded_scenarios) != 1:
        names = ", ".join(f"{suite.name}::{scenario.settings.id}" for suite, scenario in graded_scenarios[:10])
        hint = f"Name one with --case ({names}), or pass --rubric." if graded_scenarios else "Pass --rubric."
        raise InputError(
            Diagnostic(
                COMMAND_LOCATION, f"{len(graded_scenarios):,} of the selected scenarios have a `judge` check", hint
            )
        )
    ((suite, scenario),) = graded_scenarios
    resolve_model = partial(resolve_judge_model, project, suite, is_live=True)
    checks = [
        (
            resolve_model(batch.model_override or expectation.model_override, Node(None, expectation.location)),
            expectation.build_check,
        )
        for expectation in select_judges(scenario.model_graded_expectations)
    ]
    return _Criteria(list(checks), set(scenario.find_template_columns(required=False)), scenario)


def _get_cell_text(row: Row, column: str) -> str:
    return "" if row.get(column) is None else to_text(row[column])


def _iter_labels(dataset: Dataset, criteria: _Criteria, diagnostics: DiagnosticCollector) -> Iterator[bool]:
    """Yield each row's label. Also render every template with it, so that errors are found before any spend."""
    columns = {"answer", "label", "prompt", "reference", *criteria.columns} - {"row"}
    for location, row in dataset.load_rows(columns, diagnostics):
        if len(dataset.names) > MAX_EXAMPLES:
            raise dataset.file.create_input_error(
                location.line, f"over the limit of {MAX_EXAMPLES:,} examples", "Take a sample."
            )
        label = _LABELS.get(_get_cell_text(row, "label").strip().lower())
        for column in (column for column in ("answer", "label") if column not in row):
            hint = dataset.prepend_header_hint("Give each row 'answer' and 'label'.")
            raise dataset.file.create_input_error(location.line, f"this row has no '{column}'", hint)
        if label is None:
            diagnostics.add(
                location,
                "this row's label is neither pass nor fail",
                "Write 'pass' or 'fail'.",
                _get_cell_text(row, "label")[:50],
            )
        try:
            with diagnostics.collect_errors():
                criteria.get_prompt(row)
                for _, build_check in criteria.checks:
                    build_check(build_template_variables(row))
        except InvalidSettingError as error:
            diagnostics.items.append(error.to_diagnostic(location))
        yield bool(label)


def _compute_agreement(report: AgreementReport, rows: list[tuple[str, bool, bool]]) -> None:
    """Fill in `report` from `rows`, each a tuple of row name, label and the judge's verdict."""
    total, labelled_pass_count = len(rows), sum(label for _, label, _ in rows)
    judged_pass_count, agreement_count = (
        sum(verdict for *_, verdict in rows),
        sum(label == verdict for _, label, verdict in rows),
    )
    report.labelled_pass, report.labelled_fail = labelled_pass_count, total - labelled_pass_count
    report.false_passes = [name for name, label, verdict in rows if verdict and not label]
    report.false_fails = [name for name, label, verdict in rows if label and not verdict]
    report.agreement = compute_pass_rate((int(label == verdict), 1) for _, label, verdict in rows)
    chance_agreement = labelled_pass_count * judged_pass_count + (total - labelled_pass_count) * (
        total - judged_pass_count
    )
    report.kappa = (
        (agreement_count * total - chance_agreement) / (total**2 - chance_agreement)
        if chance_agreement < total**2
        else None
    )
