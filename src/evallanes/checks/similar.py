"""The `similar` check: the cosine similarity of the embeddings of the answer and a text."""

from pydantic import Field

from evallanes.checks.base import CheckOutcome, Evidence, Missed
from evallanes.checks.model_graded import ModelGradedCheck
from evallanes.checks.scores import apply_threshold
from evallanes.checks.text import Phrase
from evallanes.config.base import Settings
from evallanes.config.judge import JudgeSettings
from evallanes.judge.embeddings import build_similarity_prompt
from evallanes.judge.prompts import JudgePrompt
from evallanes.results.check_failures import CheckFailureCode


class _SimilaritySettings(Settings):
    """A separate base class, so that `text` is the first field, which the short form sets."""

    text: Phrase = Field(description="The text that the answer must resemble.")
    threshold: float = Field(0.8, ge=0, le=1, description="The minimum cosine similarity.")


class Similar(JudgeSettings, _SimilaritySettings, ModelGradedCheck):
    """The answer's embedding is close to this text's. `model` defaults to openai/text-embedding-3-small."""

    uses_embeddings = True
    has_rubric = False

    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        return build_similarity_prompt(self.text, answer)

    def is_passing(self, value: float, *, passed: bool) -> bool:
        return value >= self.threshold

    def get_reference_answer(self) -> str:
        return self.text

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        assert evidence.judge
        if not evidence.answer.strip():  # Providers reject empty input.
            return Missed(CheckFailureCode.EMPTY_ANSWER, (), self.text, evidence.answer)
        score = await evidence.judge(self.build_prompt(evidence.prompt, evidence.answer))
        return apply_threshold(score.value, self.threshold, evidence.answer, expected=self.text)
