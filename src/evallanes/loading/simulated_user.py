"""Loads a scenario's `user`, and renders it for each row."""

from evallanes.checks.model_graded import copy_mapping, set_child
from evallanes.common.errors import Diagnostic, InputError, suggest_name
from evallanes.config.base import parse_settings
from evallanes.config.judge import JudgeSettings
from evallanes.config.simulated_user import SimulatedUserSettings, UserBehavior
from evallanes.judge.model import JudgeModel, parse_judge_settings
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node

_KEYS = [key for key in SimulatedUserSettings.model_fields if key != "structured"]
_CONFLICTING_KEYS = {"steps": "Replace 'steps' with 'prompt', the user's first message.", "task": "Remove 'user'."}


class LoadedUser:
    """The `user` of the scenario at `scenario_node`. Raises `InputError`."""

    def __init__(self, scenario_node: Node) -> None:
        node = scenario_node.get_child("user")
        self.location = node.location
        _validate_keys(scenario_node, node)
        model_node = copy_mapping(node, [key for key in node.value if key in JudgeSettings.model_fields])
        self.model_override = model_node if model_node.value else None
        """The keys that override the suite's judge settings."""
        if self.model_override:
            if not Template(model_node).is_constant:
                message = "the simulated user's model cannot be a template"
                raise InputError(Diagnostic(node.location, message, "Write a literal value."))
            parse_judge_settings(model_node)
        self.model = JudgeModel(JudgeSettings.model_construct())
        """A placeholder until planning, which knows the suite and the project, resolves the model."""
        self.template = Template(copy_mapping(node, [key for key in node.value if key in UserBehavior.model_fields]))
        self._constant_behavior: UserBehavior | None = None
        if self.template.is_constant:
            self._constant_behavior = self.render_behavior({})

    def render_behavior(self, variables: Variables) -> UserBehavior:
        """Return the goal, persona and `max_turns` for `variables`. Raises `InputError` or `InvalidSettingError`."""
        if self._constant_behavior:
            return self._constant_behavior
        source = self.template.node
        rendered = copy_mapping(source, ())
        for key, value in self.template.render(variables).items():
            if value is not None or key == "goal":
                set_child(rendered, key, Node(value, source.get_child(key).location))
        return parse_settings(UserBehavior, rendered)


def _validate_keys(scenario_node: Node, node: Node) -> None:
    if not isinstance(node.value, dict):
        raise InputError(Diagnostic(node.location, "'user' must be a mapping", "Write it like {goal: Get a refund.}."))
    diagnostics = [
        Diagnostic(node.location, f"both 'user' and '{key}' are set", hint)
        for key, hint in _CONFLICTING_KEYS.items()
        if key in scenario_node.value
    ]
    for key in (key for key in node.value if key not in _KEYS):
        # In a flow mapping, the text after an unquoted comma becomes a key, and goals are private.
        if str(key).isidentifier() and node.value[key] is not None:
            message, hint = f"'user' has an unknown key '{key}'", suggest_name(key, _KEYS)
        else:
            message, hint = "'user' has an unknown key", "Put text that contains a comma in quotes."
        diagnostics.append(Diagnostic(node.get_child(key).location, message, hint))
    if diagnostics:
        raise InputError(*diagnostics)
