"""Renders a public diff for a pull request comment."""

import re

from evallanes.common.text import format_truncated_list
from evallanes.diffing.types import BehaviorDiff
from evallanes.diffing.view_model import DiffViewModel
from evallanes.reporting.markdown import escape_markdown, format_table_header, format_table_row

_MAX_GROUPS = 10
_MAX_NAMES = 5
_MAX_CELL_LENGTH = 400


def render_diff_markdown(diff: BehaviorDiff) -> list[str]:
    """Return the lines for `diff`, which must have been computed with `is_public`."""
    view_model = DiffViewModel(diff)
    lines = ["### Behavior in the recordings", "", f"{view_model.headline}.", ""]
    if parts := dict.fromkeys(f"{item.part} `{item.name}`" if item.name else item.part for item in diff.prompt_changes):
        lines += [f"Edited: {format_truncated_list(list(parts), _MAX_GROUPS)}.", ""]
    if diff.groups:
        lines += format_table_header(["Change", "Scenarios", "Which"])
    for group in diff.groups[:_MAX_GROUPS]:
        names = list(dict.fromkeys(view_model.format_case(trial.key) for trial in group.trials))
        title = group.title if len(group.title) <= _MAX_CELL_LENGTH else _truncate_title(group.title)
        names_cell = escape_markdown(format_truncated_list(names, _MAX_NAMES)[:_MAX_CELL_LENGTH])
        lines.append(format_table_row([title, f"{group.scenario_count:,}", names_cell]))
    if len(diff.groups) > _MAX_GROUPS:
        lines.append(format_table_row([f"{len(diff.groups) - _MAX_GROUPS:,} more", "", ""]))
    return [*lines, "", f"For the prompts, arguments and answers, run `evallanes diff {diff.commit[:12]}`."]


def _truncate_title(title: str) -> str:
    return re.sub(r", [^,]*$", ", …", title[:_MAX_CELL_LENGTH])
