"""The `number` check."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evallanes.checks.base import Check, Evidence, Missed
from evallanes.common.text import SemicolonCell, to_text
from evallanes.config.base import create_validation_error
from evallanes.parsing.numbers import find_last_number, parse_number
from evallanes.results.check_failures import CheckFailureCode

_ANSWER_SEPARATOR = "####"
_DECIMAL_COMMA = re.compile(r"(?<![\d,])0,\d|\d{4},\d|[. ]\d{3},\d|,(?:\d\d?|\d{4,})(?![\d,])")


def _parse_expected(value: Any) -> Fraction:
    if isinstance(value, SemicolonCell):
        if value.is_ambiguous:
            raise create_validation_error(
                "has a comma that could mark decimals or thousands", "Write it like 1234, or like 1.234."
            )
        value = value.normalize_decimal_separator()
    # Datasets in the style of GSM8K put the expected number after a worked solution.
    text = to_text(value).rpartition(_ANSWER_SEPARATOR)[2].strip()
    if (number := parse_number(text)) is None:
        raise create_validation_error(
            "is not a number", "Write one number, such as 1234.5, 1,234.5, -3 or 3/4, with no unit."
        )
    if _DECIMAL_COMMA.search(text):
        raise create_validation_error(
            "has a comma that does not mark thousands", "Write decimals with a point, as in 1.5."
        )
    return number


def _format_number(number: Fraction) -> str:
    decimal = Decimal(number.numerator) / number.denominator
    return str(decimal if decimal == number else number)


class Number(Check):
    """The last number in the answer has this value."""

    value: Annotated[Fraction, BeforeValidator(_parse_expected, float | str)]
    tolerance: Decimal = Field(Decimal(), ge=0, description="The maximum absolute difference.")

    async def grade(self, evidence: Evidence) -> Missed | None:
        last_number = find_last_number(evidence.answer)
        if last_number is None or last_number.value is None:
            failure_code = CheckFailureCode.NOT_A_NUMBER if last_number else CheckFailureCode.NO_NUMBER
            return Missed(failure_code, (), _format_number(self.value), evidence.answer)
        if abs(last_number.value - self.value) <= self.tolerance:
            return None
        failure_code = CheckFailureCode.TOO_LOW if last_number.value < self.value else CheckFailureCode.TOO_HIGH
        return Missed(failure_code, (), _format_number(self.value), last_number.text)
