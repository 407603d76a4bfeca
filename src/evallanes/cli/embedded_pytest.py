"""Runs pytest inside a command, because only pytest can collect and call scenarios in Python."""

import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from evallanes.common.lazy_dependencies import stop_deferring_dependencies
from evallanes.config.project import Project


class _TrialFilterPlugin:
    """Deselects ordinary tests."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        config.hook.pytest_deselected(items=[item for item in items if not hasattr(item, "trial")])
        items[:] = [item for item in items if hasattr(item, "trial")]


def run_pytest(project: Project, paths: Sequence[Path], options: Sequence[str], *plugins: object) -> int:
    """Run pytest with `options` and `plugins` on the scenarios of `project` under `paths`. Return its exit code."""
    path_arguments = [str(path.absolute()) for path in paths or [project.evals_directory]]
    # The project's `addopts` may deselect or ignore, which would silently drop trials from this command.
    os.environ.pop("PYTEST_ADDOPTS", None)
    fixed_options = ["-q", "-p", "evallanes", "-p", "no:cacheprovider", "-o", "addopts=", "--eval-no-deselect"]
    stop_deferring_dependencies()
    return pytest.main([*fixed_options, *options, *path_arguments], plugins=[_TrialFilterPlugin(), *plugins])
