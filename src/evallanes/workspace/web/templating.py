"""Renders the workspace's pages in the report's layout."""

import secrets
import shlex
import time
from datetime import UTC, datetime
from pathlib import Path

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from evallanes.reporting import formatting
from evallanes.reporting.html.renderer import create_environment
from evallanes.reporting.pass_counts import format_gated_ratio

STATIC_DIRECTORY = Path(__file__).with_name("static")


def _format_timestamp(timestamp: float | str) -> str:
    """Format `timestamp` (epoch seconds or ISO 8601) in UTC, as reports do."""
    text = timestamp if isinstance(timestamp, str) else datetime.fromtimestamp(timestamp, UTC).isoformat()
    return formatting.format_timestamp(text)


def _format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} days"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {remaining_seconds} s" if minutes else f"{remaining_seconds} s"


def _format_time_of_day(epoch_seconds: float) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(epoch_seconds))


TEMPLATES = create_environment(Path(__file__).with_name("templates"))
TEMPLATES.globals.update(now=time.time, root="/sign-in/", generate_form_id=lambda: secrets.token_hex(16))
TEMPLATES.globals.update(format_gated_ratio=format_gated_ratio)
TEMPLATES.filters.update(
    shell_quote=shlex.quote, timestamp=_format_timestamp, duration=_format_duration, time_of_day=_format_time_of_day
)


def render_page(request: Request, name: str, status: int = 200, /, **values: object) -> HTMLResponse:
    """Render template `name` with `values` as a response to `request`, with the HTTP `status`.

    Every template also gets `path`, `can_run` and `caller_token`, which is None on a public page.
    """
    caller_token = getattr(request.state, "token", None)
    common_values = {
        "caller_token": caller_token,
        "can_run": caller_token is not None and caller_token.scope == "run",
        "path": request.scope["path"],
    }
    return HTMLResponse(TEMPLATES.get_template(name).render(common_values | values), status)


def redirect_to(path: str) -> RedirectResponse:
    """Return a 303 redirect to `path`."""
    return RedirectResponse(path, 303)
