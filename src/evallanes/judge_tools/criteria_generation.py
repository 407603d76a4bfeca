"""Has a judge generate criteria, and saves them as checks in a suite file."""

import os
from collections.abc import Sequence
from pathlib import Path

from evallanes.checks.model_graded import select_judges
from evallanes.common.errors import Diagnostic, InputError, InvalidSettingError, SourceLocation
from evallanes.gateway.types import TrialError
from evallanes.judge.parsing import GeneratedCriterion
from evallanes.judge_tools.batch import COMMAND_LOCATION, JudgeBatch, JudgeClients
from evallanes.judge_tools.suite_editor import insert_criteria, read_suite_text, write_suite_text
from evallanes.judge_tools.suite_loading import open_suites, select_scenarios
from evallanes.loading.candidate import attach_location
from evallanes.loading.scenario import LoadedScenario, build_template_variables
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.judge_models import resolve_judge_model
from evallanes.results.causes import Cause
from evallanes.results.judge import CriteriaGenerationReport

_MAX_EXAMPLES = 5
_MAX_EXAMPLE_CHARACTERS = 4000
_PLACEHOLDER_CRITERIA = [GeneratedCriterion("name", "rubric")]


def generate_suite_criteria(
    batch: JudgeBatch, path: Path, cases: Sequence[str]
) -> tuple[CriteriaGenerationReport, dict[str, list[GeneratedCriterion]]]:
    """Generate criteria for each scenario in `path` that matches `cases` and has no model-graded check.

    Returns the report and the private criteria, by scenario id.
    """
    project, diagnostics = batch.project, batch.diagnostics
    file, criteria_by_scenario = project.get_text_file(path.absolute()), {}
    if not path.is_file():
        raise InputError(Diagnostic(SourceLocation(file.name), "no such file", "Name one suite's YAML file."))
    report = CriteriaGenerationReport(file.name, unanswered=batch.unanswered, judge=batch.spend)
    with open_suites(project, [path], diagnostics) as suites:
        scenarios = [
            scenario
            for _, scenario in select_scenarios(suites, cases)
            if scenario.node.location.file == file.name and not scenario.task
        ]
        if not scenarios:
            raise InputError(
                Diagnostic(
                    SourceLocation(file.name),
                    "this file defines no matching scenario",
                    "Name the file that defines it.",
                )
            )
        report.already_judged = [
            scenario.settings.id for scenario in scenarios if select_judges(scenario.model_graded_expectations)
        ]
        if not (
            ungraded_scenarios := [
                scenario for scenario in scenarios if scenario.settings.id not in report.already_judged
            ]
        ):
            return report, {}
        model = resolve_judge_model(
            project, suites[0], batch.model_override, Node(None, COMMAND_LOCATION), is_live=True
        )
        if not all(os.access(target, os.W_OK) for target in (path, path.resolve().parent)):
            diagnostics.add(SourceLocation(file.name), "cannot be written", "Make the file and its directory writable.")
        for scenario in ungraded_scenarios:
            with diagnostics.collect_errors(), attach_location(scenario.node):
                insert_criteria(read_suite_text(file), scenario.settings.id, _PLACEHOLDER_CRITERIA)

        async def generate_criteria(judges: JudgeClients, scenario: LoadedScenario) -> None:
            scenario_id = scenario.settings.id
            criteria = await judges[model].generate_criteria(_describe_task(scenario), _select_examples(scenario))
            criteria_by_scenario[scenario_id] = criteria
            try:  # Read the file again: the user may have edited it since it was loaded.
                write_suite_text(file, insert_criteria(read_suite_text(file), scenario_id, criteria))
            except (InvalidSettingError, OSError, UnicodeDecodeError) as error:
                raise TrialError(
                    Cause.HARNESS_ERROR, f"the criteria of '{scenario_id}' could not be saved: {error}"
                ) from None
            report.drafted[scenario_id] = len(criteria)

        batch.send_requests([model], ungraded_scenarios, generate_criteria)
    return report, criteria_by_scenario


def _describe_task(scenario: LoadedScenario) -> str:
    settings = scenario.settings
    tools = [f"The agent has the tool {tool.name}: {tool.description}" for tool in settings.tools]
    return "\n".join([settings.description or "Answer requests like those in the examples.", *tools])


def _select_examples(scenario: LoadedScenario) -> list[str]:
    """Return the prompts of rows that are evenly spaced in the dataset."""
    row_count = len(scenario.dataset.names) if scenario.dataset else 1
    examples = []
    for index in sorted({example_index * row_count // _MAX_EXAMPLES for example_index in range(_MAX_EXAMPLES)}):
        variables = build_template_variables(scenario.get_row(index))
        messages = [step.text for step in scenario.render_steps(variables) or ()] or [scenario.render_prompt(variables)]
        examples.append("\n".join(filter(None, messages))[:_MAX_EXAMPLE_CHARACTERS])
    return examples
