"""Loads and renders a project's custom templates from `reporting/templates/`."""

import time
import traceback
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
from jinja2 import nodes

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation, suggest_name
from evallanes.parsing.template_sandbox import LimitedEnvironment, TemplateLimitError, check_length, run_with_limits
from evallanes.parsing.text_file import MEBIBYTE, TextFile
from evallanes.reporting.html.jinja_config import TEMPLATE_DIRECTORY, configure_environment

MAX_PAGE_SECONDS = 5
MAX_PAGE_LENGTH = 64 * MEBIBYTE
MAX_REPORT_SECONDS = 60
MAX_REPORT_LENGTH = 512 * MEBIBYTE
_OVERRIDES_PATH = "reporting/templates"
_STYLESHEET = "style.css"
_FIX_HINT = "Fix the template, or delete it to use the built-in page."


def validate_overrides(directory: Path, diagnostics: DiagnosticCollector) -> None:
    """Add to `diagnostics` the errors in `directory` that can be detected without rendering."""
    if directory.is_dir():
        diagnostics.items += TemplateOverrides(directory, "").diagnostics


class TemplateOverrides:
    """The custom templates in `directory`, rendered in a sandbox with time and size limits."""

    def __init__(self, directory: Path, title: str) -> None:
        self.diagnostics: list[Diagnostic] = []
        self._sources: dict[str, str] = {}
        self._failed_templates: set[str] = set()
        self._total_seconds, self._total_length = 0.0, 0
        built_in = jinja2.FileSystemLoader(TEMPLATE_DIRECTORY)
        loaders = [jinja2.FunctionLoader(self._get_source), jinja2.PrefixLoader({"evallanes": built_in}), built_in]
        self._environment = configure_environment(_Sandbox, jinja2.ChoiceLoader(loaders), title)
        self._environment.limit_filters()
        # A single lipsum() call can run indefinitely without checking the deadline.
        del self._environment.globals["lipsum"]
        valid_names = [name for name in built_in.list_templates() if name.endswith((".html", ".css"))]
        for path in sorted(directory.iterdir()):
            if not path.name.startswith("."):
                self._load_template(TextFile(path, f"{_OVERRIDES_PATH}/{path.name}"), valid_names)
        self.style = self._sources.pop(_STYLESHEET, "")

    def render(self, name: str, values: Mapping[str, object]) -> str | None:
        """Render the template `name` with `values`, or return None if the built-in page must be used."""
        if not self._sources or name in self._failed_templates:
            return None
        try:
            page = run_with_limits(partial(self._render_page, name), values, MAX_PAGE_SECONDS, MAX_PAGE_LENGTH)
            page.encode()
        except Exception as error:  # A template can raise anything.
            self._failed_templates.add(name)
            default_file = f"{_OVERRIDES_PATH}/{name}" if name in self._sources else _OVERRIDES_PATH
            if isinstance(error, TemplateLimitError):
                # The pages share templates, so each other kind of page could exceed the same limit.
                self._sources.clear()
            if (diagnostic := _build_diagnostic(error, default_file)) not in self.diagnostics:
                self.diagnostics.append(diagnostic)
            return None
        return page

    def _render_page(self, name: str, values: Mapping[str, object]) -> str:
        started_at, chunks, length = time.thread_time(), [], 0
        for chunk in self._environment.get_template(name).generate(values):
            chunks.append(chunk)
            check_length(length := length + len(chunk))
        self._total_seconds += time.thread_time() - started_at
        self._total_length += length
        if self._total_seconds > MAX_REPORT_SECONDS:
            raise TemplateLimitError(f"takes more than {MAX_REPORT_SECONDS} s for all pages in total")
        if self._total_length > MAX_REPORT_LENGTH:
            raise TemplateLimitError(
                f"produces more than {MAX_REPORT_LENGTH // MEBIBYTE} MiB of text for all pages in total"
            )
        return "".join(chunks)

    def _load_template(self, file: TextFile, valid_names: list[str]) -> None:
        name = file.path.name
        if name not in valid_names and not (name.startswith("_") and name.endswith(".html")):
            # Ignore files that are clearly not templates, such as a README or an editor's backup.
            suffixes = {suffix.lower() for suffix in file.path.suffixes}
            if suffixes & {".html", ".htm", ".css"} and not name.endswith(("~", ".bak", ".orig")):
                self.diagnostics.append(
                    Diagnostic(SourceLocation(file.name), "no template has this name", suggest_name(name, valid_names))
                )
            return
        try:
            source = file.read_text()
            if "\0" in source:
                raise file.create_input_error(None, "this is not UTF-8 text", "Save the file as UTF-8.")
            if name != _STYLESHEET:
                if not source.strip():
                    raise file.create_input_error(None, "the template is empty", _FIX_HINT)
                run_with_limits(self._environment.compile, source, MAX_PAGE_SECONDS, MAX_PAGE_LENGTH)
            self._sources[name] = source
        except InputError as error:
            self.diagnostics += error.diagnostics
        except jinja2.TemplateSyntaxError as error:
            self.diagnostics.append(
                Diagnostic(SourceLocation(file.name, error.lineno), str(error.message).rstrip("."), _FIX_HINT)
            )
        except TemplateLimitError as error:
            self.diagnostics.append(Diagnostic(SourceLocation(file.name), f"the template {error}", _FIX_HINT))
        except RecursionError, SyntaxError:
            self.diagnostics.append(
                Diagnostic(SourceLocation(file.name), "the template is nested too deeply", _FIX_HINT)
            )

    def _get_source(self, name: str) -> tuple[str, str, None] | None:
        return (self._sources[name], f"{_OVERRIDES_PATH}/{name}", None) if name in self._sources else None


class _Sandbox(LimitedEnvironment):
    """Prevents a template from modifying the results or publishing environment variables."""

    def _parse(self, source: str, name: str | None, filename: str | None) -> nodes.Template:
        tree = super()._parse(source, name, filename)
        # `limited` checks the deadline at each list literal. This one bounds templates that only include each other.
        tree.body.insert(0, nodes.ExprStmt(nodes.List([], lineno=1), lineno=1))
        # `limited` does not count top-level output, which a `set` block around an `include` would buffer.
        tree.body = [
            nodes.Scope([node], lineno=node.lineno) if isinstance(node, nodes.Output) else node for node in tree.body
        ]
        return self.instrument_tree(tree)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Unlike in a prompt, a method takes precedence over a key: a candidate may be named `get` or `items`."""
        return super(LimitedEnvironment, self).getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return not isinstance(value, ModuleType) and super().is_safe_attribute(obj, attr, value)


def _build_diagnostic(error: Exception, default_file: str) -> Diagnostic:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(_OVERRIDES_PATH)
    ]
    location = SourceLocation(frames[-1].filename, frames[-1].lineno) if frames else SourceLocation(default_file)
    if isinstance(error, TemplateLimitError):
        hint = "The remaining pages use the built-in templates. Simplify the template, then run `evallanes report`."
        return Diagnostic(location, f"the template {error}", hint)
    if isinstance(error, RecursionError):
        name = location.file.rpartition("/")[2]
        return Diagnostic(location, "the template is infinitely recursive", f'The built-in one is "evallanes/{name}".')
    message = f"there is no template '{error.name}'" if isinstance(error, jinja2.TemplateNotFound) else str(error)
    return Diagnostic(location, message.rstrip(".") or type(error).__name__, _FIX_HINT)
