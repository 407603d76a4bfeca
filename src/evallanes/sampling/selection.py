"""Selects the latest interactions of each model and computes its window metrics, in one pass over the logs.

Up to `MAX_JUDGED_SAMPLES` per model, interactions are retained and scored at the end. Above that, they are scored while
reading, and only the scores are retained.
"""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.money import PICO_PER_USD
from evallanes.common.text import replace_lone_surrogates
from evallanes.config.criteria import CriteriaFile
from evallanes.gateway.prices import ModelPricing
from evallanes.results.sampling import SkipReason
from evallanes.results.trial import CheckResult
from evallanes.sampling.evidence import MAX_JUDGED_PROMPT_CHARACTERS
from evallanes.sampling.logs.interaction import Interaction, get_public_model_name
from evallanes.sampling.logs.messages import format_prompt
from evallanes.sampling.pricing import estimate_cost
from evallanes.sampling.scoring import Score, ScoringRule
from evallanes.sampling.window_metrics import WindowMetrics

MAX_MODELS = 200
MAX_JUDGED_SAMPLES = 1000
"""Per model."""
_EXCERPT_CHARACTERS = 100
_TOLERANCE = 1e-9


@dataclass(slots=True)
class Sample:
    """A selected interaction, reduced to its scores and metrics."""

    file: str
    line: int
    time: float | None
    scores: list[Score]
    """One per scoring rule."""
    characters: int
    has_error: bool
    seconds: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost: int | None
    is_estimated: bool
    is_unanswered: bool
    """Whether the log has a prompt but no reply."""
    prompt: str
    reply: str
    """Complete if there is a judge. Otherwise this is an excerpt, and `prompt` is empty."""
    interaction: Interaction | None = None
    """Retained only for a judge, or for the export."""
    failed_checks: tuple[int, ...] = ()
    """The indexes of the `check` rules that failed. Their scores do not determine that."""

    def set_check_result(self, index: int, result: CheckResult | SkipReason) -> None:
        """Record the `result` of the `check` rule at `index`."""
        if isinstance(result, str):
            self.scores[index] = result
            return
        self.scores[index] = float(result.passed) if result.score is None else result.score
        if not result.passed:
            self.failed_checks += (index,)

    def has_failed(self, index: int, pass_mark: float) -> bool:
        """Return whether the rule at `index` is a failed check, or has a score below `pass_mark`."""
        score = self.scores[index]
        return index in self.failed_checks or (not isinstance(score, str) and score < pass_mark - _TOLERANCE)

    @property
    def location(self) -> str:
        """The log file and line."""
        return f"{self.file}:{self.line}"


@dataclass(slots=True)
class ModelSamples:
    """The samples and window metrics of one model."""

    model: str
    window_metrics: WindowMetrics
    interaction_count: int = 0
    heap: list[tuple[float, int, Sample | Interaction]] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    """Newest first. Set after the logs are read."""


class InteractionSampler:
    """Retains the latest interactions of each model that `settings` selects, and scores them with `rules`.

    `apply_checks` completes the scores of a sample. `retains_failures` keeps the interactions that may be exported.
    """

    def __init__(
        self,
        settings: CriteriaFile,
        rules: Sequence[ScoringRule],
        prices: Mapping[str, ModelPricing],
        apply_checks: Callable[[Sample, Interaction], None],
        *,
        retains_text: bool,
        retains_failures: bool,
    ) -> None:
        self.samples_by_model: dict[str, ModelSamples] = {}
        self.latest_timestamp = 0.0
        self._settings, self._prices, self._retains_text = settings, prices, retains_text
        self._scorers = [rule.score for rule in rules]
        self._rules, self._apply_checks, self._retains_failures = rules, apply_checks, retains_failures
        self._unmatched_patterns = list(settings.models or ())
        self._excluded_models: set[str] = set()

    def sample_interactions(self, interactions: Iterable[Interaction]) -> None:
        """Consume `interactions`, and fill `samples_by_model`."""
        max_count, has_replies = self._settings.latest or inf, False
        for sequence_number, interaction in enumerate(interactions):
            has_replies = has_replies or bool(interaction.reply)
            if not (group := self.samples_by_model.get(interaction.model) or self._add_model(interaction)):
                continue
            # Interactions without a timestamp sort by line, before all that have one.
            timestamp = interaction.time or 0.0
            self.latest_timestamp = max(self.latest_timestamp, timestamp)
            group.interaction_count += 1
            group.window_metrics.add_interaction(timestamp, interaction)
            if (has_capacity := len(group.heap) < max_count) or timestamp >= group.heap[0][0]:
                entry = (
                    timestamp,
                    sequence_number,
                    interaction if max_count <= MAX_JUDGED_SAMPLES else self._build_sample(interaction),
                )
                (heapq.heappush if has_capacity else heapq.heapreplace)(group.heap, entry)
        for group in self.samples_by_model.values():
            retained = (item for _, _, item in sorted(group.heap, reverse=True))
            group.samples = [item if isinstance(item, Sample) else self._build_sample(item) for item in retained]
            group.heap.clear()
        if has_replies:
            self._fail_unanswered_samples()

    @property
    def models_without_samples(self) -> list[str]:
        """The model patterns that matched no interaction."""
        return list(self._unmatched_patterns)

    def list_logged_models(self) -> list[str]:
        """Return the public names of the selected models, and of up to `MAX_MODELS` others."""
        return sorted({*self._excluded_models, *(group.model for group in self.samples_by_model.values())})

    def _add_model(self, interaction: Interaction) -> ModelSamples | None:
        model, name = interaction.model, get_public_model_name(interaction.model)
        if patterns := self._settings.models:
            aliases = model.lower(), name.lower(), f"{interaction.provider}/{model}".lower()
            matched = [pattern for pattern in patterns if any(_matches_pattern(alias, pattern) for alias in aliases)]
            if not matched:
                if len(self._excluded_models) < MAX_MODELS:
                    self._excluded_models.add(name)
                return None
            self._unmatched_patterns = [pattern for pattern in self._unmatched_patterns if pattern not in matched]
        if len(self.samples_by_model) == MAX_MODELS:
            hint = "Choose some with --model, or name the right field with --field model=NAME."
            message = f"the logs name more than {MAX_MODELS} models"
            raise InputError(Diagnostic(SourceLocation(interaction.file, interaction.line), message, hint))
        group = self.samples_by_model[model] = ModelSamples(name, WindowMetrics(self._settings.window_hours))
        return group

    def _build_sample(self, interaction: Interaction) -> Sample:
        scores = [score(interaction) for score in self._scorers]
        reply, prompt, logged_cost_usd = interaction.reply or "", "", interaction.cost_usd
        characters = 0 if interaction.failed else len(reply.strip())
        if self._retains_text:
            prompt = format_prompt(interaction.prompt)[-MAX_JUDGED_PROMPT_CHARACTERS:]
            prompt, reply = replace_lone_surrogates(prompt), replace_lone_surrogates(reply)
        else:
            reply = reply[:_EXCERPT_CHARACTERS]
        sample = Sample(
            interaction.file,
            interaction.line,
            interaction.time,
            scores,
            characters,
            bool(interaction.failed),
            interaction.seconds,
            interaction.input_tokens,
            interaction.output_tokens,
            estimate_cost(interaction, self._prices)
            if logged_cost_usd is None
            else round(logged_cost_usd * PICO_PER_USD),
            logged_cost_usd is None,
            interaction.reply is None and interaction.prompt is not None,
            prompt,
            reply,
        )
        self._apply_checks(sample, interaction)
        if self._retains_text or (self._retains_failures and (sample.is_unanswered or self._has_failure(sample))):
            sample.interaction = interaction
        return sample

    def _has_failure(self, sample: Sample) -> bool:
        pass_marks = (rule.info.get_pass_mark(self._settings.pass_mark) for rule in self._rules)
        return any(sample.has_failed(index, pass_mark) for index, pass_mark in enumerate(pass_marks))

    def _fail_unanswered_samples(self) -> None:
        """In logs that contain replies, a prompt without one counts as unanswered."""
        rule_indexes = [index for index, rule in enumerate(self._rules) if rule.info.kind == "reply_present"]
        for group in self.samples_by_model.values():
            for sample in group.samples:
                if sample.is_unanswered:
                    for index in rule_indexes:
                        sample.scores[index] = 0.0


def _matches_pattern(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.lower().replace("[", "[[]"))
