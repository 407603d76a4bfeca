"""Applies checks to samples. Those that call a model are left "not_judged", for `sampling.judging`."""

import asyncio
from collections.abc import Sequence

from evallanes.checks.base import CheckContext, Evidence, GraderError
from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.parsing.patterns import MAX_MATCH_SECONDS
from evallanes.sampling.evidence import build_evidence, build_text_evidence
from evallanes.sampling.logs.interaction import Interaction
from evallanes.sampling.private_details import PrivateDetails
from evallanes.sampling.scoring import Score, ScoringRule
from evallanes.sampling.selection import Sample

_MAX_REASONS = 10_000


class SampleGrader:
    """Grades with the checks of `rules` that cost nothing, on the event loop of `runner`."""

    def __init__(
        self, rules: Sequence[ScoringRule], context: CheckContext, details: PrivateDetails, runner: asyncio.Runner
    ) -> None:
        self._patterns = [(index, rule) for index, rule in enumerate(rules) if rule.check and not rule.calls_model]
        self._checks = [(index, rule) for index, rule in enumerate(rules) if rule.log_check]
        self._context, self._details, self._runner = context, details, runner

    def apply_free_checks(self, sample: Sample, interaction: Interaction) -> None:
        """Set the scores of `sample`, which was built from `interaction`. Raises `InputError`."""
        if self._patterns or self._checks:
            self._runner.get_loop().run_until_complete(self._grade_sample(sample, interaction))

    async def _grade_sample(self, sample: Sample, interaction: Interaction) -> None:
        for index, rule in self._patterns:
            if sample.scores[index] == "not_judged":
                sample.scores[index] = await self._score_pattern(rule, interaction)
        if not self._checks:
            return
        evidence, missing = build_evidence(self._context, interaction, sample.cost)
        for index, rule in self._checks:
            assert rule.log_check
            if rule.log_check.fails_without_answer(interaction, evidence):
                sample.set_check_result(index, rule.log_check.build_empty_result())
            elif reason := rule.log_check.find_skip_reason(interaction, evidence, missing):
                sample.scores[index] = reason
            elif not rule.calls_model:
                await apply_log_check(rule, index, sample, interaction, evidence, self._details)
            elif interaction.failed:
                sample.scores[index] = "not_applicable"

    async def _score_pattern(self, rule: ScoringRule, interaction: Interaction) -> Score:
        """A failed call cannot pass `not_contains` by being empty, but its partial reply can fail it."""
        assert rule.check
        is_expected = rule.info.kind == "contains"
        reply = "" if interaction.failed and is_expected else interaction.reply or ""
        try:
            is_found = await rule.check.grade(build_text_evidence(self._context, "", reply)) is None
        except GraderError:
            message = f"the pattern of '{rule.info.id}' took more than {MAX_MATCH_SECONDS} s on this reply"
            location = SourceLocation(interaction.file, interaction.line)
            raise InputError(Diagnostic(location, message, "Remove its nested quantifiers.")) from None
        if interaction.failed and not is_expected and not (reply and is_found):
            return "not_applicable"
        return float(is_found == is_expected)


async def apply_log_check(
    rule: ScoringRule, index: int, sample: Sample, interaction: Interaction, evidence: Evidence, details: PrivateDetails
) -> None:
    """Grade `evidence` with the check of `rule`, and record its result at `index` of `sample`."""
    assert rule.log_check
    result, detail = await rule.log_check.grade(interaction, evidence)
    sample.set_check_result(index, result)
    key = id(sample), index  # A discarded sample's id may be reused, so an existing entry is always replaced.
    if result == "grader_error":
        details.grader_errors.setdefault(rule.info.id, detail[-500:])
    elif index in sample.failed_checks and (len(details.reasons) < _MAX_REASONS or key in details.reasons):
        details.reasons[key] = detail[:1000]
