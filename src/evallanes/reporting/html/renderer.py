"""Renders page templates, built-in or custom, and provides the static assets."""

import html
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import jinja2

from evallanes.common.errors import Diagnostic
from evallanes.common.text import escape_control_characters
from evallanes.reporting.html.jinja_config import TEMPLATE_DIRECTORY, configure_environment
from evallanes.version import __version__
lazy from evallanes.reporting.html.overrides import TemplateOverrides

_BYTECODE_DIRECTORY = Path(__file__).with_name("__pycache__")
ASSETS = ("style.css", "page.js", "filters.js")


class Renderer:
    """Renders pages with the templates in `overrides_directory` in place of the built-in ones.

    If a custom template fails, the built-in page is used and the error is added to `diagnostics`.
    """

    def __init__(self, overrides_directory: Path | None = None, title: str | None = None) -> None:
        self._built_in = create_environment(title=title or "evallanes")
        self._overrides = None
        self.diagnostics: list[Diagnostic] = []
        if overrides_directory and overrides_directory.is_dir():
            self._overrides = TemplateOverrides(overrides_directory, title or "evallanes")
            self.diagnostics = self._overrides.diagnostics

    def render(self, name: str, /, **values: object) -> str:
        """Render the template `name` with `values`."""
        custom_page = self._overrides.render(name, values) if self._overrides else None
        return self._built_in.get_template(name).render(values) if custom_page is None else custom_page

    def iter_assets(self) -> Iterator[tuple[str, str]]:
        """Yield the name and text of each static asset, with the project's style.css appended to the built-in one."""
        for name, text in iter_builtin_assets():
            yield name, text + (self._overrides.style if self._overrides and name == "style.css" else "")


def create_environment(*directories: Path, title: str = "evallanes") -> jinja2.Environment:
    """Return a Jinja environment that searches `directories`, then the built-in templates; `title` names the site."""
    loader = jinja2.FileSystemLoader([*directories, TEMPLATE_DIRECTORY])
    jinja_environment = configure_environment(jinja2.Environment, loader, title)
    # Compiling templates dominates the cost of a small report. Cache the bytecode in __pycache__, or else in Jinja's
    # private temporary directory. If neither is writable, the report is only slower.
    with suppress(OSError, RuntimeError):
        cache_directory = str(_BYTECODE_DIRECTORY) if os.access(_BYTECODE_DIRECTORY, os.W_OK) else None
        jinja_environment.bytecode_cache = _BytecodeCache(
            cache_directory, f"evallanes-{__version__}-{jinja2.__version__}-%s"
        )
    return jinja_environment


def iter_builtin_assets() -> Iterator[tuple[str, str]]:
    """Yield the name and text of each file that page.html loads."""
    for name in ASSETS:
        yield name, (TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8")


def escape_html(text: str) -> str:
    """Escape `text` for markup that is written without a template."""
    return text if text.isalnum() else html.escape(escape_control_characters(text))


class _BytecodeCache(jinja2.FileSystemBytecodeCache):
    """Ignores I/O errors, since the cache is optional."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError, EOFError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)
