"""`evallanes trace`: validates the traceability manifest."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from evallanes.common.errors import MAX_LISTED_DIAGNOSTICS, Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.config.traceability import MANIFEST_PATH
from evallanes.reporting.formatting import format_count
from evallanes.results.run import ExitCode
from evallanes.traceability import audit_manifest


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `evallanes trace` to `parser`."""
    parser.add_argument("manifest", nargs="?", type=Path, help=f"default: {MANIFEST_PATH}")


def execute(arguments: Namespace) -> int:
    """Validate `arguments.manifest`, and return 0 if it passed or else 1."""
    project = Project.discover_from(Path.cwd())
    path = (arguments.manifest or project.root / MANIFEST_PATH).absolute()
    name = project.get_text_file(path).name
    if not path.is_file():
        raise InputError(
            Diagnostic(
                SourceLocation(name), "there is no manifest", "Write one (see docs/traceability.md), or name it."
            )
        )
    manifest, diagnostics = audit_manifest(project, path)
    if diagnostics:
        print(
            *diagnostics[:MAX_LISTED_DIAGNOSTICS],
            f"{name} failed validation: {format_count(len(diagnostics), 'problem')}.",
            sep="\n",
        )
        return ExitCode.GATE_FAILED
    kind_counts = Counter(finding.kind for finding in manifest.findings)
    anchors = {anchor for finding in manifest.findings for anchor in finding.anchors}
    print(
        f"{name} passed: {format_count(len(manifest.findings), 'finding')} "
        f"({kind_counts['workflow_eval']} under workflows, "
        f"{kind_counts['regression_test']} under regression tests, {kind_counts['explicit_exclusion']} excluded), "
        f"{format_count(len(manifest.workflows), 'workflow')}, {format_count(len(anchors), 'collected anchor')}."
    )
    return ExitCode.PASSED
