"""Turns each criterion into a rule. A score is a number from 0 to 1, or the reason why the criterion is skipped.

Patterns and rubrics are graded by the `regex` and `judge` checks. Only the proportional limits are scored here.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import regex

from evallanes.checks.base import Check
from evallanes.checks.regex import Regex
from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.text import to_text
from evallanes.config.criteria import DEFAULT_CRITERIA, CriteriaFile, Criterion
from evallanes.parsing.normalization import normalize_pattern
from evallanes.parsing.patterns import (
    TOO_LARGE_HINT,
    TOO_LARGE_MESSAGE,
    InvalidPatternError,
    PatternTooLargeError,
    compile_pattern,
)
from evallanes.results.sampling import CriterionInfo, SkipReason
from evallanes.sampling.log_checks import LogCheck
from evallanes.sampling.logs.interaction import Interaction
lazy from evallanes.checks.judge import Judge

Score = float | SkipReason
Scorer = Callable[[Interaction], Score]


@dataclass(frozen=True, slots=True)
class ScoringRule:
    """A criterion, and how it is scored."""

    info: CriterionInfo
    text: str
    """The criterion's pattern, rubric or settings, which are not published."""
    score: Scorer
    """Returns "not_judged" if `check` or `log_check` decides the score."""
    check: Check | None = None
    """The check of a `contains`, `not_contains` or `judge` criterion."""
    log_check: LogCheck | None = None
    metric: str | None = None

    @property
    def calls_model(self) -> bool:
        """Whether a model grades the criterion."""
        return self.log_check.expectation.calls_model if self.log_check else self.info.kind == "judge"


def build_scoring_rules(settings: CriteriaFile, log_checks: Sequence[LogCheck]) -> list[ScoringRule]:
    """Return a rule for each criterion in `settings` and each of `log_checks`; the default criteria if there are none.

    The drafted criteria come last.
    """
    defaults = [Criterion.model_construct(None, **{kind: value}) for kind, value in DEFAULT_CRITERIA.items()]
    criteria = settings.criteria or ([] if log_checks else defaults)
    items: list[Criterion | LogCheck] = [*criteria, *log_checks, *settings.drafted]
    rules = []
    for index, (name, item) in enumerate(zip(_assign_ids(items), items, strict=True)):
        if isinstance(item, LogCheck):
            info, metric = CriterionInfo(name, "check", None, is_required=True), item.expectation.metric
            rules.append(ScoringRule(info, to_text(item.node.value), lambda _: "not_judged", None, item, metric))
        else:
            is_default = criteria is defaults and index < len(defaults)
            rules.append(_build_rule(name, item, not is_default or bool(item.reply_present)))
    return rules


def _assign_ids(items: Sequence[Criterion | LogCheck]) -> list[str]:
    names = [
        (item.id, item.kind)
        if isinstance(item, Criterion)
        else (item.explicit_id, item.expectation.metric or item.expectation.name)
        for item in items
    ]
    used_ids = {explicit_id for explicit_id, _ in names}
    kind_counts: Counter[str] = Counter()

    def generate_id(kind: str) -> str:
        kind_counts[kind] += 1
        name = kind if kind_counts[kind] == 1 else f"{kind}-{kind_counts[kind]}"
        if name in used_ids:
            return generate_id(kind)
        used_ids.add(name)
        return name

    return [explicit_id or generate_id(kind) for explicit_id, kind in names]


def _build_rule(name: str, criterion: Criterion, is_required: bool) -> ScoringRule:
    kind = criterion.kind
    value = getattr(criterion, kind)
    text = value if isinstance(value, str) else ""
    budget = None if isinstance(value, str) or value is True else value
    scorers: dict[str, Scorer] = {
        "reply_present": _score_reply_present,
        "length": partial(_score_text, lambda reply: min(1.0, len(reply.strip()) / value)),
        "latency": partial(_score_latency, value),
        "output_tokens": partial(_score_output_tokens, value),
        **dict.fromkeys(("contains", "not_contains"), partial(_score_text, lambda _: "not_judged")),
        "judge": partial(_score_text, lambda reply: "not_judged" if reply.strip() else 0.0),
    }
    check: Check | None = None
    if kind == "judge":
        check = Judge.model_construct(rubric=text, transcript=False)
    elif kind in ("contains", "not_contains"):
        check = _create_regex_check(text, criterion.exact)
    scorer: Scorer = scorers[kind] if kind in scorers else lambda _: "not_applicable"  # noqa: SIM401
    return ScoringRule(CriterionInfo(name, kind, budget, is_required), text, scorer, check, metric=criterion.metric)


def _score_reply_present(interaction: Interaction) -> Score:
    if interaction.failed:
        return 0.0
    if interaction.reply is None:
        return "no_reply"
    return 1.0 if interaction.calls_tools or interaction.reply.strip() else 0.0


def _score_text(score_reply: Callable[[str], Score], interaction: Interaction) -> Score:
    """A failed call has no reply, whatever its log contains. A turn that only calls tools needs no text."""
    if interaction.failed:
        return score_reply("")
    if interaction.reply is None:
        return "no_reply"
    return (
        "not_applicable"
        if interaction.calls_tools and not interaction.reply.strip()
        else score_reply(interaction.reply)
    )


def _score_latency(budget: float, interaction: Interaction) -> Score:
    return _score_upper_limit(budget, interaction, interaction.seconds, "no_latency")


def _score_output_tokens(budget: float, interaction: Interaction) -> Score:
    return _score_upper_limit(budget, interaction, interaction.output_tokens, "no_tokens")


def _score_upper_limit(limit: float, interaction: Interaction, actual: float | None, reason: SkipReason) -> Score:
    """A failed call can exceed `limit`, as a timeout does, but it never passes by failing quickly."""
    if actual is not None and actual > limit:
        return limit / actual
    if interaction.failed:
        return "not_applicable"
    return reason if actual is None else 1.0


def _create_regex_check(pattern: str, exact: bool) -> Regex:
    """An invalid `pattern` is matched as plain text."""
    try:
        compile_pattern(normalize_pattern(pattern, exact=exact)[0], ignore_case=True)
    except PatternTooLargeError:
        raise InputError(
            Diagnostic(SourceLocation("the criteria"), f"a pattern {TOO_LARGE_MESSAGE}", TOO_LARGE_HINT)
        ) from None
    except InvalidPatternError:
        pattern = regex.escape(pattern)
    return Regex.model_construct(pattern=pattern, ignore_case=True, exact=exact)
