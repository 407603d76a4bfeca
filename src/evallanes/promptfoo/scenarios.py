"""Arranges translated tests as scenarios: inline, in included files, or as the rows of datasets."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evallanes.common.errors import DiagnosticCollector, InputError
from evallanes.loading.marks import MAX_TAGS_PER_CASE, RESERVED_TAGS, TAG_PATTERN
from evallanes.parsing.dataset import MAX_ROW_NAME_CHARACTERS
from evallanes.parsing.tables import normalize_column_name, read_rows
from evallanes.parsing.yaml_writer import dump_yaml, escape_template
from evallanes.promptfoo.context import ImportContext, ImportedTest
from evallanes.promptfoo.nunjucks import to_jinja
from evallanes.promptfoo.values import TemplateText, create_unique_name, to_compact_json, to_javascript_string

MAX_INLINE_TESTS = 200
"""A file with more tests becomes a dataset, which loads much faster than scenarios."""
ANSWER_CHECK = {"regex": r"\S"}
_TAG_KEYS = ("tag", "tags", "category")
_SUITE_ONLY_KEYS = frozenset(
    {"python", "javascript", "expression", "transform", "model", "base_url", "api_key_env", "headers", "params"}
)


@dataclass(slots=True)
class TranslatedTest:
    """`test` with its `expect` entries, and the scenario `keys` that a row cannot set."""

    test: ImportedTest
    entries: list[dict[str, Any]]
    keys: dict[str, Any] = field(default_factory=dict)
    row_entries: list[dict[str, Any]] = field(default_factory=list)
    """Those of `entries` that go in the test's row, if it has one."""
    needs_placeholder: bool = False
    """Whether the prompt may not render for this test, which is then skipped."""


def format_scenarios(scenarios: list[dict[str, Any]]) -> str:
    """Return the `scenarios` key of a file, with a blank line between scenarios."""
    text = dump_yaml(scenarios, is_large=len(scenarios) > MAX_INLINE_TESTS)
    return "scenarios:\n" + text.replace("\n- id: ", "\n\n- id: ")


def to_suite_value(value: Any) -> Any:
    """Return `value` with each string as a template's source."""
    if isinstance(value, dict):
        return {key: to_suite_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(to_suite_value, value))
    return to_jinja(value) if isinstance(value, str) else value


def can_store_in_row(value: Any) -> bool:
    """Return whether a dataset row may supply the check `value`: it has no code, template or judge's model."""
    if isinstance(value, dict):
        return _SUITE_ONLY_KEYS.isdisjoint(value) and all(map(can_store_in_row, value.values()))
    return all(map(can_store_in_row, value)) if isinstance(value, list) else not isinstance(value, TemplateText)


def _split_metadata(metadata: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the tags for the values that are names, and the other `metadata`. Tags are published."""
    tags: list[str] = []
    remainder = {}
    for key, value in metadata.items():
        items = [to_javascript_string(item) for item in (value if isinstance(value, list) else [value])]
        names = items if key in _TAG_KEYS else [f"{key}-{item}" for item in items]
        is_name = (TAG_PATTERN.fullmatch(name) and name not in RESERVED_TAGS for name in names)
        if all(is_name) and all(items) and len(tags) + len(names) <= MAX_TAGS_PER_CASE:
            tags += names
        else:
            remainder[key] = value
    return tags, remainder


class ScenarioLayout:
    """Builds the suite's `defaults.expect`, `include` and `scenarios` for `tests`, and adds their files."""

    def __init__(self, tests: list[TranslatedTest], context: ImportContext) -> None:
        self._context = context
        self._used_ids: set[str] = set()
        self._used_file_names = {
            "suite",
            "candidates",
            "criteria",
            *(Path(name).stem for name in context.output_files.texts),
        }
        self.default_entries = to_suite_value(self._remove_shared_entries(tests))
        self.includes: list[str] = []
        self.scenarios: list[dict[str, Any]] = []
        tests_by_source = defaultdict(list)
        for number, test in enumerate(tests, 1):
            tests_by_source[test.test.source].append((number, test))
        for source, numbered_tests in tests_by_source.items():
            if len(numbered_tests) > MAX_INLINE_TESTS or (source and source.suffix in (".csv", ".jsonl")):
                self._add_datasets(source, numbered_tests)
                continue
            scenarios = [self._build_scenario(test, number) for number, test in numbered_tests]
            if source:
                self.includes.append(self._add_file(source.stem, ".yaml", format_scenarios(scenarios)))
            else:
                self.scenarios += scenarios

    @staticmethod
    def _remove_shared_entries(tests: list[TranslatedTest]) -> list[dict[str, Any]]:
        active_tests = [test for test in tests if not test.test.skip_finding]
        if len(active_tests) < 2:
            return []
        shared_entries = list(active_tests[0].entries)
        for test in active_tests:
            shared_entries = [entry for entry in shared_entries if entry in test.entries]
        for test in active_tests:
            test.entries = [entry for entry in test.entries if entry not in shared_entries]
        return shared_entries

    def _add_file(self, stem: str, suffix: str, text: str) -> str:
        return self._context.output_files.add_file(
            create_unique_name(stem, self._used_file_names, "tests") + suffix, text
        )

    def _create_id(self, test: ImportedTest, number: int, used_ids: set[str]) -> str:
        return create_unique_name(self._context.credentials.redact(test.description), used_ids, f"test-{number}")

    def _build_scenario(self, translated: TranslatedTest, number: int) -> dict[str, Any]:
        test, get_relative_path = translated.test, self._context.output_files.get_relative_path
        tags, metadata = _split_metadata(test.metadata)
        notes = [test.description, *(f"{key}: {to_compact_json(value)}" for key, value in metadata.items())]
        finding = test.skip_finding
        scenario = {
            "id": self._create_id(test, number, self._used_ids),
            "description": "\n".join(filter(None, notes)),
            "skip": finding and escape_template(f"Not imported: {finding.message[:300]} ({finding.location})."),
            "tags": tags,
            **translated.keys,
            "vars": {name: value for name, value in test.variables.items() if name not in test.variable_files},
            "var_files": {name: get_relative_path(path) for name, path in test.variable_files.items()},
            "expect": to_suite_value(translated.entries),
        }
        return {key: value for key, value in scenario.items() if value or (key == "vars" and not test.variables)}

    def _add_datasets(self, source: Path | None, numbered_tests: list[tuple[int, TranslatedTest]]) -> None:
        """Tests share a dataset if they differ only in what a row can contain."""
        groups = defaultdict(list)
        for number, test in numbered_tests:
            test.row_entries = list(filter(can_store_in_row, test.entries))
            suite_entries = to_suite_value([entry for entry in test.entries if entry not in test.row_entries])
            groups[number if test.test.skip_finding else repr((suite_entries, test.keys))].append((number, test))
        for group in groups.values():
            if (
                (len(group) > 1 or len(numbered_tests) == 1)
                and not group[0][1].test.skip_finding
                and _can_be_rows(group)
            ):
                self._add_dataset(source, group)
            else:
                self.scenarios += (self._build_scenario(test, number) for number, test in group)

    def _add_dataset(self, source: Path | None, group: list[tuple[int, TranslatedTest]]) -> None:
        names = {normalize_column_name(name) for name in {name for _, test in group for name in test.test.variables}}
        checks, tags, metadata, description = (
            f"test_{name}" if name in names else name for name in ("checks", "tags", "metadata", "description")
        )
        has_own_ids = "id" not in names and any(test.test.description for _, test in group)
        rows, row_ids = [], set[str]()
        for number, translated in group:
            test, row_entries = translated.test, translated.row_entries
            row_tags, row_metadata = _split_metadata(test.metadata)
            extra_columns = {description: test.description, checks: row_entries, tags: row_tags, metadata: row_metadata}
            row = {"id": self._create_id(test, number, row_ids)} if has_own_ids else {}
            rows.append(row | test.variables | {name: value for name, value in extra_columns.items() if value})
        stem, first_test = source.stem if source else "tests", group[0][1]
        if source and self._has_rows(source, rows):
            dataset = self._context.output_files.get_relative_path(source)
        else:
            dataset = self._add_file(
                stem, ".jsonl", "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            )

        def list_column_templates(column: str) -> list[str]:
            row_count = sum(column in row for row in rows)
            return [f"{{{{ {column}{'' if row_count == len(rows) else " | default('')"} }}}}"] if row_count else []

        suite_entries = to_suite_value([entry for entry in first_test.entries if not can_store_in_row(entry)])
        scenario = {
            "id": create_unique_name(stem, self._used_ids, "tests"),
            "dataset": dataset,
            "tags": list_column_templates(tags),
            **first_test.keys,
            "expect": [*list_column_templates(checks), *suite_entries],
        }
        self.scenarios.append({key: value for key, value in scenario.items() if value})

    def _has_rows(self, source: Path, rows: list[dict[str, Any]]) -> bool:
        """Whether evallanes reads exactly `rows` from `source`, which then needs no copy."""
        if source.suffix != ".csv" or not all(isinstance(value, str) for value in rows[0].values()):
            return False
        with suppress(InputError):
            file, diagnostics = self._context.project.get_text_file(source), DiagnosticCollector()
            return [row for _, row in read_rows(file, rows[0], diagnostics)] == rows and not diagnostics.items
        return False


def _can_be_rows(group: list[tuple[int, TranslatedTest]]) -> bool:
    """A column called `id` names its row, and a dataset matches column names without case."""
    names = {name for _, test in group for name in test.test.variables}
    normalized_names = set(map(normalize_column_name, names))
    if not all(test.test.variables for _, test in group) or len(normalized_names) < len(names):
        return False
    if "id" not in normalized_names:
        return True
    id_name = next(name for name in names if normalize_column_name(name) == "id")
    ids = {to_javascript_string(test.test.variables.get(id_name)).strip() for _, test in group}
    return len(ids) == len(group) and all(0 < len(name) <= MAX_ROW_NAME_CHARACTERS for name in ids)
