"""A sampling's private text: example replies and the judge's output. It is printed only when `CI` is unset."""

from dataclasses import dataclass, field

from evallanes.common.text import escape_control_characters
from evallanes.gateway.redaction import SecretRedactor
from evallanes.results.sampling import SamplingResult
from evallanes.sampling.selection import InteractionSampler

_MAX_EXAMPLES = 6


@dataclass(slots=True)
class PrivateDetails:
    """The text of one sampling that is never stored or published."""

    is_displayed: bool
    reasons: dict[tuple[int, int], str] = field(default_factory=dict)
    """The reasons that judges and checks gave, by the `id()` of a sample and the index of a rule."""
    grader_errors: dict[str, str] = field(default_factory=dict)
    """The first error of each check, by its id."""
    recommendations: dict[str, str] = field(default_factory=dict)
    rationale: str = ""
    first_error: str = ""
    """The error of the first failed judge call."""
    notices: list[str] = field(default_factory=list)
    """Lines that contain no private text, and are always printed."""

    def format_lines(self, sampling: SamplingResult, sampler: InteractionSampler) -> list[str]:
        """Return the terminal lines for `sampling`, with examples from `sampler`; none unless `is_displayed`."""
        if not self.is_displayed:
            return []
        lines = [line for example in self._format_examples(sampling, sampler)[:_MAX_EXAMPLES] for line in example]
        lines += [f"The judge's advice on {name}: {advice}" for name, advice in self.recommendations.items()]
        lines += [f"The first error of {name}: {error}" for name, error in self.grader_errors.items()]
        if self.rationale:
            lines.append(f"The judge's rationale: {self.rationale}")
        if self.first_error:
            lines.append(f"The judge's first error: {self.first_error}")
        redact = SecretRedactor(())
        return ["Shown only here:", *(escape_control_characters(redact(line)[:600]) for line in lines)] if lines else []

    def _format_examples(self, sampling: SamplingResult, sampler: InteractionSampler) -> list[list[str]]:
        """Return the latest reply that failed each criterion."""
        examples = []
        for index, criterion in enumerate(sampling.criteria):
            if not any(cohort.criteria[index].failures for cohort in sampling.cohorts):
                continue
            samples = (sample for group in sampler.samples_by_model.values() for sample in group.samples)
            pass_mark = criterion.get_pass_mark(sampling.pass_mark)
            failed_samples = (sample for sample in samples if sample.characters and sample.has_failed(index, pass_mark))
            if criterion.kind != "latency" and (
                sample := max(failed_samples, key=lambda sample: sample.time or 0, default=None)
            ):
                examples.append([f"{criterion.id}, {sample.location}: {SecretRedactor(())(sample.reply)[:100]!r}"])
                if reason := self.reasons.get((id(sample), index)):
                    examples[-1].append(f"  {reason}")
        return examples
