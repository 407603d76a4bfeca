"""Loads a scenario from YAML, and renders the prompt, steps and script of each row."""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from evallanes.checks.base import CheckContext, SharedResources
from evallanes.checks.expectation import Expectation
from evallanes.checks.factory import load_expectations, select_model_graded
from evallanes.checks.scoring import can_any_check_fail, validate_thresholds
from evallanes.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    InputError,
    InvalidSettingError,
    SourceLocation,
)
from evallanes.common.text import to_text
from evallanes.config.base import parse_settings, parse_valid_keys
from evallanes.config.messages import Message, find_messages, format_messages, parse_messages
from evallanes.config.steps import Step
from evallanes.config.suite import INPUT_KEYS, Scenario, ScriptStep, validate_key_combinations
from evallanes.loading.candidate import attach_location
from evallanes.loading.defaults import list_entries
from evallanes.loading.marks import Marks, MarkTemplates
from evallanes.loading.variables import load_shared_columns
from evallanes.loading.workspace_template import WorkspaceTemplate
from evallanes.parsing.dataset import Dataset, RowSpool
from evallanes.parsing.tables import Row, report_invalid_row
from evallanes.parsing.templates import Template, Variables
from evallanes.parsing.yaml_loader import Node, resolve_scalar_types
from evallanes.tools.definitions import ToolDefinitions
lazy from evallanes.checks.context_override import render_context
lazy from evallanes.loading.attachments import resolve_attachments
lazy from evallanes.loading.candidate_prompt import CandidatePrompt
lazy from evallanes.loading.harbor import HarborTask
lazy from evallanes.loading.row_checks import RowCheckLoader, RowChecks
lazy from evallanes.loading.simulated_user import LoadedUser


def build_template_variables(row: Row) -> Variables:
    """Return the template variables of `row`: each column, and `row` itself."""
    return {**row, "row": row}


def _render_list[Item](parse_item: Callable[[Node], Item], template: Template, variables: Variables) -> list[Item]:
    items = zip(template.render(variables), template.node.list_items(), strict=True)
    return [parse_item(Node(item, node.location)) for item, node in items]


def _parse_step(node: Node) -> Step:
    if isinstance(node.value, dict) and find_messages(node.value.get("say")):
        raise InvalidSettingError(
            "'say' is a message list", "Use it as 'prompt', or send it as text: {{ column | string }}."
        )
    return parse_settings(Step, node)


class LoadedScenario:
    """A validated scenario. Construction renders every row, so that errors are found before anything is spent."""

    def __init__(
        self,
        node: Node,
        path: Path,
        resources: SharedResources,
        row_spool: RowSpool,
        diagnostics: DiagnosticCollector,
        task: HarborTask | None = None,
    ) -> None:
        self.node = node
        self.task = task
        self.settings = parse_valid_keys(Scenario, node, diagnostics, {"id": "?"})
        if task:
            self.settings = task.build_scenario(self.settings, diagnostics)
        self.toolkit = ToolDefinitions(
            node, self.settings, path.parent, resources.project, resources.get_or_create, diagnostics
        )
        self.settings = self.settings.model_copy(update={"tools": self.toolkit.tools})
        self.check_context = CheckContext(self.settings, path.parent, resources)
        self.answer_files = ({path, task.directory} if task else {path}) | self.toolkit.files
        """The paths that must be hidden from every sandbox."""
        self.files = set(self.answer_files)
        """The files and directories that define the scenario."""
        self._shared_columns, variable_files = load_shared_columns(
            self.settings, node, resources.project, path.parent, diagnostics
        )
        self.files.update(variable_files)
        self.dataset: Dataset | None = None
        self.task_digest = task.digest if task else None
        self.has_solution = task.has_solution if task else self.settings.solution is not None
        self.needs_docker = bool(task or self.settings.image)
        self.notes = list(task.notes) if task else []
        """Notes for `evallanes check`, each a phrase that follows the scenario's name."""
        if self.settings.network:
            self.notes.append("has network access in the live lane only")
        self._marks = MarkTemplates(node, self.settings, diagnostics)
        self.row_marks: list[Marks] = []
        """By row index. Empty if all rows have the same marks."""
        self._row_check_templates: list[Template] = []
        self.row_checks: list[RowChecks] = []
        """By row index. Empty unless the rows supply checks."""
        self.expectations = list(self._load_expectations(diagnostics))
        self.model_graded_expectations = select_model_graded(self.expectations)
        """The expectations that a model grades, including those of all rows."""
        if not self._row_check_templates:  # Otherwise each row is validated with its own checks.
            validate_thresholds(self.expectations, self.settings.thresholds, node, diagnostics)
        self.checks_workspace = any(expectation.is_workspace_check for expectation in self.expectations)
        self.workspace_template = WorkspaceTemplate(node, self.check_context, diagnostics)
        self._solution = self._compile_template("solution", diagnostics)
        self.input_key = next((key for key in INPUT_KEYS if key in node.value), "prompt")
        self._prompt = self._compile_template(self.input_key, diagnostics, marks_cells=True)
        self.has_input = bool(task) or any(key in node.value for key in (*INPUT_KEYS, "steps"))
        """If false, only a candidate with its own prompt can run the scenario."""
        self._candidate_prompt: CandidatePrompt | None = None
        self._attachments = self._compile_template("attachments", diagnostics, marks_cells=True)
        self.has_messages = False
        """Whether the prompt of any row is a message list."""
        self._steps = self._compile_template("steps", diagnostics, marks_cells=True)
        self._script = self._compile_template("script", diagnostics)
        self.user: LoadedUser | None = None
        if self.settings.user is not None:
            with diagnostics.collect_errors():
                self.user = LoadedUser(node)
        self._context = self._compile_template("context", diagnostics, marks_cells=True)
        validate_key_combinations(self.settings, node, diagnostics, is_task=bool(task))
        with diagnostics.collect_errors():
            if self.settings.dataset is None:
                self._check_without_rows(diagnostics)
            else:
                self._load_rows(self.settings.dataset, row_spool, diagnostics)
        self.needs_sandboxed_agent = bool(task) or self._checks_agent_created_file()

    def list_unset_variables(self, environment: Mapping[str, str]) -> list[str]:
        """Return the environment variables that the Harbor task requires and `environment` does not set."""
        task_variables = self.task.file.list_host_variables() if self.task else ()
        return [name for name, default in task_variables if default is None and name not in environment]

    @cached_property
    def may_read_context(self) -> bool:
        """Whether any check can read `context`."""
        return any(expectation.reads_context for expectation in self.expectations)

    def render_context(self, variables: Variables, answer: str = "") -> list[str]:
        """Return the texts that the `context` key selects from `variables` or `answer`; none if it is unset."""
        return [] if self.settings.context is None else render_context(self._context, variables, answer)

    def get_row(self, index: int) -> Row:
        """Return the scenario's `vars`, overridden by the dataset row at `index` if there is a dataset."""
        row = self.dataset[index] if self.dataset else {}
        return self._shared_columns | row if self._shared_columns else row

    @cached_property
    def accepts_candidate_prompt(self) -> bool:
        """Whether the scenario sends one message or message list, which a candidate's prompt can replace."""
        return not (self.task or self.settings.steps)

    def copy_with_prompt(self, prompt: CandidatePrompt) -> LoadedScenario:
        """Return a copy that sends a candidate's `prompt`, which reads the scenario's own as `prompt`."""
        scenario = copy(self)
        scenario._candidate_prompt, scenario.has_messages = prompt, True
        return scenario

    def get_marks(self, index: int) -> Marks:
        """Return the marks of the row at `index`."""
        return self.row_marks[index] if index < len(self.row_marks) else self._marks.constant_marks

    def list_marks(self) -> list[Marks]:
        """Return the marks of each row, or the one value that all rows share."""
        return self.row_marks or [self._marks.constant_marks]

    def copy_for_row(self, index: int) -> LoadedScenario:
        """Return a copy whose checks are the scenario's own and those of the row at `index`."""
        scenario = copy(self)
        expectations, scenario.check_context = self.row_checks[index]
        has_judges = bool(self.model_graded_expectations)  # A dry run removes them.
        scenario.expectations = [
            *self.expectations,
            *(expectation for expectation in expectations if has_judges or not expectation.calls_model),
        ]
        scenario.model_graded_expectations = select_model_graded(scenario.expectations)
        vars(scenario).pop("may_read_context", None)
        return scenario

    def get_row_name(self, index: int) -> str | None:
        """Return the name of the row at `index`, or None if there is no dataset."""
        return self.dataset.names[index] if self.dataset else None

    def render_prompt(self, variables: Variables) -> str:
        """Return the first message for `variables`, or the text form of a message list or of `input`."""
        if steps := self.render_steps(variables):
            return steps[0].text
        if self.task:
            return self.settings.prompt
        if self.input_key == "input" and not self._candidate_prompt:
            return to_text(self.render_input(variables))
        prompt = self._render_prompt(variables)
        return prompt if isinstance(prompt, str) else format_messages(prompt)

    def render_messages(self, variables: Variables) -> list[Message] | None:
        """Return the prompt's messages for `variables`, or None if the prompt is not a message list."""
        prompt = self._render_prompt(variables) if self.has_messages else ""
        return None if isinstance(prompt, str) else prompt

    def render_input(self, variables: Variables) -> Any:
        """Return `input` for `variables` as plain JSON data, or None if the scenario does not set it."""
        if self.input_key != "input" or self._candidate_prompt:
            return None
        try:
            return json.loads(json.dumps(resolve_scalar_types(self._prompt.render(variables)), allow_nan=False))
        except TypeError, ValueError:
            raise InvalidSettingError("'input' is not JSON data", "Write infinity and NaN as text.") from None

    def render_attachments(self, variables: Variables) -> list[Path]:
        """Return the paths of the attachments for `variables`."""
        if not self.settings.attachments:
            return []
        context = self.check_context
        return resolve_attachments(self._attachments.render(variables), context.directory, context.resources.project)

    def _render_prompt(self, variables: Variables) -> str | list[Message]:
        value = self._prompt.render(variables)
        if self._candidate_prompt:
            return self._candidate_prompt.render({**variables, "prompt": value} if self.has_input else variables)
        if not self.has_input:
            return to_text(variables["row"])
        is_literal_list = isinstance(self._prompt.node.value, list) and value
        messages = parse_messages(value) if is_literal_list else find_messages(value)
        if self.input_key == "messages" and not messages:
            hint = "Write it like [{role: user, content: Hello.}], or use 'prompt' for text."
            raise InvalidSettingError("'messages' is not a list of messages", hint)
        self.has_messages |= messages is not None
        return messages or ("" if value == [] else to_text(value))

    def render_steps(self, variables: Variables) -> list[Step] | None:
        """Return the steps for `variables`, or None if the scenario has only a prompt."""
        return self.settings.steps if self._steps.is_constant else _render_list(_parse_step, self._steps, variables)

    def render_script(self, variables: Variables) -> list[ScriptStep] | None:
        """Return the scripted replies for `variables`, or None if the scenario has no script."""
        if self._script.is_constant:
            return self.settings.script
        return _render_list(partial(parse_settings, ScriptStep), self._script, variables)

    def _compile_template(self, key: str, diagnostics: DiagnosticCollector, *, marks_cells: bool = False) -> Template:
        node = self.node.get_child(key)
        if key == "input" and node.value is None:
            diagnostics.add(node.location, "'input' is empty", "Set a value.")
        elif node.value is not None and key in self.settings.model_fields_set:
            with diagnostics.collect_errors():
                return Template(node, marks_cells=marks_cells)
        return Template(Node("?", node.location))

    def _load_expectations(self, diagnostics: DiagnosticCollector) -> Iterator[Expectation]:
        expect = self.node.get_child("expect")
        entries = list_entries(expect)
        if not entries:
            message = f"scenario '{self.settings.id}' has no checks, so it could never fail"
            diagnostics.add(
                expect.location,
                message,
                "Add a list under 'expect', such as '- contains: hello'.",
                code=DiagnosticCode.NO_CHECKS,
            )
        for entry in entries:
            with diagnostics.collect_errors():
                if isinstance(entry.value, str) and (template := Template(entry)).variable_names:
                    self._row_check_templates.append(template)
                else:
                    yield from load_expectations(entry, self.check_context)

    def _checks_agent_created_file(self) -> bool:
        settings = self.settings
        first_workspace_check = next(
            (expectation for expectation in self.expectations if expectation.is_workspace_check), None
        )
        if first_workspace_check is None or settings.folder or settings.repository or settings.image or settings.setup:
            return False
        return not set(map(Path, first_workspace_check.required_files)) <= set(map(Path, settings.files))

    def list_environment_templates(self, *, with_script: bool) -> list[Template]:
        """Return the templates of the steps and the workspace, and of the script if `with_script`."""
        templates = [self._steps, *self.workspace_template.templates.values()]
        templates += [self.user.template] if self.user else []
        return [*templates, self._script] if with_script else templates

    def find_template_columns(self, *, required: bool) -> dict[str, SourceLocation]:
        """Return each column that a template reads, with its location. `required` omits optional columns."""
        scenario_templates = (
            self._prompt,
            *self._marks.templates,
            *self._row_check_templates,
            self._attachments,
            self._context,
            self._steps,
            self._script,
            self._solution,
            *self.workspace_template.templates.values(),
            *([self.user.template] if self.user else []),
        )
        templates = [(template, {"row"}) for template in scenario_templates]
        templates += [(expectation.template, {"row", "trial"}) for expectation in self.expectations]
        return {
            name: template.node.location
            for template, provided in reversed(templates)
            for name in sorted((template.variable_names - provided) | template.row_keys)
            if not (required and name in template.optional_names) and name not in self._shared_columns
        }

    def _check_without_rows(self, diagnostics: DiagnosticCollector) -> None:
        columns = self.find_template_columns(required=True)
        for name, location in columns.items():
            hint = "Add 'dataset' or 'vars', or put literal braces between {% raw %} and {% endraw %}."
            diagnostics.add(location, f"the template reads '{name}', but the scenario has no dataset", hint)
        if not columns and self._row_check_templates:
            location = self._row_check_templates[0].node.location
            diagnostics.add(location, "checks are read from a row, but the scenario has no dataset", "Add 'dataset'.")
        elif not columns:
            diagnostics.items += self._validate_row(self._shared_columns)

    def _load_rows(self, name: str, row_spool: RowSpool, diagnostics: DiagnosticCollector) -> None:
        project = self.check_context.resources.project
        with attach_location(self.node):
            path = project.resolve_file_setting(self.check_context.directory, name, "dataset")
        self.files.add(path)
        self.answer_files.add(path)
        self.dataset = Dataset(project.get_text_file(path), row_spool, self.settings.sheet)
        required = self.find_template_columns(required=True)
        missing_columns: dict[str, list[SourceLocation]] = {}
        present_columns: dict[str, None] = {}
        templates = self._row_check_templates
        check_loader = RowCheckLoader(templates, self.check_context, self.dataset.file) if templates else None
        for location, row in self.dataset.load_rows(self.find_template_columns(required=False), diagnostics):
            if missing := required.keys() - row.keys():
                present_columns.update(dict.fromkeys(row))
                for column in missing:
                    missing_columns.setdefault(column, []).append(location)
            else:
                for diagnostic in self._validate_row(self._shared_columns | row, check_loader):
                    message = f"with this row, {diagnostic.message} at {diagnostic.location}"
                    # Stop here: every later row could take as long to reach the limit.
                    if diagnostic.code is DiagnosticCode.TEMPLATE_LIMIT:
                        raise InputError(Diagnostic(location, message, diagnostic.hint))
                    report_invalid_row(diagnostics, location, message, diagnostic.hint, diagnostic.private)
        self.dataset.report_missing_columns(missing_columns, required, present_columns, diagnostics)
        for expectations, context in check_loader.distinct_checks.values() if check_loader else ():
            self.model_graded_expectations += select_model_graded(expectations)
            self.files.update(path for expectation in expectations for path in expectation.prepare({}))
            for name, is_classification in context.metrics.items():
                if self.check_context.metrics.setdefault(name, is_classification) != is_classification:
                    message = f"a classification shares the metric '{name}' with another row's check"
                    diagnostics.add(templates[0].node.location, message, "Give each a different `metric`.")

    def _load_row_settings(self, variables: Variables, check_loader: RowCheckLoader | None) -> None:
        if self._marks.templates:
            self.row_marks.append(self._marks.render_marks(variables))
        if check_loader:
            checks = check_loader.load_checks(variables)
            self.row_checks.append(checks)
            if not can_any_check_fail((*self.expectations, *checks.expectations), self.settings.thresholds):
                location = self._row_check_templates[0].node.location
                raise InputError(Diagnostic(location, "no check could fail", "Give the row a check."))

    @cached_property
    def _row_renderers(self) -> list[tuple[Template, Callable[[Variables], object]]]:
        """The templates that a row can make invalid, each with the function that renders and validates it."""
        settings = self.settings
        renderers: list[tuple[Template, Callable[[Variables], object]]] = [
            (self._steps, self.render_steps) if settings.steps else (self._prompt, self.render_prompt)
        ]
        if settings.attachments:
            renderers.append((self._attachments, lambda row: self.files.update(self.render_attachments(row))))
        if settings.context is not None:
            renderers.append((self._context, self.render_context))
        if not self._script.is_constant:
            renderers.append((self._script, self.render_script))
        if not self._solution.is_constant:
            renderers.append((self._solution, self._solution.render))
        if self.user:
            renderers.append((self.user.template, self.user.render_behavior))
        return renderers

    def _validate_row(self, row: Row, check_loader: RowCheckLoader | None = None) -> list[Diagnostic]:
        variables, diagnostics = build_template_variables(row), []
        for template, render in self._row_renderers:
            try:
                rendered = render(variables)
                if template is self._prompt and not str(rendered).strip():
                    message = "'input' is empty" if self.input_key == "input" else "the prompt is empty"
                    diagnostics.append(Diagnostic(template.node.location, message, "Give it some text."))
            except InvalidSettingError as error:
                diagnostics.append(error.to_diagnostic(template.node.location))
            except InputError as error:
                diagnostics += error.diagnostics
        try:
            self._load_row_settings(variables, check_loader)
        except InputError as error:
            diagnostics += error.diagnostics
        for prepare in (self.workspace_template.prepare, *(expectation.prepare for expectation in self.expectations)):
            try:
                self.files.update(prepare(variables))
            except InputError as error:
                diagnostics += error.diagnostics
        return diagnostics
