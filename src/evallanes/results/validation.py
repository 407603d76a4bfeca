"""The report of `evallanes check`. It contains no prompt, model text or API key, so it is publishable."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from evallanes.results.lane import LaneName
from evallanes.results.trial import TrialResult

ValidationCategory = Literal["manifest", "files", "programs", "credentials", "sandbox", "prices", "solutions"]
VALIDATION_CATEGORIES: tuple[ValidationCategory, ...] = get_args(ValidationCategory)


@dataclass(frozen=True, slots=True)
class ValidationDiagnostic:
    """A diagnostic without its private detail. `check` is its category, and `mend` its hint."""

    check: ValidationCategory
    file: str
    line: int | None
    message: str
    mend: str


@dataclass(slots=True)
class ValidatedCandidate:
    """A candidate, with the program and sandboxes that it would use."""

    id: str
    file: str
    agent: str
    model: str | None
    digest: str | None = None
    """The digest of its settings and files. None if they are invalid."""
    program: str | None = None
    """The agent's program, with its version if the program reports one."""
    sandboxes: list[str] = field(default_factory=list)
    network_note: str | None = None
    """Set if the agent's program can bypass the gateway on this machine."""


@dataclass(slots=True)
class ValidatedScenario:
    """A scenario's notes and the results of its dry runs."""

    suite: str
    id: str
    notes: list[str]
    rows: int
    """The number of rows on which the reference solution was run."""
    oracle_passed: int = 0
    nop_failed: int = 0


@dataclass(slots=True)
class ValidationReport:
    """The output of `evallanes check --json`."""

    version: Literal[1]
    ok: bool
    lane: LaneName
    problems: list[ValidationDiagnostic]
    digests: dict[str, str]
    """By candidate id. If two files define one id differently, the later key is FILE::ID."""
    candidates: list[ValidatedCandidate]
    scenarios: list[ValidatedScenario]
    """Only the scenarios that have notes or a reference solution."""
    trial: TrialResult | None
