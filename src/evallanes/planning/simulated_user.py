"""Resolves the model of each simulated user, and bounds its cost."""

from collections.abc import Iterable
from copy import replace

from evallanes.common.errors import DiagnosticCollector, InputError
from evallanes.config.project import Project
from evallanes.judge.model import JudgeModel
from evallanes.judge.user_prompt import build_user_prompt, format_conversation
from evallanes.loading.scenario import build_template_variables
from evallanes.parsing.yaml_loader import Node
from evallanes.planning.judge_models import resolve_judge_model
from evallanes.planning.plan import Trial, TrialGroup


def assign_user_models(
    project: Project, groups: Iterable[TrialGroup], diagnostics: DiagnosticCollector, *, is_live: bool
) -> None:
    """Set the model of every simulated user in `groups`. Routes are resolved only if `is_live`."""
    for group in groups:
        if not (user := group.scenario.user):
            continue
        try:
            judge = resolve_judge_model(
                project, group.suite, user.model_override, Node(None, user.location), is_live=is_live
            )
        except InputError as error:
            diagnostics.items += (
                replace(diagnostic, message=diagnostic.message.replace("for the judge", "for the simulated user"))
                for diagnostic in error.diagnostics
            )
        else:
            user.model = JudgeModel(judge.settings.model_copy(update={"structured": False}), judge.route)


def get_max_turns(trial: Trial) -> int:
    """Return the maximum number of messages from the simulated user of `trial`, or 1 if it has none."""
    scenario = trial.group.scenario
    if not scenario.user:
        return 1
    return scenario.user.render_behavior(build_template_variables(scenario.get_row(trial.row_index))).max_turns


def estimate_user_cost(trial: Trial) -> int | None:
    """Return the maximum cost in picodollars of the simulated user of `trial`, or None if only the cap bounds it."""
    scenario = trial.group.scenario
    if not (user := scenario.user) or not (route := user.model.route) or route.pricing.is_free:
        return 0
    behavior = user.render_behavior(build_template_variables(scenario.get_row(trial.row_index)))
    if behavior.max_turns == 1:
        return 0
    if not route.pricing.context_window:
        return None
    prompt = build_user_prompt(behavior, format_conversation(()))
    return (behavior.max_turns - 1) * user.model.compute_max_cost(prompt, route.pricing.context_window)
