"""Rejects setups in which both arms would run the same code, so that the experiment would always pass."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from evallanes.agents.checkout import IMPORT_GUARD_DIRECTORY, Checkout, iter_installed_sources
from evallanes.common.errors import InvalidSettingError
from evallanes.config.project import Project
from evallanes.experiments.worktrees import WORKTREES_DIRECTORY
from evallanes.loading.candidate import LoadedCandidate


def reject_current_checkout_code(candidate: LoadedCandidate, checkout: Checkout) -> None:
    """Raise `InvalidSettingError` if `candidate` would run code from outside `checkout`."""
    agent = candidate.agent
    if agent.candidate.agent == "http" and not agent.is_metered:
        hint = "Add 'start', or run that version yourself and give it a candidate with its own URL."
        raise InvalidSettingError("a git ref cannot select the code that serves a URL", hint, key="agent")
    files, requirements = agent.get_source_files(), agent.get_sandbox_requirements()
    for path in sorted(
        path.resolve()
        for path in (*files, *(requirements.mounts if requirements else ()))
        if path != IMPORT_GUARD_DIRECTORY
    ):
        if checkout.is_in_current_checkout(path):
            message = (
                f"it would use {checkout.current.get_text_file(path).name} from the current checkout, not from its ref"
            )
            raise InvalidSettingError(message, "Use a path relative to the project root.")
    is_node = any(path.name == "package.json" for path in files)
    is_unsandboxed = requirements is None or agent.candidate.sandbox == "none"
    if is_node and is_unsandboxed and (link := next(_iter_linked_node_packages(checkout), None)):
        message = f"Node would find the current checkout's code through {checkout.current.get_text_file(link).name}"
        raise InvalidSettingError(message, "Add --setup 'npm ci'.")


def _iter_linked_node_packages(checkout: Checkout) -> Iterator[Path]:
    """Yield links to the current checkout's code. Node searches every ancestor of the nested worktree for packages."""
    root = checkout.current.root
    ancestors = [directory for directory in (root, *root.parents) if directory.is_relative_to(checkout.repository)]
    for modules_directory in (directory / "node_modules" for directory in ancestors):
        for link in filter(Path.is_symlink, (*modules_directory.glob("*"), *modules_directory.glob("@*/*"))):
            is_replaced = (checkout.worktree / link.relative_to(checkout.repository)).exists()
            if checkout.is_in_current_checkout(link.resolve()) and not is_replaced:
                yield link


def reject_worktree_installs(project: Project, checkout: Checkout | None) -> None:
    """Raise `InvalidSettingError` if a shared Python environment has a package from a worktree but `checkout`'s.

    `--setup 'pip install -e .'` causes this: it points an environment that both arms use at one ref.
    """
    pythons = [sys.executable, shutil.which("python3"), project.root / ".venv/bin/python"]
    for source in iter_installed_sources([Path(python).parents[1] for python in pythons if python]):
        is_in_checkout = checkout and source.is_relative_to(checkout.worktree)
        if source.is_relative_to(project.state_directory.resolve() / WORKTREES_DIRECTORY) and not is_in_checkout:
            hint = "Reinstall it from this checkout, and make --setup create a separate virtual environment."
            raise InvalidSettingError(
                "this Python environment has a package that was installed from a ref's worktree", hint
            )
