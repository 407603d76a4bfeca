"""The `regex` check."""

import asyncio
import re
from contextlib import suppress
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from evallanes.checks.base import Check, Evidence, GraderError, Missed
from evallanes.checks.text import Exact, Phrase
from evallanes.config.base import create_validation_error
from evallanes.parsing.ecma_patterns import split_code_units, translate_flagless_pattern
from evallanes.parsing.normalization import normalize_pattern
from evallanes.parsing.patterns import (
    MAX_MATCH_SECONDS,
    TOO_LARGE_HINT,
    TOO_LARGE_MESSAGE,
    InvalidPatternError,
    PatternTooLargeError,
    compile_pattern,
)
from evallanes.results.check_failures import CheckFailureCode

_MAX_BLOCKING_SECONDS = 0.002
# The idioms for "does not contain": `^(?!.*text)` and `^((?!text).)*$`, after optional flags.
_NEGATIVE_PATTERN = re.compile(r"(?:\(\?[a-z]+\))?(?:\^|\\A)(?:\((?:\?:)?)?\(\?!")


def _validate_pattern(pattern: str, *, is_javascript: bool) -> None:
    try:
        compile_pattern(translate_flagless_pattern(pattern) if is_javascript else pattern)
    except PatternTooLargeError:
        raise create_validation_error(TOO_LARGE_MESSAGE, TOO_LARGE_HINT) from None
    except InvalidPatternError:
        hint = "Fix the syntax. For literal text, use `contains`, or {{ value | regex_escape }}."
        raise create_validation_error("is not a valid regular expression", hint) from None


async def search_pattern(
    pattern: str, text: str, *, ignore_case: bool = False, exact: bool = False, is_javascript: bool = False
) -> bool:
    """Return whether `pattern` matches in `text`. Raises `GraderError` on a timeout."""
    pattern, normalize = normalize_pattern(pattern, exact=exact)
    text = normalize(text)
    if is_javascript:
        pattern, text = translate_flagless_pattern(pattern), split_code_units(text)
    find = compile_pattern(pattern, ignore_case=ignore_case).search
    with suppress(TimeoutError):  # Most searches take less time than the switch to a thread.
        return bool(find(text, timeout=_MAX_BLOCKING_SECONDS))
    try:
        return bool(await asyncio.to_thread(find, text, concurrent=True, timeout=MAX_MATCH_SECONDS))
    except TimeoutError:
        raise GraderError(f"the pattern took more than {MAX_MATCH_SECONDS} s; remove its nested quantifiers") from None


class Regex(Check):
    """This regular expression matches somewhere in the answer."""

    pattern: Phrase
    ignore_case: bool = False
    exact: Exact = False
    # Stored results of negative checks are keyed by the `repr`.
    syntax: Literal["python", "javascript"] = Field(
        "python", repr=False, description="The dialect. `javascript` is that of a RegExp without flags."
    )

    @model_validator(mode="after")
    def _validate_syntax(self) -> Self:
        try:
            _validate_pattern(self.pattern, is_javascript=self.syntax == "javascript")
        except ValueError as error:  # Report it at `pattern`, which is validated before `syntax` is known.
            details = InitErrorDetails(type="value_error", loc=("pattern",), input=self.pattern, ctx={"error": error})
            raise ValidationError.from_exception_data("Regex", [details]) from None
        return self

    @property
    def forbids_text(self) -> bool:
        return bool(_NEGATIVE_PATTERN.match(self.pattern))

    @property
    def finds_text(self) -> bool:
        return not self.forbids_text

    @property
    def requires_output(self) -> bool:
        return not self.forbids_text

    async def grade(self, evidence: Evidence) -> Missed | None:
        if await search_pattern(
            self.pattern,
            evidence.answer,
            ignore_case=self.ignore_case,
            exact=self.exact,
            is_javascript=self.syntax == "javascript",
        ):
            return None
        return Missed(CheckFailureCode.NO_MATCH, (len(evidence.answer),), self.pattern, evidence.answer)
