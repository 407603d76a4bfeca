"""Encodes a child's record for the server: removes what must stay on the worker, and compresses the rest."""

import re
import zlib
from copy import replace
from pathlib import PurePosixPath

from pydantic_core import to_json

from evallanes.common.errors import Diagnostic
from evallanes.common.text import escape_control_characters
from evallanes.gateway.redaction import SecretRedactor
from evallanes.parsing.text_file import MEBIBYTE
from evallanes.results.run import Results
from evallanes.results.sampling import SamplingResult
from evallanes.results.trial import TrialResult
from evallanes.results.validation import ValidationReport
from evallanes.store.database import deserialize_json
from evallanes.workspace.capabilities import MAX_PROBLEM_CHARACTERS, Problem

ChildRecord = Results | SamplingResult | ValidationReport
_MAX_RECORD_BYTES = 1024 * MEBIBYTE
_EXTERNAL_DIRECTORY = re.compile(r"""(?<![^\s'"(=\[])(?:~|\.\.)?/(?:[^\s'"/]+/)+""")


def encode_record(record: ChildRecord) -> bytes:
    """Return `record` as compressed JSON, without model text or paths outside the project."""
    return zlib.compress(to_json(_strip_private_data(record)))


def decode_record[RecordT: (Results, SamplingResult, ValidationReport)](
    record_type: type[RecordT], data: bytes | None
) -> RecordT | None:
    """Decode `data`; return None unless it is a complete, valid `record_type`."""
    try:
        return deserialize_json(record_type, zlib.decompressobj().decompress(data or b"", _MAX_RECORD_BYTES))
    except ValueError, zlib.error:
        return None


def build_problem(diagnostic: Diagnostic) -> Problem:
    """Return `diagnostic` without its private detail, credentials and paths outside the project."""
    redact, location = SecretRedactor(()), diagnostic.location

    def sanitize_text(text: str) -> str:
        return escape_control_characters(redact(_strip_external_directories(text)))[:MAX_PROBLEM_CHARACTERS]

    return Problem(
        location=sanitize_text(str(replace(location, file=_strip_external_path(location.file)))),
        message=sanitize_text(diagnostic.message),
        hint=sanitize_text(diagnostic.hint),
    )


def _strip_private_data(record: ChildRecord) -> ChildRecord:
    """Remove private data from `record`. A path outside the project is reduced to its file name."""
    if isinstance(record, Results):
        scenarios = [
            replace(
                scenario,
                file=_strip_external_path(scenario.file),
                included_by=scenario.included_by and _strip_external_path(scenario.included_by),
            )
            for scenario in record.run.scenarios
        ]
        trials = list(map(_strip_model_text, record.trials))
        return Results(1, replace(record.run, scenarios=scenarios, trend=None), trials)
    if isinstance(record, SamplingResult):
        record.logs.files = [PurePosixPath(name).name for name in record.logs.files]
        for criterion in (criterion for cohort in record.cohorts for criterion in cohort.criteria):
            criterion.failures = [PurePosixPath(location).name for location in criterion.failures]
        record.movement = None  # Relative to the samplings in the worker's store.
        return record
    diagnostics = [
        replace(
            diagnostic,
            file=_strip_external_path(diagnostic.file),
            message=_strip_external_directories(diagnostic.message),
            mend=_strip_external_directories(diagnostic.mend),
        )
        for diagnostic in record.problems
    ]
    candidates = [
        replace(
            candidate,
            file=_strip_external_path(candidate.file),
            program=candidate.program and _strip_external_directories(candidate.program),
        )
        for candidate in record.candidates
    ]
    trial = record.trial and _strip_model_text(record.trial)
    return replace(record, problems=diagnostics, candidates=candidates, trial=trial)


def _strip_model_text(trial: TrialResult) -> TrialResult:
    """Remove the model text that the suite's `publish` setting allows in a report."""
    checks = tuple(replace(check, published_reason=None) for check in trial.checks)
    return replace(trial, published_answer=None, checks=checks)


def _strip_external_path(file: str) -> str:
    return PurePosixPath(file).name if file.startswith(("/", "../")) else file


def _strip_external_directories(text: str) -> str:
    return _EXTERNAL_DIRECTORY.sub(".../", text)
