"""Input errors with their locations and hints, and redaction of exception messages in CI."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
lazy import difflib

from msgspec import Struct

from evallanes.common.text import escape_control_characters, format_count

MAX_LISTED_DIAGNOSTICS = 100
RECIPIENTS_VARIABLE = "EVALLANES_TRANSCRIPT_RECIPIENTS"
_MAX_NAMES_SUGGESTED = 30
# Other tools' names for the keys and checks whose list is too long to print.
_SYNONYMS = {
    "name": "id",
    **dict.fromkeys(("assert", "assertions", "checks", "evaluators", "scorers"), "expect"),
    **dict.fromkeys(("question", "query"), "prompt"),
    **dict.fromkeys(("includes", "icontains"), "contains"),
    **dict.fromkeys(("llm-rubric", "llm_rubric", "llm_judge", "rubric", "g-eval"), "judge"),
}


def is_private_output_allowed() -> bool:
    """Return whether prompts and answers may be stored and printed: only when `CI` is unset, as CI logs are public."""
    return not os.environ.get("CI")


def is_archive_enabled() -> bool:
    """Return whether runs write encrypted transcripts. An unset GitHub variable arrives as an empty string."""
    return bool(os.environ.get(RECIPIENTS_VARIABLE, "").strip())


class SourceLocation(Struct, frozen=True):
    """Where a value was defined."""

    file: str
    """A path relative to the project root, or the name of the option or environment variable that supplied the value.
    """
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class DiagnosticCode(Enum):
    """The kinds of diagnostic that code branches on, so that no branch depends on message text."""

    NO_CHECKS = auto()
    TEMPLATE_LIMIT = auto()
    UNKNOWN_PRICE = auto()
    UNREADABLE_FILE = auto()


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One input error. `message` says what is wrong and `hint` how to fix it; both may be published."""

    location: SourceLocation
    message: str
    hint: str
    private: str = ""
    """Detail that may quote a prompt or a dataset cell. It is displayed only when `CI` is unset."""
    code: DiagnosticCode | None = None

    def __str__(self) -> str:
        detail = f" ({self.private})" if self.private and is_private_output_allowed() else ""
        return escape_control_characters(f"{self.location}: {self.message}{detail}. {self.hint}")


class InputError(Exception):
    """Invalid input, detected before any trial ran or any money was spent."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__()
        self.diagnostics = list(dict.fromkeys(diagnostics))

    def __str__(self) -> str:
        count = len(self.diagnostics)
        lines = [str(diagnostic) for diagnostic in self.diagnostics[:MAX_LISTED_DIAGNOSTICS]]
        if count > MAX_LISTED_DIAGNOSTICS:
            lines.append(f"... and {count - MAX_LISTED_DIAGNOSTICS:,} more.")
        return "\n".join([*lines, f"{format_count(count, 'problem')}; nothing ran and nothing was spent."])


class InvalidSettingError(Exception):
    """An invalid setting, raised by code that does not know the setting's location. `key` names it, if known."""

    def __init__(
        self, message: str, hint: str, *, key: str | None = None, private: str = "", code: DiagnosticCode | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.key = key
        self.private = private

    def to_diagnostic(self, location: SourceLocation) -> Diagnostic:
        """Return this error as a diagnostic at `location`."""
        return Diagnostic(location, self.message, self.hint, self.private, self.code)


class DiagnosticCollector:
    """Collects diagnostics, so that one pass reports all input errors."""

    def __init__(self) -> None:
        self.items: list[Diagnostic] = []

    def add(
        self,
        location: SourceLocation,
        message: str,
        hint: str,
        private: str = "",
        *,
        code: DiagnosticCode | None = None,
    ) -> None:
        """Append a diagnostic. The parameters are the fields of `Diagnostic`."""
        self.items.append(Diagnostic(location, message, hint, private, code))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Suppress an `InputError` raised in the block, and collect its diagnostics."""
        try:
            yield
        except InputError as error:
            self.items += error.diagnostics

    def raise_if_any(self) -> None:
        """Raise `InputError` if any diagnostic was collected."""
        if self.items:
            raise InputError(*self.items)


def build_unset_variable_diagnostic(location: SourceLocation, name: str, qualifier: str = "the") -> Diagnostic:
    """Report that the environment variable `name` is not set. `qualifier` starts the message, as in "the judge's"."""
    return Diagnostic(location, f"{qualifier} environment variable {name} is not set", "Export it.")


def find_close_match(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the entry of `valid_names` that `name` is probably a misspelling of, if there is one."""
    return next(iter(difflib.get_close_matches(name.lower(), list(valid_names), n=1, cutoff=0.7)), None)


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: its closest match in `valid_names`, or else a list of them."""
    unique_names = list(dict.fromkeys(valid_names))
    if close_match := find_close_match(name, unique_names):
        return f"Did you mean '{close_match}'?"
    if not unique_names:
        return "None are defined."
    ellipsis = ", ..." if len(unique_names) > _MAX_NAMES_SUGGESTED else ""
    if ellipsis and (synonym := _SYNONYMS.get(name.lower())) in unique_names:
        return f"Did you mean '{synonym}'?"
    return f"Use one of: {', '.join(unique_names[:_MAX_NAMES_SUGGESTED])}{ellipsis}."


_REDACTED_MESSAGE = "{}. The message is omitted in CI, as it may quote a prompt or an answer. Rerun with CI unset."


class RedactedError(Exception):
    """Replaces an exception whose message may contain private text."""


@contextmanager
def redact_exceptions(*publishable_types: type[Exception]) -> Iterator[None]:
    """When `CI` is set, remove the messages of exceptions raised in the block or logged by asyncio.

    `InputError` and `publishable_types` propagate unchanged.
    """
    if is_private_output_allowed():
        yield
        return
    asyncio_logger = logging.getLogger("asyncio")
    asyncio_logger.addFilter(_redact_log_record)
    try:
        yield
    except Exception as error:
        if isinstance(error, (InputError, *publishable_types)):
            raise
        raise _create_redacted_error(error) from None
    finally:
        asyncio_logger.removeFilter(_redact_log_record)


def _create_redacted_error(error: BaseException) -> RedactedError:
    return RedactedError(_REDACTED_MESSAGE.format(type(error).__name__)).with_traceback(error.__traceback__)


def _redact_log_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = "Unhandled error in the event loop", ()
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_info = RedactedError, _create_redacted_error(error), error.__traceback__
    return True
