"""Validates a plan's selected trials against the lane and the candidates, before anything is spent."""

from collections.abc import Iterable

from evallanes.common.errors import DiagnosticCollector, InvalidSettingError, find_close_match, suggest_name
from evallanes.config.lane import Lane
from evallanes.gateway.providers import PROVIDERS, split_model
from evallanes.loading.scenario import build_template_variables
from evallanes.loading.suite import LoadedSuite
from evallanes.parsing.system_prompt import find_variable_names, is_template, render_system_prompt
from evallanes.parsing.templates import Variables
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.plan import Plan, TrialGroup


def check_budget_names(
    lane: Lane, suites: Iterable[LoadedSuite], lane_node: Node, diagnostics: DiagnosticCollector
) -> None:
    """Report each budget of `lane` that names no candidate of `suites`: a typo would silently disable it."""
    candidate_ids = [name for suite in suites for name in suite.candidate_set.locations]
    for name in lane.budgets:
        if candidate_ids and name not in candidate_ids:
            location = lane_node.get_descendant(["budgets", name]).location
            diagnostics.add(location, f"unknown candidate '{name}'", suggest_name(name, candidate_ids))


def check_provider_names(plan: Plan, lane_node: Node, diagnostics: DiagnosticCollector) -> None:
    """Report misspelled providers in the lane of `plan`: a typo would silently disable the limit.

    A name that resembles no provider is accepted, because a suite that was not loaded may use it.
    """
    models = [
        candidate.agent.candidate.model or "" for suite in plan.suites for candidate in suite.candidate_set.loaded
    ]
    provider_names = [*PROVIDERS, *(split_model(model)[0] for model in models)]
    for name in plan.lane.providers.keys() - provider_names:
        if find_close_match(name, provider_names):
            location = lane_node.get_descendant(["providers", name]).location
            diagnostics.add(location, f"unknown provider '{name}'", suggest_name(name, provider_names))


def check_inputs(group: TrialGroup, diagnostics: DiagnosticCollector) -> None:
    """Report, for each candidate, the first row of `group` whose messages, attachments or system prompt it rejects."""
    scenario = group.scenario
    _check_candidate_prompts(group, diagnostics)
    has_inputs = scenario.has_messages or scenario.settings.attachments
    candidates = [
        candidate for candidate in group.candidates if has_inputs or find_variable_names(candidate.agent.system)
    ]
    if not candidates or diagnostics.items:
        return
    columns = {column for other in group.suite.scenarios for column in other.get_row(0)}
    columns.update(column for index in group.rows for column in scenario.get_row(index))
    for index in group.rows:
        variables = build_template_variables(scenario.get_row(index))
        messages, paths = scenario.render_messages(variables), scenario.render_attachments(variables)
        for candidate in list(candidates):
            agent, node = candidate.agent, candidate.node
            try:
                _validate_system_prompt(agent.system, variables, columns)
                if messages and not candidate.prompt:
                    node = scenario.node.get_child(scenario.input_key)
                    agent.validate_messages(messages, scenario.settings)
                if paths:
                    node = scenario.node.get_child("attachments")
                    agent.validate_attachments(paths, scenario.settings)
            except InvalidSettingError as error:
                candidates.remove(candidate)
                row_label = f" and row '{scenario.get_row_name(index)}'" if scenario.dataset else ""
                prefix = f"in scenario '{scenario.settings.id}', " if node is candidate.node else ""
                message = f"{prefix}for candidate '{candidate.id}'{row_label}, {error.message}"
                diagnostics.add(node.location, message, error.hint, error.private)


def _check_candidate_prompts(group: TrialGroup, diagnostics: DiagnosticCollector) -> None:
    """Report, for each candidate of `group`, the first row for which it has no prompt that its agent accepts."""
    scenario, name = group.scenario, group.scenario.settings.id
    if scenario.has_input and not any(candidate.prompt for candidate in group.candidates):
        return
    rows = [index for index in group.rows if not scenario.get_marks(index).skip]
    text_templates: list[object] = []  # These render as text for every row, which any agent accepts.
    for candidate in group.candidates if rows else ():
        if not candidate.prompt:
            if not scenario.has_input:
                hint = "Add 'prompt', 'input', 'messages' or 'steps', or give each candidate a 'prompt'."
                diagnostics.add(scenario.node.location, "'prompt' is missing", hint)
        elif not scenario.accepts_candidate_prompt:
            message = f"candidate '{candidate.id}' has a prompt, but scenario '{name}' sends its own messages"
            diagnostics.add(scenario.node.location, message, "List only other candidates in its 'candidates'.")
        elif (source := candidate.prompt.template.node.value) not in text_templates:
            prompted_scenario, is_text = scenario.copy_with_prompt(candidate.prompt), True
            for index in rows:
                try:
                    if messages := prompted_scenario.render_messages(build_template_variables(scenario.get_row(index))):
                        is_text = False
                        candidate.agent.validate_messages(messages, scenario.settings)
                except InvalidSettingError as error:
                    row_label = f" and row '{scenario.get_row_name(index)}'" if scenario.dataset else ""
                    message = f"in scenario '{name}', for candidate '{candidate.id}'{row_label}, {error.message}"
                    diagnostics.add(candidate.node.location, message, error.hint, error.private)
                    break
            else:
                text_templates += [source] if is_text else []


def _validate_system_prompt(text: str, variables: Variables, columns: set[str]) -> None:
    """Raise `InvalidSettingError` unless `text` renders for the row, or reads none of the suite's `columns`."""
    if is_template(text, columns) and not is_template(text, variables["row"]):
        hint = "Add the column, or write {{ row.name | default('') }}."
        raise InvalidSettingError("the system prompt reads a column that is missing", hint)
    render_system_prompt(text, variables)
