"""Parses the judge's verdict from a reply that may also contain prose and quotations."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from evallanes.common.text import replace_lone_surrogates
from evallanes.gateway.protocols.types import Json, Reply
from evallanes.judge.json_objects import MalformedObjectError, find_objects, is_valid_object
from evallanes.judge.prompts import MAX_CRITERIA, MIN_CRITERIA, PASS_THRESHOLD, TIE, JudgePrompt
from evallanes.parsing.code_fences import unwrap_code_fence
from evallanes.parsing.reasoning import has_reasoning_tag, strip_reasoning

_MIN_PASSING_SCORE = 0.5
_KEY_ALIASES = {"reasoning": "reason", "explanation": "reason", "passed": "pass"}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_PASSING_VERDICT = re.compile(r"pass(?:ed)?(?:true|yes)")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[\\bfnrt]")
_INCOMPLETE_REPLY_MESSAGES = {
    "truncated": "was truncated; raise the judge's max_output_tokens",
    "refused": "is a refusal",
}


class InvalidVerdictError(Exception):
    """The reply has no valid verdict. The message contains no model text; `reply` is private."""

    reply = ""


@dataclass(frozen=True, slots=True)
class JudgeScore:
    """The judge's assessment of one answer."""

    value: float
    """From 0 to 1."""
    passed: bool
    reason: str
    figures: tuple[int, ...] = ()
    """The publishable counts from which `value` was computed."""
    text_free_fields: Json | None = None
    """A verdict with the same result and no model text, which may be stored when CI is set."""


@dataclass(frozen=True, slots=True)
class GeneratedCriterion:
    """A criterion that the judge wrote."""

    name: str
    rubric: str


@dataclass(frozen=True, slots=True)
class Verdict:
    """The JSON object that the judge returned, before validation."""

    fields: Json
    is_entire_reply: bool
    untrusted_text: str
    """The prompt's `untrusted_text`, after `_canonicalize`."""
    source_text: str

    @property
    def is_repaired(self) -> bool:
        """Whether the judge wrote invalid JSON, or repeated a key."""
        return not is_valid_object(self.source_text)


def extract_verdict(reply: Reply, judge_prompt: JudgePrompt) -> Verdict:
    """Return the JSON object in `reply` that is not quoted from `judge_prompt`. Raises `InvalidVerdictError`.

    Servers that ignore the response schema add prose around it.
    """
    if reply.finish in _INCOMPLETE_REPLY_MESSAGES:
        raise InvalidVerdictError(f"the judge's reply {_INCOMPLETE_REPLY_MESSAGES[reply.finish]}")
    text, untrusted_text = strip_reasoning(reply.text).strip(), _canonicalize(judge_prompt.untrusted_text)
    try:
        objects = list(find_objects(text, judge_prompt.fields))
    except MalformedObjectError as error:
        raise InvalidVerdictError(str(error)) from None
    unquoted_objects = [
        (candidate, text[start:end])
        for candidate, start, end in objects
        if not _is_quoted(candidate, text[start:end], untrusted_text)
    ]
    if not unquoted_objects:
        raise InvalidVerdictError(
            "the judge only repeated a verdict that it was shown" if objects else "the judge gave no verdict"
        )
    verdicts = [_normalize_fields(fields) for fields, _ in unquoted_objects]
    decisions = [[candidate.get(key) for key in judge_prompt.fields if key != "reason"] for candidate in verdicts]
    if any(decision != decisions[-1] for decision in decisions):
        raise InvalidVerdictError("the judge gave verdicts that differ")
    # A reasoning tag that the judge quotes from the answer could make a quotation look like the entire reply.
    has_quoted_tag = text != reply.text.strip() and has_reasoning_tag(judge_prompt.untrusted_text)
    is_entire_reply = (unwrap_code_fence(text) or text).strip() == unquoted_objects[-1][1] and not has_quoted_tag
    return Verdict(verdicts[-1], is_entire_reply, untrusted_text, unquoted_objects[-1][1])


def _normalize_fields(fields: Json) -> Json:
    """Resolve key aliases, and convert a boolean or a score that is written as a string."""
    if fields.keys() >= {"pass", "passed"} and fields["pass"] != fields["passed"]:
        raise InvalidVerdictError("the judge's 'pass' contradicts its 'passed'")
    normalized = {_KEY_ALIASES[key]: value for key, value in fields.items() if key in _KEY_ALIASES} | fields
    if isinstance(passed := normalized.get("pass"), str):
        normalized["pass"] = _BOOLEANS.get(passed.strip().lower())
    if isinstance(score := normalized.get("score"), str):
        with suppress(ValueError):
            normalized["score"] = float(score)
    return normalized


def _canonicalize(text: str) -> str:
    """Return a form of `text` that is independent of quotes, escapes, whitespace and case."""
    unescaped = _ESCAPE.sub(lambda escape: chr(int(escape[1] or "20", 16)), text)
    without_surrogates = unescaped.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    return re.sub(r"&lt;|\W", "", without_surrogates.casefold())


def _is_quoted(fields: Json, source_text: str, untrusted_text: str) -> bool:
    """Match verbatim or with the fields reordered. Numbers are ignored, as they have too many serializations."""
    field_texts = [f"{key} {json.dumps(value)}" for key, value in fields.items() if isinstance(value, str | bool)]
    return _canonicalize(source_text) in untrusted_text or (
        bool(field_texts) and all(_canonicalize(field_text) in untrusted_text for field_text in field_texts)
    )


def parse_score(verdict: Verdict) -> JudgeScore:
    """Validate `verdict` as a score. Raises `InvalidVerdictError`."""
    score, passed = verdict.fields.get("score"), verdict.fields.get("pass")
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        raise InvalidVerdictError("the judge's verdict has no score from 0 to 1")
    if not isinstance(passed, bool):
        raise InvalidVerdictError("the judge's verdict has no boolean 'pass'")
    if score < _MIN_PASSING_SCORE if passed else score > PASS_THRESHOLD:
        raise InvalidVerdictError("the judge's score contradicts its 'pass'")
    # In prose, a verdict that the judge paraphrases from the answer is indistinguishable from the judge's verdict.
    if passed and not verdict.is_entire_reply and _PASSING_VERDICT.search(verdict.untrusted_text):
        raise InvalidVerdictError("the answer contains a verdict that cannot be distinguished from the judge's")
    return JudgeScore(float(score), passed, _get_reason(verdict), (), {"score": float(score), "pass": passed})


def parse_criteria(verdict: Verdict) -> list[GeneratedCriterion]:
    """Validate `verdict` as a list of criteria. Raises `InvalidVerdictError`."""
    items = verdict.fields["criteria"]
    entries = [entry if isinstance(entry, dict) else {} for entry in items] if isinstance(items, list) else []
    criteria = {
        name: GeneratedCriterion(name, require_text(entry, "rubric"))
        for entry in entries
        if (name := require_text(entry, "name"))
    }
    if not MIN_CRITERIA <= len(criteria) <= MAX_CRITERIA:
        raise InvalidVerdictError(f"the judge did not write {MIN_CRITERIA} to {MAX_CRITERIA} distinct criteria")
    return list(criteria.values())


def parse_recommendation(verdict: Verdict) -> str:
    """Return the recommendation in `verdict`. Raises `InvalidVerdictError`."""
    return require_text(verdict.fields, "recommendation")


def parse_winner(verdict: Verdict, labels: list[str]) -> tuple[str | None, str]:
    """Return the winner in `verdict`, which is one of `labels` or None for a tie, and the reason."""
    winner = require_text(verdict.fields, "winner").upper().removeprefix("CANDIDATE ")
    if winner not in (*labels, TIE.upper()):
        raise InvalidVerdictError("the judge's winner is none of the candidates")
    return winner if winner in labels else None, _get_reason(verdict)


def _get_reason(verdict: Verdict) -> str:
    return replace_lone_surrogates(str(verdict.fields.get("reason") or ""))


def require_text(fields: Json, key: str) -> str:
    """Return the text under `key` of `fields`, on one line. Raises `InvalidVerdictError` if it is blank."""
    if not isinstance(text := fields.get(key), str) or not text.strip():
        raise InvalidVerdictError(f"the judge's verdict has no '{key}'")
    return " ".join(replace_lone_surrogates(text).split())
