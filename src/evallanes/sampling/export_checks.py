"""Converts a sampling's criteria to the `expect` entries of an exported scenario."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from evallanes.checks.regex import Regex
from evallanes.common.errors import InvalidSettingError
from evallanes.judge.prompts import PASS_THRESHOLD
from evallanes.parsing.templates import Template
from evallanes.parsing.yaml_loader import Node
from evallanes.parsing.yaml_writer import escape_template, map_strings
from evallanes.sampling.export_yaml import rebase_check_paths
from evallanes.sampling.log_checks import LogCheck
from evallanes.sampling.options import SamplingOptions
from evallanes.sampling.scoring import ScoringRule


def convert_rule(
    rule: ScoringRule,
    options: SamplingOptions,
    directory: Path,
    row: dict[str, Any],
    convert_text: Callable[[str], str],
) -> dict[str, Any] | None:
    """Return the entry for `rule` in a suite in `directory`, or None if a scenario has no equivalent.

    Templates are rendered with the log record `row`, and the resulting text is passed through `convert_text`.
    """
    if rule.log_check:
        entry = _render_entry(rule.log_check, row, convert_text)
        return entry and rebase_check_paths(entry, options.check_context.directory, directory)
    entry = _convert_criterion(rule, options.settings.pass_mark)
    return entry | {"metric": rule.metric} if entry and rule.metric else entry


def _convert_criterion(rule: ScoringRule, pass_mark: float) -> dict[str, Any] | None:
    if isinstance(check := rule.check, Regex):
        settings = {"pattern": escape_template(check.pattern), "ignore_case": True}
        entry = {"regex": settings | ({"exact": True} if check.exact else {})}
        return entry if rule.info.kind == "contains" else {"not": entry}
    match rule.info.kind:
        case "reply_present":
            return {"regex": r"\S"}
        case "length":
            return {"expression": f"answer | trim | length >= {rule.info.budget}"}
        case "latency":
            return {"max_seconds": rule.info.budget}
        case "judge" if rule.text:
            rubric = escape_template(rule.text)
            return {"judge": rubric if pass_mark == PASS_THRESHOLD else {"rubric": rubric, "threshold": pass_mark}}
    return None


def _render_entry(check: LogCheck, row: dict[str, Any], convert_text: Callable[[str], str]) -> dict[str, Any] | None:
    """A scenario has no log record, so a check that reads `row` or mixes its fields with `trial` has no equivalent."""
    variable_names = check.expectation.template.variable_names
    if "row" in check.argument_names or (check.columns and "trial" in variable_names):
        return None
    if not variable_names - {"trial"}:
        return dict(check.node.value)

    def render(source: str) -> Any:
        template = Template(Node(source, check.node.location))
        return source if template.is_constant else map_strings(template.render({**row, "row": row}), convert_text)

    try:
        return dict(map_strings(check.node.value, render))
    except InvalidSettingError:
        return None
