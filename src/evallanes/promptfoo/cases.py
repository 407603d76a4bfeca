"""Collects a config's tests, merged with `defaultTest` and with each entry of `scenarios`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evallanes.common.errors import Diagnostic, InputError
from evallanes.parsing.yaml_loader import Node, create_node
from evallanes.promptfoo.case_files import read_case_file
from evallanes.promptfoo.context import FILE_PREFIX, ImportContext, ImportedTest, is_script_reference
from evallanes.promptfoo.findings import UntranslatableError
from evallanes.promptfoo.values import list_members, list_one_or_more, to_javascript_string
from evallanes.promptfoo.variables import MAX_TESTS, create_count_error, expand_variables, load_variables

_MAX_FILE_DEPTH = 10
_SETTING_KEYS = frozenset({"threshold", "providerOutput", "provider", "providers", "prompts", "assertScoringFunction"})
_KNOWN_KEYS = _SETTING_KEYS | {"description", "vars", "assert", "options", "metadata"}


@dataclass(slots=True)
class _Entry:
    """A test as it is written at `node`. `error` is set instead if a file of tests cannot be read."""

    node: Node
    source: Path | None = None
    error: UntranslatableError | None = None


@dataclass(slots=True)
class CaseLoader:
    """Loads the tests of one config. Its methods raise `InputError` for invalid input."""

    context: ImportContext
    _ignored_keys: set[str] = field(default_factory=set)

    def load_tests(self, config: Node) -> list[ImportedTest]:
        """Return the tests of `config`, whose variables are expanded but not yet resolved."""
        default_entry = next(self._iter_entries(config.get_child("defaultTest")), None)
        defaults = ImportedTest(config.location, {}, [], {}, {}, {})
        defaults = self._merge_entry(defaults, default_entry) if default_entry else defaults
        if output := defaults.settings.pop("providerOutput", None):
            message = "'providerOutput' in 'defaultTest' has no effect in promptfoo, and was not copied"
            self.context.findings.add_difference(output.location, message, "Set it in each test.")
        entries = list(self._iter_entries(config.get_child("tests")))
        tests = [self._merge_entry(defaults, entry) for entry in entries]
        for scenario in self._iter_entries(config.get_child("scenarios")):
            tests += self._iter_scenario_tests(defaults, scenario)
        if not tests and config.get_child("redteam").value is not None:
            message, hint = "red-team tests are generated", "Run `promptfoo redteam generate`, and import its output."
            location = config.get_child("redteam").location
            defaults.skip_finding = self.context.findings.add_untranslated(location, message, hint)
        expanded_tests: list[ImportedTest] = []
        for test in tests or [defaults]:
            expanded_tests += self._expand_test(test)
            if len(expanded_tests) > MAX_TESTS:
                raise create_count_error(test.location)
        return expanded_tests

    def _iter_scenario_tests(self, defaults: ImportedTest, scenario: _Entry) -> Iterator[ImportedTest]:
        if scenario.error:
            yield self._merge_entry(defaults, scenario)
        empty_entries = [_Entry(create_node({}, scenario.node.location))]
        entries = list(self._iter_entries(scenario.node.get_child("tests"))) or empty_entries
        description = to_javascript_string(scenario.node.get_child("description").value)
        configurations = list(self._iter_entries(scenario.node.get_child("config")))
        if len(configurations) * len(entries) > MAX_TESTS:
            raise create_count_error(scenario.node.location)
        for configuration in configurations:
            base = self._merge_entry(replace(defaults, description=description), configuration)
            yield from (self._merge_entry(base, entry) for entry in entries)

    def _iter_entries(self, node: Node, source: Path | None = None, depth: int = 0) -> Iterator[_Entry]:
        for item in list_one_or_more(node):
            is_generator = isinstance(item.value, dict) and "path" in item.value and "vars" not in item.value
            if isinstance(item.value, dict) and not is_generator:
                yield _Entry(item, source)
            elif isinstance(item.value, str) or is_generator:
                try:
                    yield from self._iter_file_entries(item.get_child("path") if is_generator else item, source, depth)
                except UntranslatableError as error:
                    yield _Entry(Node(None, item.location), source, error)
            elif item.value is not None:
                raise InputError(Diagnostic(item.location, "this is not a test", "Write a mapping, or a file's path."))

    def _iter_file_entries(self, node: Node, source: Path | None, depth: int) -> Iterator[_Entry]:
        reference, location = str(node.value), node.location
        if depth > _MAX_FILE_DEPTH:
            raise InputError(Diagnostic(location, "files of tests include each other", "Remove the cycle."))
        if is_script_reference(reference):
            raise UntranslatableError(location, "a script generates these tests", "Save its result as JSONL or YAML.")
        if "://" in reference.removeprefix(FILE_PREFIX):
            raise UntranslatableError(location, "these tests are remote", "Download them as CSV or JSONL.")
        for path in self.context.resolve_glob(reference, location, source and source.parent):
            cases = read_case_file(path, location, self.context)
            if not cases:
                self.context.findings.add_difference(location, "a file of tests is empty", "Check its path and rows.")
            for case in cases:
                self.context.credentials.register_secrets(case.value)
                yield from self._iter_entries(case, path, depth + 1)

    def _merge_entry(self, base: ImportedTest, entry: _Entry) -> ImportedTest:
        members, location = list_members(entry.node), entry.node.location
        for key in members.keys() - _KNOWN_KEYS - self._ignored_keys:
            self._ignored_keys.add(key)
            message = f"the test key '{key[:60]}' has no effect in promptfoo, and was not copied"
            self.context.findings.add_difference(members[key].location, message, "Move it under `vars` to keep it.")
        empty = Node(None, location)
        options = base.options | list_members(members.get("options", empty))
        inherits_assertions = not options.get("disableDefaultAsserts", empty).value
        metadata: Any = members.get("metadata", empty).value
        test = ImportedTest(
            location,
            dict(base.variables),
            [*(base.assertions if inherits_assertions else ()), *list_one_or_more(members.get("assert", empty))],
            base.settings | {key: members[key] for key in members.keys() & _SETTING_KEYS},
            options,
            base.metadata | (metadata if isinstance(metadata, dict) else {}),
            to_javascript_string(members.get("description", empty).value) or base.description,
            entry.source,
            skip_finding=base.skip_finding,
        )
        try:
            if entry.error:
                raise entry.error
            test.variables |= load_variables(members["vars"], self.context) if "vars" in members else {}
        except UntranslatableError as error:
            test.skip_finding = self.context.findings.add(error.finding)
        return test

    def _expand_test(self, test: ImportedTest) -> list[ImportedTest]:
        if (option := test.options.get("disableVarExpansion")) and option.value:
            return [test]
        try:
            combinations = expand_variables(test.variables, test.location, self.context)
            if "transformVars" in test.options and combinations != [test.variables]:
                message = "'transformVars' runs before a list variable is expanded"
                raise UntranslatableError(test.location, message, "Write one test for each item.")
        except UntranslatableError as error:
            test.skip_finding = self.context.findings.add(error.finding)
            return [test]
        if combinations == [test.variables]:
            return [test]
        return [
            replace(test, variables=variables, options=dict(test.options), variable_files={}, script_variables={})
            for variables in combinations
        ]
