"""A scenario's `vars` and `var_files`: the columns that all of its rows share."""

from pathlib import Path

from evallanes.common.errors import DiagnosticCollector
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.loading.candidate import attach_location
from evallanes.parsing.tables import Row
from evallanes.parsing.yaml_loader import Node


def load_shared_columns(
    settings: Scenario, node: Node, project: Project, directory: Path, diagnostics: DiagnosticCollector
) -> tuple[Row, list[Path]]:
    """Return the columns of the scenario `settings`, defined at `node` in `directory`, and the files that were read."""
    columns, paths = dict.fromkeys(settings.var_files, ""), []
    for name, file_name in settings.var_files.items():
        with diagnostics.collect_errors(), attach_location(node):
            paths.append(path := project.resolve_file_setting(directory, file_name, "var_files"))
            columns[name] = project.get_text_file(path).read_text().strip()
    return columns | settings.vars, paths
