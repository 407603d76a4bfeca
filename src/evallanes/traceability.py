"""Validates the traceability manifest against the project's scenarios and tests."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from evallanes.checks.base import SharedResources
from evallanes.common.errors import Diagnostic, DiagnosticCollector, InputError, SourceLocation, suggest_name
from evallanes.config.base import parse_settings
from evallanes.config.discovery import discover_suite_files
from evallanes.config.project import Project
from evallanes.config.traceability import Finding, Manifest
from evallanes.loading.suite import load_suites
from evallanes.parsing.dataset import RowSpool
from evallanes.parsing.yaml_loader import Node, load_yaml

COLLECTION_TIMEOUT_SECONDS = 300
# One node id per line, regardless of the project's options. No summary, because warnings also quote node ids.
_COLLECT_OPTIONS = (
    "--collect-only",
    "--verbosity=-1",
    "--override-ini=verbosity_test_cases=-1",
    "--no-summary",
    "--color=no",
)


def audit_manifest(project: Project, path: Path) -> tuple[Manifest, list[Diagnostic]]:
    """Return the manifest at `path` and its diagnostics. Raises `InputError` if it or its catalog is unreadable."""
    node = load_yaml(project.get_text_file(path))  # JSON is YAML, and this loader records each value's line.
    manifest, diagnostics = parse_settings(Manifest, node), DiagnosticCollector()
    catalog = _load_catalog(project, manifest)
    _check_workflow_list(manifest, catalog, node.get_child("workflows"), diagnostics)
    _check_finding_ids(manifest, node.get_child("findings"), diagnostics)
    files = {anchor.partition("::")[0] for finding in manifest.findings for anchor in finding.anchors}
    node_ids = _collect_node_ids(project, files)
    for finding, entry in zip(manifest.findings, node.get_child("findings").list_items(), strict=True):
        _check_required_fields(finding, entry.location, diagnostics)
        for name, item in zip(finding.workflows, entry.get_child("workflows").list_items(), strict=True):
            if name not in catalog:
                diagnostics.add(
                    item.location,
                    f"finding {finding.id} names an unknown scenario '{name}'",
                    suggest_name(name, catalog),
                )
        for anchor, item in zip(finding.anchors, entry.get_child("anchors").list_items(), strict=True):
            if anchor not in node_ids:
                diagnostics.add(
                    item.location,
                    f"finding {finding.id}: pytest collects no {anchor}",
                    _suggest_anchor_fix(anchor, project, node_ids),
                )
    return manifest, diagnostics.items


def _load_catalog(project: Project, manifest: Manifest) -> list[str]:
    diagnostics = DiagnosticCollector()
    files = discover_suite_files(project, [project.root / name for name in manifest.catalog], diagnostics)
    with closing(SharedResources(project)) as resources, closing(RowSpool()) as row_spool:
        suites = load_suites([file for file in files if file.suffix != ".py"], resources, row_spool, diagnostics)
    diagnostics.raise_if_any()
    return list(dict.fromkeys(name for suite in suites for name in suite.scenario_ids))


def _check_workflow_list(manifest: Manifest, catalog: list[str], node: Node, diagnostics: DiagnosticCollector) -> None:
    for name, count in Counter(manifest.workflows).items():
        if name not in catalog:
            diagnostics.add(
                node.location, f"'workflows' lists '{name}', which is not in the catalog", suggest_name(name, catalog)
            )
        elif count > 1:
            diagnostics.add(node.location, f"'workflows' lists '{name}' {count} times", "List it once.")
    for name in catalog:
        if name not in manifest.workflows:
            diagnostics.add(
                node.location, f"'workflows' is missing the catalog's '{name}'", "Add it, or narrow 'catalog'."
            )


def _check_finding_ids(manifest: Manifest, node: Node, diagnostics: DiagnosticCollector) -> None:
    expected, locations = range(1, manifest.expected_count + 1), dict[int, SourceLocation]()
    for finding, entry in zip(manifest.findings, node.list_items(), strict=True):
        location = entry.get_child("id").location
        if finding.id in locations:
            diagnostics.add(
                location, f"finding {finding.id} is a duplicate of line {locations[finding.id].line}", "Keep one."
            )
        elif finding.id not in expected:
            diagnostics.add(
                location, f"finding {finding.id} is not in 1 to {len(expected)}", "Change it, or 'expected_count'."
            )
        locations.setdefault(finding.id, location)
    for number in expected:
        if number not in locations:
            diagnostics.add(
                node.location, f"finding {number} is missing", "Add it; if it no longer applies, as an exclusion."
            )


def _check_required_fields(finding: Finding, location: SourceLocation, diagnostics: DiagnosticCollector) -> None:
    if finding.kind == "workflow_eval" and not finding.workflows:
        diagnostics.add(location, f"finding {finding.id} names no workflow", "Add one, or make it a regression_test.")
    if finding.kind != "explicit_exclusion" and not finding.anchors:
        diagnostics.add(location, f"finding {finding.id} has no anchor", "Add its test's node id to 'anchors'.")
    if finding.kind == "explicit_exclusion" and not finding.reason:
        diagnostics.add(location, f"finding {finding.id} is excluded without a reason", "Add 'reason'.")


def _is_test_file(project: Project, name: str) -> bool:
    path = Path(os.path.normpath(project.root / name))
    return path.suffix == ".py" and path.is_relative_to(project.root) and os.path.isfile(path)  # noqa: PTH113


def _collect_node_ids(project: Project, names: Iterable[str]) -> set[str]:
    """Return every node id that pytest collects from the files `names`, including those of classes and modules."""
    files = [str(project.root / name) for name in sorted(names) if _is_test_file(project, name)]
    if not files:
        return set()
    options = [*_COLLECT_OPTIONS, f"--rootdir={project.root}"]
    try:
        output = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *files],
            cwd=project.root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=COLLECTION_TIMEOUT_SECONDS,
            check=False,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        message = f"collecting the anchors took over {COLLECTION_TIMEOUT_SECONDS} s"
        raise InputError(
            Diagnostic(SourceLocation("pytest"), message, "Find the test file that hangs on import.")
        ) from None
    node_ids = set()
    for node_id in output.splitlines():
        segments = node_id.partition("[")[0].split("::")
        if len(segments) > 1:
            node_ids |= {node_id, *("::".join(segments[:depth]) for depth in range(1, len(segments) + 1))}
    return node_ids


def _suggest_anchor_fix(anchor: str, project: Project, node_ids: set[str]) -> str:
    file = anchor.partition("::")[0]
    if not _is_test_file(project, file):
        return "There is no such test file. Paths are relative to the project root."
    if file not in node_ids:
        return f"Run `pytest --collect-only {file}` to see why."
    return suggest_name(anchor, sorted(test for test in node_ids if test.startswith(f"{file}::") and "[" not in test))
