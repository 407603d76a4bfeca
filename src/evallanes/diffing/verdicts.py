"""Compares the recorded verdicts of judges."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from evallanes.diffing.behavior import Prompt, list_model_replies, read_input_text
from evallanes.diffing.types import Change
from evallanes.gateway.protocols.types import Reply
from evallanes.judge import parsing, retrieval_verdicts
from evallanes.judge.prompts import JudgePrompt
from evallanes.recording.types import Recording

_RUBRIC = re.compile(r"<rubric>\n(.*?)\n</rubric>", re.DOTALL)
_CHECK_NAMES = {"segment_1": "supported claims", "passage_1": "context precision", "category": "factuality"}
"""By the first key of a retrieval check's verdict, which has no rubric."""


class _Verdict(NamedTuple):
    name: str
    value: str
    """Contains no model text."""
    reason: str


def compare_verdicts(old: Recording, new: Recording) -> Iterator[Change]:
    """Yield the verdicts that differ. A check that only one side has is a change of the suite, not of behavior."""
    old_verdicts, new_verdicts = _list_verdicts(old), _list_verdicts(new)
    pairs, unpaired_verdicts = [], []
    for verdict in new_verdicts:
        if previous := next((other for other in old_verdicts if other.name == verdict.name), None):
            old_verdicts.remove(previous)
            pairs.append((previous, verdict))
        else:
            unpaired_verdicts.append(verdict)
    if len(old_verdicts) == len(unpaired_verdicts):  # Their rubrics were edited.
        pairs += zip(old_verdicts, unpaired_verdicts, strict=True)
    for previous, verdict in pairs:
        if previous.value != verdict.value:
            yield Change("verdict", "changed", verdict.name, previous.value, verdict.value, reason=verdict.reason)


def _list_verdicts(recording: Recording) -> list[_Verdict]:
    verdicts = []
    for prompt, reply in list_model_replies(recording):
        with suppress(parsing.InvalidVerdictError):
            verdicts.append(_parse_verdict(prompt, reply))
    return verdicts


def _parse_verdict(prompt: Prompt, reply: Reply) -> _Verdict:
    text = read_input_text(prompt.protocol, prompt.request.get(prompt.protocol.history_field))
    if text.startswith("<rubric>") and (rubric := _RUBRIC.match(text)):
        score = parsing.parse_score(_extract_verdict(reply, "reason", "score", "pass"))
        value = f"{'pass' if score.passed else 'fail'} {score.value:.2f}"
        return _Verdict(" ".join(rubric[1].split()), value, score.reason)
    verdict = _extract_verdict(reply, *_CHECK_NAMES, "noncommittal")
    first_key = next((key for key in _CHECK_NAMES if key in verdict.fields), "")
    keys = [key for key in verdict.fields if key.startswith(first_key.rstrip("1"))]
    if first_key == "segment_1":
        score = retrieval_verdicts.parse_claims(verdict, keys, requires_claims=False)
    elif first_key == "passage_1":
        score = retrieval_verdicts.parse_passage_labels(verdict, keys)
    else:
        score = (retrieval_verdicts.parse_category if first_key else retrieval_verdicts.parse_questions)(verdict)
    return _Verdict(_CHECK_NAMES.get(first_key, "commits to an answer"), f"{score.value:.2f}", score.reason)


def _extract_verdict(reply: Reply, *keys: str) -> parsing.Verdict:
    return parsing.extract_verdict(reply, JudgePrompt("score", "", "", {key: {} for key in keys}, ""))
