"""Scores an approved log for a sampling request."""

from contextlib import closing
from copy import replace
from pathlib import Path

from evallanes.checks.base import SharedResources
from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.config.project import Project
from evallanes.parsing.yaml_writer import dump_yaml
from evallanes.reporting.output.records import publish_record
from evallanes.results.sampling import SamplingResult
from evallanes.sampling.export_yaml import rebase_check_paths
from evallanes.sampling.logs.reader import LogReader
from evallanes.sampling.options import load_sampling_options
from evallanes.sampling.private_details import PrivateDetails
from evallanes.sampling.run import run_sampling
from evallanes.store.records import SAMPLINGS_DIRECTORY
from evallanes.workspace.requests import SamplingRequest
from evallanes.workspace.worker import logs
from evallanes.workspace.worker.approval import Approval


def sample_log(
    project: Project, approval: Approval, request: SamplingRequest, cap_usd: float, job_path: Path
) -> SamplingResult:
    """Run `request` under `cap_usd`, with its criteria file in the directory `job_path`. Raises `InputError`."""
    criteria_path = job_path / "criteria.yaml"
    criteria_path.write_text(dump_yaml(_merge_criteria(project, approval, request, job_path)))
    files, judge = logs.find_log_files(project, approval, request.log), logs.get_judge_model(project, approval)
    try:
        with closing(SharedResources(project)) as resources:
            options = load_sampling_options(resources, files, criteria_path, {"judge": judge}, str(cap_usd), None)
            reader = LogReader(
                options.settings.fields,
                options.settings.dates,
                None,
                skips_bad_lines=request.skip_bad_lines,
                collects_context=bool(options.log_checks),
            )
            sampling, _ = run_sampling(options, reader, PrivateDetails(is_displayed=False), retains_failures=False)
    except InputError as error:
        criteria_name = project.get_text_file(criteria_path).name
        raise InputError(*(_adapt_diagnostic(item, criteria_name) for item in error.diagnostics)) from None
    publish_record(project, SAMPLINGS_DIRECTORY, sampling)
    return sampling


def _merge_criteria(project: Project, approval: Approval, request: SamplingRequest, job_path: Path) -> object:
    """Return the operator's criteria file with the overrides of `request`, as a document for `job_path`."""
    overrides = {key: value for key in ("criteria", "models", "latest") if (value := getattr(request, key))}
    criteria = (
        logs.load_criteria(project, approval)
        .model_copy(update=overrides)
        .model_dump(
            mode="json",
            exclude_unset=True,
            exclude_none=True,
            exclude={"expect", "drafted"} if request.criteria else {"expect"},
        )
    )
    source = logs.find_criteria_file(project, approval)
    if source and not request.criteria and (entries := logs.load_check_entries(project, approval)):
        criteria["expect"] = [rebase_check_paths(entry.value, source.parent, job_path) for entry in entries]
    return criteria


def _adapt_diagnostic(diagnostic: Diagnostic, criteria_name: str) -> Diagnostic:
    """Remove the references to flags and to the generated file `criteria_name`, which the workspace does not have."""
    hint = diagnostic.hint.replace("add --skip-bad-lines", 'start again with "Skip lines that cannot be read"')
    location = SourceLocation("the criteria") if diagnostic.location.file == criteria_name else diagnostic.location
    return replace(diagnostic, location=location, hint=hint)
