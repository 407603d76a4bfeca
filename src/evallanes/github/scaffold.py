"""Renders the workflows and actions from their templates. Run as a module, it regenerates this repository's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from evallanes.gateway.providers import PROVIDERS

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
PYTHON_VERSION = "3.15"
"""The Python version that runs evallanes in the workflows."""
SETUP_ACTION = ".github/actions/evallanes-setup/action.yml"


@dataclass(frozen=True, slots=True)
class Repository:
    """The settings of the repository for which workflows are generated."""

    source: str
    """The pip requirement for evallanes."""
    branches: Sequence[str]
    project_path: str = ""
    """The project's path in the repository, or "" at the root."""
    secret_names: Sequence[str] = ()
    """The secrets that candidates read, in addition to the known providers' API keys."""
    reads_requires_python: bool = False
    """Whether `pyproject.toml` selects the project's Python version when there is no `.python-version`."""


def render_workflow_files(repository: Repository) -> dict[str, str]:
    """Return the text of each workflow and of the setup action for `repository`, by path from its root."""
    providers = PROVIDERS.values()
    key_variables = [provider.key_variable for provider in providers if provider.key_variable]
    url_variables = [provider.url_variables[0] for provider in providers]
    secrets = [name for name in dict.fromkeys([*key_variables, *repository.secret_names]) if name not in url_variables]
    values = {
        "source": repository.source,
        "reads_requires_python": repository.reads_requires_python,
        "branches": list(repository.branches),
        "url_variables": url_variables,
        "secrets": secrets,
    }
    files = {
        f".github/workflows/evallanes-{name}.yml": _render_template(
            name, repository.project_path, is_action=False, **values
        )
        for name in ("gate", "live", "chaos", "experiment")
    }
    return files | {SETUP_ACTION: _render_template("setup", repository.project_path, is_action=True, **values)}


def render_evallanes_files() -> dict[str, str]:
    """Return the generated files of the evallanes repository, including action.yml, by path."""
    files = render_workflow_files(Repository(source=".", branches=["main"]))
    return files | {
        "action.yml": _render_template(
            "action", "${{ inputs.working-directory }}", is_action=True, reads_requires_python=False
        )
    }


def _render_template(name: str, project_path: str, **values: object) -> str:
    # Jinja's default delimiters conflict with GitHub expressions and shell syntax.
    environment = jinja2.Environment(
        *("<%", "%>", "<{", "}>", "<#", "#>"),
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template(f"{name}.yml.jinja")
    return template.render(
        project_path=project_path, prefix=f"{project_path}/" if project_path else "", python=PYTHON_VERSION, **values
    )


if __name__ == "__main__":
    for path, text in render_evallanes_files().items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
