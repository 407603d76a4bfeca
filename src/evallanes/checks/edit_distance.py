"""The `edit_distance` check."""

from pydantic import Field
from rapidfuzz.distance import Levenshtein

from evallanes.checks.base import Check, Evidence, Missed, Scored
from evallanes.checks.text import Exact, IgnoreCase, Phrase, Trim
from evallanes.parsing.normalization import normalize_pair
from evallanes.results.check_failures import CheckFailureCode


class EditDistance(Check):
    """The answer is within this Levenshtein distance of the text."""

    text: Phrase
    at_most: int = Field(ge=0, description="The maximum number of characters to insert, delete or replace.")
    ignore_case: IgnoreCase = False
    exact: Exact = False
    trim: Trim = True

    async def grade(self, evidence: Evidence) -> Scored:
        pair = normalize_pair(self.text, evidence.answer, exact=self.exact, ignore_case=self.ignore_case)
        expected, answer = map(str.strip, pair) if self.trim else pair
        distance = Levenshtein.distance(expected, answer)
        score = 1 - distance / max(len(expected), len(answer), 1)
        if distance <= self.at_most and answer.strip():
            return Scored(score)
        return Scored(
            score, Missed(CheckFailureCode.TOO_MANY_EDITS, (distance, self.at_most), self.text, evidence.answer)
        )
