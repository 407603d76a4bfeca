"""Checks on the answer's text."""

from os.path import commonprefix
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from evallanes.checks.base import Check, Evidence, Missed
from evallanes.config.base import OneOrMore, Text, create_validation_error
from evallanes.parsing.normalization import normalize_pair
from evallanes.results.check_failures import CheckFailureCode


def _reject_blank(text: str) -> str:
    if not text.strip():
        raise create_validation_error("is empty, so it tests nothing", "Add the text to match.")
    return text


Phrase = Annotated[Text, AfterValidator(_reject_blank)]
Exact = Annotated[bool, Field(description="Compare code points, with no Unicode normalization.")]
IgnoreCase = Annotated[
    bool | Literal["lower"], Field(description="If true, fold case, so that ß equals ss. `lower` only lowercases.")
]
Trim = Annotated[bool, Field(description="Ignore leading and trailing whitespace.")]


class Equals(Check):
    """The answer equals this text."""

    text: Text
    ignore_case: IgnoreCase = False
    exact: Exact = False
    trim: Trim = True

    async def grade(self, evidence: Evidence) -> Missed | None:
        pair = normalize_pair(self.text, evidence.answer, exact=self.exact, ignore_case=self.ignore_case)
        expected, answer = map(str.strip, pair) if self.trim else pair
        if answer == expected:
            return None
        if answer.casefold() == expected.casefold():
            return Missed(CheckFailureCode.CASE_DIFFERS, (), self.text, evidence.answer)
        message_args = len(answer), len(expected), len(commonprefix([answer, expected])) + 1  # noqa: RUF071
        return Missed(CheckFailureCode.DIFFERS, message_args, self.text, evidence.answer)


class StartsWith(Check):
    """The answer starts with this text."""

    text: Phrase
    ignore_case: IgnoreCase = False
    exact: Exact = False
    trim: bool = Field(True, description="Ignore leading whitespace.")

    async def grade(self, evidence: Evidence) -> Missed | None:
        pair = normalize_pair(self.text, evidence.answer, exact=self.exact, ignore_case=self.ignore_case)
        expected, answer = map(str.lstrip, pair) if self.trim else pair
        if answer.startswith(expected):
            return None
        is_case_different = answer.casefold().startswith(expected.casefold())
        failure_code = CheckFailureCode.CASE_DIFFERS if is_case_different else CheckFailureCode.OTHER_PREFIX
        return Missed(failure_code, (), self.text, evidence.answer)


class Contains(Check):
    """The answer contains this text, or each of these texts."""

    text: OneOrMore[Phrase]
    ignore_case: IgnoreCase = False
    exact: Exact = False

    @property
    def finds_text(self) -> bool:
        return True

    async def grade(self, evidence: Evidence) -> Missed | None:
        for phrase in self.text:
            expected, answer = normalize_pair(phrase, evidence.answer, exact=self.exact, ignore_case=self.ignore_case)
            if expected not in answer:
                if expected.casefold() in answer.casefold():
                    return Missed(CheckFailureCode.CASE_DIFFERS, (), phrase, evidence.answer)
                return Missed(CheckFailureCode.ABSENT, (len(answer),), phrase, evidence.answer)
        return None


class ContainsAny(Contains):
    """The answer contains at least one of these texts."""

    async def grade(self, evidence: Evidence) -> Missed | None:
        for phrase in self.text:
            expected, answer = normalize_pair(phrase, evidence.answer, exact=self.exact, ignore_case=self.ignore_case)
            if expected in answer:
                return None
        message_args = len(evidence.answer), len(self.text)
        return Missed(CheckFailureCode.NONE_PRESENT, message_args, " or ".join(self.text), evidence.answer)


class NotContains(Check):
    """The answer contains none of these texts."""

    is_negative = True

    text: OneOrMore[Phrase]
    ignore_case: IgnoreCase = False
    exact: Exact = False

    @property
    def forbids_text(self) -> bool:
        return True

    async def grade(self, evidence: Evidence) -> Missed | None:
        for phrase in self.text:
            forbidden, answer = normalize_pair(phrase, evidence.answer, exact=self.exact, ignore_case=self.ignore_case)
            if (index := answer.find(forbidden)) >= 0:
                return Missed(CheckFailureCode.PRESENT, (index + 1,), f"no {phrase}", evidence.answer)
        return None
