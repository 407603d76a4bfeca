"""Writes the private page of a diff."""

import os
import re
from pathlib import Path

from markupsafe import Markup

from evallanes.common.file_locks import lock_directory
from evallanes.common.filesystem import translate_write_errors, write_atomically
from evallanes.common.text import escape_control_characters, format_count
from evallanes.diffing.view_model import DiffViewModel
from evallanes.reporting.html.renderer import create_environment, iter_builtin_assets

_DIRECTORY_NAME = "diff"
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def write_diff_page(state_directory: Path, view_model: DiffViewModel, limit: int) -> Path:
    """Write the page, which only its owner can read, and return its path. `limit` applies to each list."""
    environment = create_environment(_TEMPLATE_DIRECTORY)
    environment.filters.update(multiline=_escape_multiline, code_spans=_format_code_spans)
    files = dict(iter_builtin_assets()) | {
        "diff.css": (_TEMPLATE_DIRECTORY / "diff.css").read_text(encoding="utf-8"),
        "index.html": environment.get_template("diff.html").render(
            view_model=view_model, diff=view_model.diff, limit=limit, format_count=format_count
        ),
        ".gitignore": "*\n",
    }
    directory = state_directory / _DIRECTORY_NAME
    with translate_write_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
        previous_umask = os.umask(0o077)
        try:
            with lock_directory(directory):
                for name, text in files.items():
                    write_atomically(directory / name, text.encode())
        finally:
            os.umask(previous_umask)
    return directory / "index.html"


def _escape_multiline(text: str) -> Markup:
    return Markup("\n").join(escape_control_characters(line.expandtabs(4)) for line in text.split("\n"))


def _format_code_spans(text: str) -> Markup:
    """Escape `text`, and format the names between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", _escape_multiline(text)))
