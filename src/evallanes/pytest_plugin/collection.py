"""Builds a plan and its items from pytest's arguments, after collection has found the test functions."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from functools import cached_property, partial
from itertools import count, groupby
from pathlib import Path

import pytest

from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation
from evallanes.config.discovery import FIXTURE_NAME, discover_python_test_files, scan_yaml_files
from evallanes.config.project import TASK_FILE, YAML_SUFFIXES, Project
from evallanes.execution.python_scenario import PythonScenario
from evallanes.flags import RUN_FLAGS
from evallanes.planning.builder import ExtraSuiteLoader, build_plan
from evallanes.planning.plan import Plan, Trial
from evallanes.pytest_plugin.definitions import UNNAMED_ID_PREFIX, is_harbor_task_path
from evallanes.pytest_plugin.items import FunctionTrialItem, SuiteFile, TrialItem
from evallanes.results.lane import LaneName
lazy from evallanes.pytest_plugin.function_host import get_test_function
lazy from evallanes.pytest_plugin.python_suites import build_python_suites

_SCENARIO_FUNCTION = re.compile(rf"def (test\w*)\([^)]*\b{FIXTURE_NAME}\b".encode())


class TrialCollector:
    """The pytest plugin that collects suites and `eval_agent` tests, and creates an item for each trial."""

    plan: Plan

    def __init__(self, config: pytest.Config, resources: ExitStack) -> None:
        self._config = config
        self._resources = resources
        self._project = Project.discover_from(config.invocation_params.dir)
        self._flags = {name: config.getoption(f"--eval-{name}") for name in RUN_FLAGS}
        self._arguments: list[tuple[Path, str]] = []
        """Each argument's path, and the name after its `::`."""
        self._files: dict[Path, SuiteFile] = {}
        self._functions: dict[tuple[Path, str], pytest.Function] = {}
        self._skipped_modules: dict[Path, list[str]] = {}
        """The scenario names of each module that was skipped at import."""
        self._ignored: set[Path] = set()
        self._registered_tags: set[str] = set()
        self._unnamed_id_counter: Iterator[int] | None = None
        self._lane_paths: list[Path] = []

    def read_arguments(self) -> None:
        """Reduce pytest's arguments to files, so that a trial's position does not depend on how it was selected."""
        config, project = self._config, self._project
        arguments = list(config.args)
        if config.args_source is not pytest.Config.ArgsSource.ARGS and project.evals_directory.is_dir():
            arguments.append(str(project.evals_directory))  # `testpaths` rarely lists it.
        split_arguments = [argument.partition("::") for argument in arguments]
        self._arguments = [
            (_normalize_path(config.invocation_params.dir / path), name) for path, _, name in split_arguments
        ]
        lane, _ = project.load_lane(self._flags["lane"] or LaneName.LIVE, DiagnosticCollector())
        self._lane_paths = [_normalize_path(project.root / name) for name in lane.suites or ()]
        config.args = list(dict.fromkeys(path for path, _, _ in split_arguments))
        if not self._paths and (
            external_paths := [path for path in self._lane_paths if project.evals_directory not in path.parents]
        ):
            config.args += (
                str(path)
                for path in discover_python_test_files(project, external_paths)
                if project.evals_directory not in path.parents
            )

    @cached_property
    def _paths(self) -> list[Path]:
        """The arguments that can contain suites. Directories of ordinary tests have unrelated YAML files."""
        argument_paths, evals = [path for path, _ in self._arguments], self._project.evals_directory
        enclosing_paths = [path for path in argument_paths if evals.is_dir() and evals.is_relative_to(path.resolve())]
        suites = [
            path
            for path in argument_paths
            if path.suffix.lower() in YAML_SUFFIXES
            or path.name == TASK_FILE
            or (path.exists() and path.resolve().is_relative_to(evals) and path not in enclosing_paths)
        ]
        if enclosing_paths:  # By itself this equals `evallanes run` with no path: the lane may list suites elsewhere.
            return [*enclosing_paths, *suites] if suites else []
        return suites or [path for path in argument_paths if not path.is_file()] or argument_paths

    @cached_property
    def _suite_data_paths(self) -> set[Path]:
        directories = [
            self._project.evals_directory,
            *(path.parent if path.is_file() else path for path in self._paths),
        ]
        roots = {directory for directory in directories if self._project.evals_directory not in directory.parents}
        return {path for root in roots for path in scan_yaml_files(self._project, root)[1]}

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, bool | None, bool | None]:
        path, is_ignored = collection_path, (yield)
        if is_ignored and self._config.getoption("--eval-no-deselect"):
            is_in_lane = any(map(path.is_relative_to, (self._project.evals_directory, *self._lane_paths)))
            if is_in_lane and path.is_file():
                return not self._defines_scenarios(path)
            if is_in_lane and path.name[0] != "." and path.name != "node_modules":
                is_data = is_harbor_task_path(path) or path in self._suite_data_paths
                return is_data or not discover_python_test_files(self._project, [path])
            return True
        if is_ignored and not self._is_only_ignored_by_name(path):
            self._ignored.add(path)
            return True
        if is_harbor_task_path(path) or ((path.suffix == ".py" or path.is_dir()) and path in self._suite_data_paths):
            return True
        # By default pytest skips directories with names such as `build`, which would silently drop their tests.
        if (
            is_ignored
            and self._project.evals_directory in path.parents
            and path.name[0] != "."
            and path.name != "node_modules"
        ):
            return not discover_python_test_files(self._project, [path])
        return is_ignored

    def _is_only_ignored_by_name(self, path: Path) -> bool:
        is_explicitly_ignored = any(
            Path(ignored_path).absolute() == path for ignored_path in self._config.getoption("ignore") or ()
        )
        return not is_explicitly_ignored and any(
            fnmatch(path.name, pattern) for pattern in self._config.getini("norecursedirs")
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        collectors = yield
        if file_path.suffix.lower() in YAML_SUFFIXES or file_path.name == TASK_FILE:
            return [self._files.setdefault(file_path, SuiteFile.from_parent(parent, path=file_path)), *collectors]
        if not any(isinstance(collector, pytest.Module) for collector in collectors) and self._defines_scenarios(
            file_path
        ):
            return [*collectors, pytest.Module.from_parent(parent, path=file_path)]
        return collectors

    def _defines_scenarios(self, path: Path) -> bool:
        """Return whether `path` defines scenarios, which must be collected even if `python_files` omits it."""
        is_suite_module = path.suffix == ".py" and any(
            map(path.is_relative_to, (self._project.evals_directory, *self._lane_paths))
        )
        return is_suite_module and bool(_SCENARIO_FUNCTION.search(path.read_bytes()))

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None]:
        self._unnamed_id_counter = count() if FIXTURE_NAME in metafunc.fixturenames else None
        return (yield)

    def pytest_make_parametrize_id(self) -> str | None:
        return f"{UNNAMED_ID_PREFIX}{next(self._unnamed_id_counter)}" if self._unnamed_id_counter else None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Withhold each test that takes the fixture; its trials become the items."""
        report = yield
        is_skipped_module = report.skipped and isinstance(collector, pytest.Module)
        if is_skipped_module and self._is_in_lane(path := collector.path) and (names := _find_test_names(path)):
            self._skipped_modules[path] = names
        ordinary_nodes = []
        for node in report.result:
            if isinstance(node, pytest.Function) and FIXTURE_NAME in node.fixturenames:
                self._functions[node.path, node.nodeid] = node
            else:
                ordinary_nodes.append(node)
        report.result = ordinary_nodes
        return report

    def get_suite_loader(self) -> ExtraSuiteLoader | None:
        """Return the loader of the collected scenarios in Python, or None if no Python file was selected."""
        functions = [function for function in self._functions.values() if self._is_in_lane(function.path)]
        has_python_path = any(path.suffix == ".py" for path in [*self._paths, *self._lane_paths])
        if functions or self._skipped_modules or has_python_path:
            return partial(build_python_suites, functions, self._skipped_modules)
        return None

    def add_trials(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Build the plan and append an item for each trial to `items`. Raises `InputError`."""
        self.plan = self._resources.enter_context(
            build_plan(self._project, self._paths, self._flags, "--eval-", self.get_suite_loader())
        )
        for path, trials in groupby(self.plan.iter_trials(), lambda trial: trial.group.suite.path):
            if self._ignored.isdisjoint((path, *path.parents)):
                items += self._create_items(session, list(trials))
        if any(name for _, name in self._arguments):
            items[:] = self._filter_by_name(items)

    def _is_in_lane(self, path: Path) -> bool:
        """Return whether the lane runs `path`. As for YAML, an explicitly named file always runs."""
        is_named = any(path == argument_path for argument_path, _ in self._arguments)
        return is_named or not self._lane_paths or any(map(path.is_relative_to, self._lane_paths))

    def _create_items(self, session: pytest.Session, trials: list[Trial]) -> list[TrialItem]:
        lane, path = self.plan.options.lane, trials[0].group.suite.path
        items: list[TrialItem]
        if path in self._skipped_modules:
            file = SuiteFile.from_parent(session, path=path)
            items = [FunctionTrialItem.from_trial(file, file, trial, lane) for trial in trials]
            for item in items:
                item.add_marker(pytest.mark.skip)
        elif isinstance(trials[0].group.scenario, PythonScenario):
            items = [FunctionTrialItem.from_function(get_test_function(trial), trial, lane) for trial in trials]
        else:
            file = self._files.get(path) or SuiteFile.from_parent(session, path=path)
            items = [TrialItem.from_trial(file, file, trial, lane) for trial in trials]
        hook = items[0].ihook
        for item in items:
            item.add_tag_markers(self._registered_tags)
            hook.pytest_itemcollected(item=item)
        hook.pytest_collectreport(
            report=pytest.CollectReport(items[0].nodeid.partition("::")[0], "passed", None, [*items])
        )
        return items

    def _filter_by_name(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Return the `items` that the arguments select. A name also selects its rows, candidates and repeats."""
        unfiltered_paths = [path for path, name in self._arguments if not name]
        names = {(path, name): False for path, name in self._arguments if name}
        filtered_paths = {path for path, _ in names if not any(map(path.is_relative_to, unfiltered_paths))}
        selected_items = []
        for item in items:
            item_name = item.nodeid.partition("::")[2]
            matched = [
                (path, name)
                for path, name in names
                if path == item.path
                and (item_name == name or item_name.startswith((f"{name}[", f"{name}/", f"{name}::")))
            ]
            names |= dict.fromkeys(matched, True)
            if matched or item.path not in filtered_paths:
                selected_items.append(item)
        if unmatched := [key for key, is_matched in names.items() if not is_matched]:
            items.clear()
            hint = "List the names with --collect-only -q."
            raise InputError(
                *(
                    Diagnostic(
                        SourceLocation(self._project.get_text_file(path).name), f"nothing is named '{name}'", hint
                    )
                    for path, name in unmatched
                )
            )
        return selected_items


def _find_test_names(path: Path) -> list[str]:
    return [name.decode() for name in _SCENARIO_FUNCTION.findall(path.read_bytes())]


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path))
