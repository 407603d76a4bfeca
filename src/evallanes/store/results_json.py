"""Writes `results.json`, the portable record of a run, and reads it back as untrusted input."""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import MISSING, dataclass, fields
from datetime import date
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from msgspec import UNSET, Raw, defstruct
from pydantic import ValidationError
from pydantic_core import to_json

from evallanes.common.json_codec import encode_json
from evallanes.parsing.text_file import MEBIBYTE
from evallanes.results.run import MAX_SHARDS, Results, RunSummary
from evallanes.results.scorecard import Scorecard
from evallanes.results.trace import TraceSummary
from evallanes.results.trial import CheckResult, TrialResult, Usage
from evallanes.store.database import deserialize_json

MAX_BYTES = 2048 * MEBIBYTE
MAX_DETAILED_TRIALS = 10_000
_MAX_SHARED_RECORDS = 1000
_FILE_PREFIX, _FILE_SUFFIX = b'{"format": 1,\n', b"\n]}\n"
_NOT_FINITE = re.compile(rb'(?<!\\)":(?:NaN|-?Infinity)')


class InvalidResultsFileError(Exception):
    """A file is not a valid `results.json`. The message follows the file's name and never quotes its content."""


@dataclass(slots=True)
class _Header:
    format: Literal[1]
    run: RunSummary


def iter_results_json(results: Results) -> Iterator[bytes]:
    """Yield `results` as JSON chunks, with one trial per line so that two runs can be compared with diff."""
    yield _FILE_PREFIX + b' "run": %s,\n' % to_json(results.run)
    for name in ("statistics", "metrics", "confusion_matrices", "tags", "changes", "history"):
        yield b' "%s": %s,\n' % (name.encode(), to_json(getattr(results, name)))
    yield b' "trials": ['
    encode_trial = encode_json if len(results.trials) <= MAX_DETAILED_TRIALS else _create_compact_encoder()
    for start in range(0, len(results.trials), 1000):
        yield (b",\n" if start else b"\n") + b",\n".join(map(encode_trial, results.trials[start : start + 1000]))
    yield _FILE_SUFFIX


def trim_passing_traces(results: Results) -> None:
    """If `results` is large, keep only the verdict and counts of each passing trace. The store has the rest."""
    if len(results.trials) <= MAX_DETAILED_TRIALS:
        return
    for trial in results.trials:
        if (trace := trial.trace) and trial.outcome == "pass":
            trace.sha256, trace.channels, trace.dispositions, trace.lineage = None, (), (), ()


def _create_compact_encoder() -> Callable[[TrialResult], bytes]:
    """Return an encoder that omits a trial's default values, except `cost_usd` and `checks`."""
    convert_trial = _create_converter(TrialResult, required_names=("cost_usd", "checks"))
    convert_usage, convert_trace = map(_create_converter, (Usage, TraceSummary))
    convert_check, convert_scorecard = map(_create_shared_encoder, (CheckResult, Scorecard))

    def encode_trial(trial: TrialResult) -> bytes:
        compact = convert_trial(trial)
        compact.checks = list(map(convert_check, trial.checks))
        compact.usage = trial.usage and convert_usage(trial.usage)
        compact.trace = trial.trace and convert_trace(trial.trace)
        compact.scorecard = trial.scorecard and convert_scorecard(trial.scorecard)
        if trial.judge_cost_usd == 0:
            compact.judge_cost_usd = UNSET
        if trial.user_cost_usd == 0:
            compact.user_cost_usd = UNSET
        return encode_json(compact)

    return encode_trial


def _create_shared_encoder(record_type: type) -> Callable[[Any], Raw]:
    """Return an encoder for a `record_type` that many trials share. Its records must outlive it."""
    convert = _create_converter(record_type)
    encoded_by_id: dict[int, Raw] = {}

    def encode_record(record: Any) -> Raw:
        if (encoded := encoded_by_id.get(id(record))) is None:
            if len(encoded_by_id) >= _MAX_SHARED_RECORDS:
                encoded_by_id.clear()
            encoded = encoded_by_id[id(record)] = Raw(encode_json(convert(record)))
        return encoded

    return encode_record


def _create_converter(record_type: type, required_names: Collection[str] = ()) -> Callable[[Any], Any]:
    """Return a function that copies a `record_type` to a struct, which encodes twice as fast as with pydantic.

    The struct omits each field outside `required_names` that has its default. It compares by identity, so not floats.
    """
    defaults = {
        field.name: UNSET if field.default is MISSING or field.name in required_names else field.default
        for field in fields(record_type)
    }
    struct = defstruct("Compact", [(name, Any, default) for name, default in defaults.items()], omit_defaults=True)
    get_values = attrgetter(*defaults)
    return lambda record: struct(*get_values(record))


def read_results(path: Path, *, allow_missing_shards: bool = False) -> Results:
    """Read and validate the file at `path`. Raises `InvalidResultsFileError`.

    With `allow_missing_shards`, a merged run that reports merge problems may have fewer trials than planned.
    """
    results = _read_file(Results, path)
    run = results.run
    scenarios = {(scenario.suite, scenario.id) for scenario in run.scenarios}
    candidates = {candidate.id for candidate in run.candidates}
    if len(results.trials) != run.planned and not (allow_missing_shards and run.merge_problems):
        raise InvalidResultsFileError(f"contains {len(results.trials):,} of its {run.planned:,} planned trials")
    if (shard := run.shard) and not (
        1 <= shard.index <= shard.count <= MAX_SHARDS
        and len(shard.ranks) == run.planned
        and all(0 <= rank < shard.run_planned for rank in shard.ranks)
    ):
        raise InvalidResultsFileError("has an invalid shard index, count or ranks")
    total = sum((trial.seconds or 0) + (trial.cost_usd or 0) for trial in results.trials)
    if not math.isfinite(total) or _NOT_FINITE.search(to_json([run, results.statistics, results.history])):
        raise InvalidResultsFileError("contains a number that is not finite")
    for trial in results.trials:
        if (trial.suite, trial.scenario) not in scenarios or trial.candidate not in candidates:
            raise InvalidResultsFileError("contains a trial that its run did not plan")
        for check in trial.checks:
            if check.miss and len(check.figures) < check.miss.message_template.count("{"):
                raise InvalidResultsFileError("contains a failed check with missing 'figures'")
    changes = [*results.changes.first_failing, *results.changes.first_passing] if results.changes else []
    if not all(0 <= change.trial < len(results.trials) for change in changes):
        raise InvalidResultsFileError("lists a changed trial that it does not contain")
    return results


def read_summary(path: Path) -> RunSummary:
    """Read the run summary from `path`. Raises `InvalidResultsFileError`.

    The trials are not parsed if the file is complete and has the layout that `iter_results_json` writes.
    """
    return _read_file(_Header, path).run


def _read_file[ReadT: (_Header, Results)](record_type: type[ReadT], path: Path) -> ReadT:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InvalidResultsFileError(f"exceeds the limit of {MAX_BYTES // MEBIBYTE:,} MiB")
        header = _read_header(path) if record_type is _Header else None
        record = deserialize_json(record_type, header or _decode_if_not_utf8(path.read_bytes()))
        for day in (record.run.day, record.run.started_at[:10]):
            date.fromisoformat(day)
    except OSError as error:
        raise InvalidResultsFileError(f"cannot be read: {error.strerror}") from None
    except ValueError as error:
        is_json = not isinstance(error, ValidationError) or error.errors()[0]["type"] != "json_invalid"
        raise InvalidResultsFileError(
            "is not a results.json of format 1" if is_json else "is truncated or is not JSON"
        ) from None
    return record


def _decode_if_not_utf8(content: bytes) -> bytes | str:
    """Decode `content` unless it is plain UTF-8: PowerShell's `>` writes a byte-order mark or UTF-16."""
    encoding = json.detect_encoding(content)
    return content if encoding == "utf-8" else content.decode(encoding)


def _read_header(path: Path) -> bytes | None:
    with path.open("rb") as file:
        if file.read(len(_FILE_PREFIX)) != _FILE_PREFIX:
            return None
        run_line = file.readline()
        file.seek(-len(_FILE_SUFFIX), os.SEEK_END)
        return (
            _FILE_PREFIX + run_line[:-2] + b"}" if run_line.endswith(b"},\n") and file.read() == _FILE_SUFFIX else None
        )
