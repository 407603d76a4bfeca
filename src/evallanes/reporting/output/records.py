"""Adds the pages of experiments and sampling evaluations ("records") to the report directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from evallanes.config.project import Project
from evallanes.reporting.html.renderer import Renderer
from evallanes.reporting.navigation import RecordLink, RecordPages
from evallanes.reporting.output.builder import ReportBuilder, build_report, encode_files
from evallanes.reporting.output.manifest import ReportSection
from evallanes.results.run import History
from evallanes.results.statistics import MAX_HISTORY_ENTRIES
from evallanes.store.database import Store, deserialize_json
from evallanes.store.records import EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY, read_records
lazy from evallanes.reporting.experiment import page as experiment_page
lazy from evallanes.reporting.sampling import page as sampling_page
lazy from evallanes.results.experiment import Experiment
lazy from evallanes.results.sampling import SamplingResult


class _RecordKind(NamedTuple):
    title: str
    record_class: type[Any]
    render_pages: Callable[[Any, Renderer], RecordPages]


def _load_record_kind(kind: str) -> _RecordKind:
    """Import only the modules of `kind`."""
    if kind == EXPERIMENTS_DIRECTORY:
        return _RecordKind("Experiment", Experiment, experiment_page.render_experiment_pages)
    return _RecordKind("Sampling", SamplingResult, sampling_page.render_sampling_pages)


def publish_record(project: Project, kind: str, record: object) -> Path:
    """Add the pages of the stored `record` of `kind` to the report of `project`, and return its index path.

    The run's files are carried over unchanged.
    """
    with Store(project.state_directory), build_report(project) as builder:
        _carry_over_latest_run(builder)
        # Round-trip the record through JSON, so that a page rebuilt from the store is byte-identical.
        pages = _write_record(builder, kind, deserialize_json(type(record), to_json(record)))
        if builder.previous_manifest:
            _carry_over_other_records(
                builder, builder.previous_manifest.parts, kind, _get_record_directory(kind, pages)
            )
        else:
            write_records(builder, project)
        builder.add_earlier_runs(builder.carry_over_run)
    return project.report_directory / _get_record_directory(kind, pages) / "index.html"


def write_records(builder: ReportBuilder, project: Project) -> None:
    """Render the latest records of each kind from the stores of `project` into `builder`."""
    for kind in (EXPERIMENTS_DIRECTORY, SAMPLINGS_DIRECTORY):
        if (project.state_directory / kind).is_dir():
            for record in read_records(
                project.state_directory / kind, _load_record_kind(kind).record_class, limit=MAX_HISTORY_ENTRIES
            ):
                _write_record(builder, kind, record)


def _carry_over_latest_run(builder: ReportBuilder) -> None:
    if (
        builder.previous_manifest
        and (latest := builder.previous_manifest.latest)
        and builder.staging.carry_over_section(latest, "")
    ):
        builder.staging.manifest.github_run_id = builder.previous_manifest.github_run_id
        try:
            builder.history = deserialize_json(History, (builder.previous_directory / "history.json").read_bytes())
        except OSError, ValueError:
            builder.history = History()


def _carry_over_other_records(
    builder: ReportBuilder, sections: list[ReportSection], kind: str, new_directory: str
) -> None:
    """Carry over the records in `sections`, except the one in `new_directory` and the oldest of `kind`."""
    records = [section for section in sections if section.link and section.folder != new_directory]
    same_kind = [section for section in records if section.folder.startswith(kind)]
    other_kinds = [section for section in records if not section.folder.startswith(kind)]
    same_kind.sort(key=_get_record_number, reverse=True)
    for section in (*same_kind[: MAX_HISTORY_ENTRIES - 1], *other_kinds):
        builder.staging.carry_over_section(section, section.folder)


def _write_record(builder: ReportBuilder, kind: str, record: object) -> RecordPages:
    title, _, render_pages = _load_record_kind(kind)
    pages = render_pages(record, builder.theme.renderer)
    directory, number = _get_record_directory(kind, pages), pages.number
    if all(section.folder != directory for section in builder.staging.manifest.parts):
        link = RecordLink(
            f"{directory}index.html", f"{title} #{number}", number, pages.started_at, pages.label, pages.headline
        )
        builder.staging.commit_section(
            builder.staging.write_files(
                ReportSection(directory, directory, link=link), encode_files(pages.files.items())
            )
        )
    return pages


def _get_record_directory(kind: str, pages: RecordPages) -> str:
    return f"{kind}/{pages.number}/"


def _get_record_number(section: ReportSection) -> int:
    return section.link.number if section.link else 0
