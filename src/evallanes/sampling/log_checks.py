"""Applies an `expect` entry to logged interactions. It is evaluated only where the log has the data that it reads."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from evallanes.checks.base import CheckContext, Evidence, WorkspaceCheck
from evallanes.checks.entry import CheckEntry, parse_entry
from evallanes.checks.factory import create_expectation
from evallanes.common.errors import Diagnostic, InputError
from evallanes.parsing.templates import Variables
from evallanes.parsing.yaml_loader import Node
from evallanes.results.check_failures import UNEVALUATED_CHECK_CAUSES, CheckFailureCode
from evallanes.results.sampling import SkipReason
from evallanes.results.trial import CheckResult
from evallanes.sampling.evidence import DATA_BY_ARGUMENT, Datum
from evallanes.sampling.logs.interaction import Interaction
lazy from evallanes.parsing.expressions import CompiledExpression

_RUN_ONLY_CHECKS = frozenset({
    "events", "no_events", "order", "at_most_once", "count", "runs", "attempts", "replies", "state", "nothing_pending",
    "progress", "trace", "model_calls",
})  # fmt: skip
_DATA_BY_CHECK: dict[str, tuple[Datum, ...]] = {
    **dict.fromkeys(("tool_called", "tool_not_called", "tool_order", "tools_used"), ("tool_calls",)),
    "max_seconds": ("seconds",),
    "max_tokens": ("tokens",),
    "max_cost_usd": ("cost_usd",),
    "answer_relevance": ("answer", "prompt"),
    **dict.fromkeys(("faithfulness", "context_precision", "context_recall"), ("answer", "context")),
}
_SKIP_REASONS: dict[Datum, SkipReason] = {
    "answer": "no_reply", "prompt": "no_prompt", "tool_calls": "no_tool_calls", "context": "no_context",
    "seconds": "no_latency", "tokens": "no_tokens", "cost_usd": "no_cost",
}  # fmt: skip


class LogCheck:
    """The `expect` entry at `node`, named `explicit_id` if the user set one. Raises `InputError` if it is invalid."""

    def __init__(self, node: Node, explicit_id: str | None, context: CheckContext) -> None:
        self.node, self.explicit_id = node, explicit_id
        self.entry = entry = parse_entry(node)
        _reject_run_only_check(entry)
        self.expectation = create_expectation(node, context)
        template = self.expectation.template
        self.columns = (template.variable_names - {"row", "trial"}) | template.row_keys
        """The fields of a log record that the check reads."""
        self._required_columns = self.columns - template.optional_names
        self._is_validated = template.is_constant
        files = self.expectation.prepare({}) if template.is_constant else ()
        arguments = self.argument_names = _find_argument_names(entry, files)
        if "state" in arguments:
            message = f"'{entry.name}' reads 'state', which a log does not have"
            raise InputError(Diagnostic(entry.settings.location, message, "Use the check in a scenario."))
        self._data = _list_required_data(entry, arguments)

    def find_skip_reason(self, interaction: Interaction, evidence: Evidence, missing: set[Datum]) -> SkipReason | None:
        """Return why the check cannot be evaluated on `interaction`, whose log lacks `missing`, or None if it can.

        Raises `InputError` if its templates are invalid with the first record that has their fields.
        """
        if "answer" in self._data and interaction.has_only_tool_calls:
            return "not_applicable"
        if not self._required_columns <= evidence.row.keys():
            return "no_field"
        if not self._is_validated:
            self.expectation.prepare(build_variables(evidence))
            self._is_validated = True
        if datum := next((datum for datum in self._data if datum in missing), None):
            return "not_applicable" if interaction.failed else _SKIP_REASONS[datum]
        return None

    def fails_without_answer(self, interaction: Interaction, evidence: Evidence) -> bool:
        """Return whether the check needs an answer, and `interaction` has none: it failed, or a judge would get ""."""
        if "answer" not in self._data or not self._required_columns <= evidence.row.keys():
            return False
        if interaction.failed:
            return self.expectation.requires_output(build_variables(evidence))
        is_blank = interaction.reply is not None and not interaction.reply.strip() and not interaction.calls_tools
        return is_blank and self.expectation.calls_model

    def build_empty_result(self) -> CheckResult:
        """Return the failure for an interaction that has no answer."""
        expectation = self.expectation
        return CheckResult(expectation.name, False, miss=CheckFailureCode.EMPTY_ANSWER, metric=expectation.metric)

    async def grade(self, interaction: Interaction, evidence: Evidence) -> tuple[CheckResult | SkipReason, str]:
        """Return the result on `evidence`, or why there is none, and the private explanation."""
        result, comparison = await self.expectation.grade(evidence, build_variables(evidence))
        detail = comparison.got.removeprefix(evidence.answer).strip() if comparison else ""
        if result.miss is CheckFailureCode.JUDGE_RESPONSE_INVALID:
            return "judge_failed", detail
        if result.miss in UNEVALUATED_CHECK_CAUSES:
            return "grader_error", detail
        # A call that ended in an error can violate a prohibition or a limit, but never satisfies one.
        if interaction.failed and (result.passed or result.miss is CheckFailureCode.EMPTY_ANSWER):
            return "not_applicable", ""
        return result, detail


def build_variables(evidence: Evidence) -> Variables:
    """Return the template variables for `evidence`: the fields of its log record, `row` and `trial`."""
    return {**evidence.row, "row": evidence.row, "trial": SimpleNamespace(answer=evidence.answer)}


def _reject_run_only_check(entry: CheckEntry) -> None:
    if entry.name in _RUN_ONLY_CHECKS or issubclass(entry.check_class, WorkspaceCheck):
        message, hint = f"'{entry.name}' needs a run, so it cannot grade a log", "Use it in a scenario."
    elif entry.check_class.is_classification:
        message, hint = f"'{entry.name}' publishes its labels, but logs are private", "Use `equals` with a `metric`."
    else:
        return
    raise InputError(Diagnostic(entry.settings.location, message, hint))


def _list_required_data(entry: CheckEntry, arguments: set[str]) -> list[Datum]:
    data = list(_DATA_BY_CHECK.get(entry.name, ()))
    data += [datum for name, datum in DATA_BY_ARGUMENT.items() if name in arguments]
    return data or ["answer"]


def _find_argument_names(entry: CheckEntry, files: Sequence[Path]) -> set[str]:
    """Return the arguments that the expression or function of `entry`, defined in `files`, is seen to read."""
    if entry.name not in ("expression", "python", "javascript"):
        return set()
    value = entry.settings.value
    source = str((value.get("function") or value.get("expression")) if isinstance(value, dict) else value)
    if entry.name == "expression" and "{{" not in source:
        return CompiledExpression(source).variable_names
    name = source.rpartition(":")[2]
    if entry.name == "python":
        return {argument for path in files for argument in _find_python_arguments(path, name)}
    if isinstance(value, dict) and "function" in value:
        pattern = rf"\b{re.escape(name)}\s*(?:=\s*(?:async\s*)?(?:function\s*)?)?\(([^)]*)\)"
        matches = (re.search(pattern, path.read_text(errors="replace")) for path in files if path.is_file())
        source = next((match[1] for match in matches if match), "")
    return set(re.findall(r"""(?<![.\w"'])(?:trial\.)?(\w+)""", source))


def _find_python_arguments(path: Path, function_name: str) -> set[str]:
    """Return the parameters of `function_name` in the file `path`, and the attributes that it reads from `trial`."""
    with suppress(OSError, SyntaxError, ValueError):
        for function in ast.parse(path.read_bytes()).body:
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and function.name == function_name:
                attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
                names = {node.attr for node in attributes if getattr(node.value, "id", None) == "trial"}
                return names | {parameter.arg for parameter in (*function.args.args, *function.args.kwonlyargs)}
    return set()
