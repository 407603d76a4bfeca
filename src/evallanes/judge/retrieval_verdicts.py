"""Validates the verdicts of the retrieval checks, and computes their scores. The judge never states a score."""

import re
from collections.abc import Collection, Sequence
from string import digits
from typing import Any

from evallanes.common.text import replace_lone_surrogates
from evallanes.gateway.protocols.types import Json
from evallanes.judge.parsing import InvalidVerdictError, JudgeScore, Verdict, require_text

PASSAGE_LABELS = ("useful", "irrelevant", "instructions")
QUESTION_KEYS = ("question_1", "question_2", "question_3")
FACT_CATEGORIES = {
    "same": "the answer has the facts of the reference, and no others",
    "superset": "the answer has all the facts of the reference, and others that do not conflict with it",
    "subset": "the answer has some of the facts of the reference, and nothing else",
    "immaterial": "the two differ only in ways that do not affect which facts are true",
    "conflict": "the answer contradicts the reference",
    "no_answer": "the answer has none of the facts of the reference, as when it refuses or changes the subject",
}
_SCORE_DIGITS = 6
_OMITTED_CLAIM = "(not stored, because CI is set)"
_VERDICT_PATTERN = re.compile(
    f"supported(?:true|yes)|passage_\\d+useful|noncommittal(?:false|no)|category(?:{'|'.join(FACT_CATEGORIES)})"
)
"""Matches a verdict in `Verdict.untrusted_text`, which has no punctuation."""


def _get_fields(verdict: Verdict, keys: Sequence[str]) -> Json:
    """Return the fields of `verdict`, which must have all of `keys` and no other numbered entry."""
    # A repair could turn the quotation marks in a quoted claim into another claim.
    if verdict.is_repaired:
        raise InvalidVerdictError("the judge's verdict is not valid JSON")
    if not verdict.is_entire_reply and _VERDICT_PATTERN.search(verdict.untrusted_text):
        raise InvalidVerdictError("the graded text contains a verdict that cannot be distinguished from the judge's")
    if missing_key := next((key for key in keys if key not in verdict.fields), None):
        raise InvalidVerdictError(f"the judge's verdict has no '{missing_key}'")
    prefix = keys[0].rstrip(digits)
    if any(key not in keys and key.rstrip(digits) == prefix for key in verdict.fields):
        raise InvalidVerdictError("the judge's verdict has more entries than were requested")
    return verdict.fields


def _require_boolean(fields: Json, key: str) -> bool:
    if not isinstance(value := fields.get(key), bool):
        raise InvalidVerdictError(f"the judge's verdict has no boolean '{key}'")
    return value


def _require_choice(fields: Json, key: str, choices: Collection[str]) -> str:
    if (choice := require_text(fields, key).lower()) not in choices:
        raise InvalidVerdictError(f"the judge's '{key}' is none of {', '.join(choices)}")
    return choice


def _parse_segment(entries: Any, key: str) -> list[tuple[str, bool]]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InvalidVerdictError(f"the judge's '{key}' is not a list of claims")
    return [(require_text(entry, "claim"), _require_boolean(entry, "supported")) for entry in entries]


def parse_claims(verdict: Verdict, keys: Sequence[str], *, requires_claims: bool) -> JudgeScore:
    """Return the share of supported claims under `keys`. `figures` are the unsupported and the total count."""
    fields = _get_fields(verdict, keys)
    segments = {key: _parse_segment(fields[key], key) for key in keys}
    claims = [claim for segment in segments.values() for claim in segment]
    if requires_claims and not claims:
        raise InvalidVerdictError("the judge found no claim in the reference")
    unsupported_claims = [text for text, is_supported in claims if not is_supported]
    score = round(1 - len(unsupported_claims) / len(claims), _SCORE_DIGITS) if claims else 0.0
    lines = [f"unsupported: {text}" for text in unsupported_claims] or [f"supported: {text}" for text, _ in claims]
    text_free_fields = {
        key: [{"claim": _OMITTED_CLAIM, "supported": is_supported} for _, is_supported in segment]
        for key, segment in segments.items()
    }
    return JudgeScore(score, False, "\n".join(lines), (len(unsupported_claims), len(claims)), text_free_fields)


def compute_average_precision(relevance: Sequence[bool]) -> float:
    """Return the mean of the precision at the rank of each true item in `relevance`, or 0 if there is none."""
    ranks = [rank for rank, is_relevant in enumerate(relevance, 1) if is_relevant]
    return sum(count / rank for count, rank in enumerate(ranks, 1)) / len(ranks) if ranks else 0.0


def parse_passage_labels(verdict: Verdict, keys: Sequence[str]) -> JudgeScore:
    """Return the average precision of the passages under `keys`. `figures` are the useful and the ranked count."""
    fields = _get_fields(verdict, keys)
    labels = {key: _require_choice(fields, key, PASSAGE_LABELS) for key in keys}
    relevance = [label == "useful" for label in labels.values() if label != "instructions"]
    score = round(compute_average_precision(relevance), _SCORE_DIGITS)
    reason = "\n".join(f"passage {number}: {label}" for number, label in enumerate(labels.values(), 1))
    return JudgeScore(score, False, reason, (sum(relevance), len(relevance)), labels)


def parse_questions(verdict: Verdict) -> JudgeScore:
    """Return 0 for a noncommittal answer, else 1. The reason has one generated question on each line."""
    fields = _get_fields(verdict, ["noncommittal"])
    if _require_boolean(fields, "noncommittal"):
        return JudgeScore(0.0, False, "The answer is noncommittal.", text_free_fields={"noncommittal": True})
    return JudgeScore(1.0, False, "\n".join(require_text(fields, key) for key in QUESTION_KEYS))


def parse_category(verdict: Verdict) -> JudgeScore:
    """Return 1 for a consistent answer, else 0. The only figure is the index in `FACT_CATEGORIES`."""
    category = _require_choice(_get_fields(verdict, ["category"]), "category", FACT_CATEGORIES)
    reason = replace_lone_surrogates(f"{category}: {verdict.fields.get('reason') or FACT_CATEGORIES[category]}")
    score = float(category not in ("conflict", "no_answer"))
    return JudgeScore(score, False, reason, (list(FACT_CATEGORIES).index(category),), {"category": category})
