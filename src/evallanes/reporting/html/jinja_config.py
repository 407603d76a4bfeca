"""The Jinja settings, globals and filters that built-in and custom templates share."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup

from evallanes.common.text import escape_control_characters
from evallanes.reporting import formatting
from evallanes.reporting.fault_guide import get_fault_guide
from evallanes.reporting.verdicts import get_badge

TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "templates"


def configure_environment[EnvironmentT: jinja2.Environment](
    environment_class: type[EnvironmentT], loader: jinja2.BaseLoader, title: str
) -> EnvironmentT:
    """Return an `environment_class` on `loader` that escapes markup and control characters; `title` names the site."""
    environment = environment_class(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize_value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,
    )
    environment.globals.update(
        formatting=formatting, get_badge=get_badge, get_fault_guide=get_fault_guide, site_title=title, root=""
    )
    environment.filters.update(lines=_escape_lines, prose=_format_message)
    return environment


def _finalize_value(value: object) -> object:
    return escape_control_characters(value) if type(value) is str else value


def _escape_lines(text: str) -> Markup:
    """Escape `text` for a <pre> element, preserving its line breaks."""
    return Markup("\n").join(escape_control_characters(line.expandtabs(4)) for line in text.splitlines())


def _format_message(message: str) -> Markup:
    """Escape `message`, and format each `evallanes` command in it as code."""
    return Markup(
        re.sub("`(evallanes [a-z -]+)`", r"<code>\1</code>", str(Markup.escape(escape_control_characters(message))))
    )
