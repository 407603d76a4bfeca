"""Parses a run's options from flags, environment variables and the lane file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import IntEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from evallanes.common.errors import DiagnosticCollector, InvalidSettingError, SourceLocation, suggest_name
from evallanes.config.base import Settings, create_validation_error, filter_valid_options, parse_settings
from evallanes.config.lane import DEFAULT_CAP_USD, Cap, Concurrency, Lane
from evallanes.config.suite import Repeats
from evallanes.parsing.yaml_loader import Node
from evallanes.results.lane import LaneName
from evallanes.results.run import MAX_SHARDS
lazy from evallanes.faults.registry import FAULTS

CAP_VARIABLE = "EVALLANES_MAX_COST_USD"
DATE_VARIABLE = "EVALLANES_DATE"
OTLP_VARIABLE = "EVALLANES_OTLP_ENDPOINT"
RUN_ID_VARIABLE = "EVALLANES_RUN_ID"
_EXCLUSIVE_FLAGS = {"last-failed": ("resume", "shard"), "watch": ("resume", "shard", "plan", "json")}
_OTLP_MODULES = ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")


def resolve_faults(
    option_faults: Mapping[str, SourceLocation],
    lane_faults: Mapping[str, SourceLocation],
    diagnostics: DiagnosticCollector,
) -> list[str]:
    """Validate the fault names, and return `option_faults`, else `lane_faults`, else all built-in faults."""
    for name, location in (*lane_faults.items(), *option_faults.items()):
        try:
            if FAULTS.find_class(name) is None:
                diagnostics.add(location, f"unknown fault '{name}'", suggest_name(name, FAULTS.list_names()))
        except InvalidSettingError as error:
            diagnostics.items.append(error.to_diagnostic(location))
    return list(option_faults or lane_faults or FAULTS.built_in)


def check_history_directory(directory: str | None, diagnostics: DiagnosticCollector) -> None:
    """Report a history `directory` that cannot be written. It need not exist yet."""
    if directory:
        path = Path(directory).absolute()
        nearest_existing = next(ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor))
        if not (nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK | os.X_OK)):
            diagnostics.add(
                SourceLocation(directory), "the history cannot be written here", "Name a writable or new directory."
            )


def read_pinned_date(diagnostics: DiagnosticCollector) -> date | None:
    """Return the UTC date in EVALLANES_DATE, or None if it is unset or invalid."""
    if not (text := os.environ.get(DATE_VARIABLE, "").strip()):
        return None
    try:
        timestamp = datetime.fromisoformat(text)
        return (timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp).date()
    except ValueError, OverflowError:
        diagnostics.add(SourceLocation(DATE_VARIABLE), "this is not a date", "Write it like 2027-01-31.")
        return None


def read_run_id(diagnostics: DiagnosticCollector) -> str | None:
    """Return the value of EVALLANES_RUN_ID, or None if it is unset."""
    text = os.environ.get(RUN_ID_VARIABLE, "").strip()
    if not re.fullmatch(r"[\w.-]{0,100}", text, re.ASCII):
        diagnostics.add(
            SourceLocation(RUN_ID_VARIABLE), "this is not an id", "Use up to 100 letters, digits, '.', '-' and '_'."
        )
    return text or None


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise create_validation_error(
            "must be I/N, with I from 1 to N", f"Write it like 2/4. N is at most {MAX_SHARDS:,}."
        )
    return int(match[1]), int(match[2])


class RunOptions(Settings):
    """The validated values of `RUN_FLAGS`."""

    lane: LaneName = LaneName.DETERMINISTIC
    candidate: list[str] = []
    case: list[str] = []
    tag: list[str] = []
    limit: int | None = Field(None, gt=0)
    repeats: Repeats | None = None
    concurrency: Concurrency | None = None
    max_cost: Cap | None = Field(None, alias="max-cost")
    seed: int | None = Field(None, ge=0, lt=2**53)
    fault: list[str] = []
    shard: Annotated[tuple[int, int], BeforeValidator(_parse_shard)] | None = None
    history: str | None = Field(None, min_length=1)
    print_plan: bool = Field(False, alias="plan")
    record: bool = False
    resume: bool = False
    last_failed: bool = Field(False, alias="last-failed")
    watch: bool = False
    print_json: bool = Field(False, alias="json")

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any], prefix: str, diagnostics: DiagnosticCollector) -> Self:
        """Parse `flags`, reporting and dropping invalid values. `prefix` precedes option names in messages."""
        valid_flags = filter_valid_options(cls, flags, prefix, diagnostics)
        if valid_flags.get("record") and not LaneName(valid_flags.setdefault("lane", LaneName.LIVE)).is_live:
            diagnostics.add(SourceLocation(f"{prefix}record"), "recording needs the live lane", f"Remove {prefix}lane.")
        for name, other_names in _EXCLUSIVE_FLAGS.items():
            for other_name in filter(valid_flags.get, other_names if valid_flags.get(name) else ()):
                message = f"this cannot be combined with {prefix}{other_name}"
                diagnostics.add(SourceLocation(prefix + name), message, "Remove one of them.")
        return cls.model_validate(valid_flags)


class CapSource(IntEnum):
    """Where a cap was set, in ascending precedence."""

    DEFAULT = 0
    LANE = 1
    VARIABLE = 2
    OPTION = 3


@dataclass(frozen=True, slots=True)
class ResolvedCap:
    """A cost cap and its source."""

    usd: float
    source: CapSource


def resolve_cap(options: RunOptions, lane: Lane, diagnostics: DiagnosticCollector) -> ResolvedCap:
    """Return the cap from `options`, else EVALLANES_MAX_COST_USD, else `lane`, else the default."""
    if options.max_cost:
        return ResolvedCap(options.max_cost, CapSource.OPTION)
    if value := os.environ.get(CAP_VARIABLE, "").strip():
        with diagnostics.collect_errors():
            usd = parse_settings(RunOptions, Node({"max-cost": value}, SourceLocation(CAP_VARIABLE))).max_cost
            assert usd
            return ResolvedCap(usd, CapSource.VARIABLE)
    if lane.max_cost_usd:
        return ResolvedCap(lane.max_cost_usd, CapSource.LANE)
    return ResolvedCap(DEFAULT_CAP_USD, CapSource.DEFAULT)


def get_otlp_endpoint() -> str:
    """Return the value of EVALLANES_OTLP_ENDPOINT, or an empty string."""
    return os.environ.get(OTLP_VARIABLE, "").strip()


def check_otlp_endpoint(diagnostics: DiagnosticCollector) -> None:
    """Report an invalid OTLP endpoint, or a missing `otel` extra if an endpoint is set."""
    if not get_otlp_endpoint():
        return
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", get_otlp_endpoint()):
        diagnostics.add(
            SourceLocation(OTLP_VARIABLE), "this is not a plain HTTP URL", "Write it like http://localhost:4318."
        )
    try:
        is_installed = all(map(find_spec, _OTLP_MODULES))
    except ModuleNotFoundError:
        is_installed = False
    if not is_installed:
        diagnostics.add(
            SourceLocation(OTLP_VARIABLE), "exporting spans needs an extra", "Run: pip install 'evallanes[otel]'"
        )
