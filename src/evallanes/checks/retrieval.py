"""The checks of retrieval-augmented answers: RAGAS's four core metrics, and the fact categories of OpenAI Evals."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from evallanes.checks.base import CheckContext, CheckOutcome, Evidence, Missed, Scored
from evallanes.checks.context_override import remove_sources
from evallanes.checks.model_graded import ModelGradedCheck, copy_mapping
from evallanes.checks.scores import apply_threshold
from evallanes.checks.text import Phrase
from evallanes.common.text import to_text
from evallanes.config.base import OneOrMore, Settings
from evallanes.config.judge import JudgeEntry, JudgeSettings
from evallanes.config.messages import format_content
from evallanes.judge import retrieval_prompts
from evallanes.judge.embeddings import build_similarity_prompt
from evallanes.judge.parsing import JudgeScore
from evallanes.judge.prompts import JudgePrompt
from evallanes.judge.retrieval_prompts import MAX_RANKED_PASSAGES, MAX_SEGMENTS
from evallanes.judge.retrieval_verdicts import FACT_CATEGORIES
from evallanes.parsing.yaml_loader import Node
from evallanes.results.check_failures import CheckFailureCode
from evallanes.results.events import parse_output

_Threshold = Annotated[float, Field(ge=0, le=1, description="The minimum passing score.")]
_Question = Annotated[Phrase | None, Field(description="What the agent was asked. Default: the user's messages.")]
_Reference = Annotated[Phrase, Field(description="An answer that is known to be correct.")]
_EMPTY_CONTEXT = Missed(
    CheckFailureCode.EMPTY_CONTEXT,
    expected="a tool result or a passage in a model request, or the texts that the scenario's `context` selects",
    got="no context",
)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")


class RetrievalCheck(ModelGradedCheck):
    """A check whose score is computed from a judge's labels."""

    has_rubric = False

    @classmethod
    def resolve_settings(cls, node: Node, context: CheckContext) -> tuple[Node, Sequence[Path]]:
        """Omit the keys that have no value, so that `- faithfulness:` uses the defaults."""
        return copy_mapping(node, [key for key, value in node.value.items() if value is not None]), ()


def _list_user_messages(evidence: Evidence) -> list[str]:
    texts = [format_content(message) for message in evidence.first_messages or () if message["role"] == "user"]
    # A restart is a fault, which must not change the judge's request.
    events = [event for event in evidence.observation.events if event.kind in ("prompt", "steer")]
    texts += [event.text for event in events[bool(evidence.first_messages) :] if event.name != "restart"]
    return list(dict.fromkeys(filter(None, texts))) or [evidence.prompt]


def _get_question(evidence: Evidence) -> str:
    return "\n\n".join(_list_user_messages(evidence))


def _get_answer(evidence: Evidence) -> str:
    return remove_sources(evidence.answer, evidence.context.scenario.context).strip()


def _build_empty_answer_failure(evidence: Evidence) -> Missed:
    return Missed(CheckFailureCode.EMPTY_ANSWER, (), "an answer", evidence.answer)


def _build_outcome(score: JudgeScore, threshold: float, failure_code: CheckFailureCode, expected: str) -> Scored:
    if score.value >= threshold:
        return Scored(score.value)
    return Scored(score.value, Missed(failure_code, (*score.figures, score.value, threshold), expected, score.reason))


class _FaithfulnessSettings(Settings):
    threshold: _Threshold = 1
    allow_no_claims: bool = Field(False, description="Pass an answer that states no fact, such as a refusal.")
    question: _Question = None


class Faithfulness(JudgeSettings, _FaithfulnessSettings, RetrievalCheck):
    """The share of the answer's claims that the context supports is at least `threshold`."""

    default_metric = "faithfulness"
    reads_context = True

    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        return retrieval_prompts.build_faithfulness_prompt(self.question or prompt, answer or "-\n" * MAX_SEGMENTS, ())

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        assert evidence.judge
        # A conversation may end with a farewell, so every reply is graded.
        replies = [*(event.text for event in evidence.observation.filter_events("reply")), evidence.answer]
        texts = (remove_sources(reply, evidence.context.scenario.context).strip() for reply in replies)
        if not (answer := "\n\n".join(filter(None, dict.fromkeys(texts)))):
            return _build_empty_answer_failure(evidence)
        if not (context := list(evidence.retrieved_texts)):
            return _EMPTY_CONTEXT
        question = self.question or _get_question(evidence)
        score = await evidence.judge(retrieval_prompts.build_faithfulness_prompt(question, answer, context))
        if not score.figures[1]:
            failure = Missed(CheckFailureCode.NO_CLAIMS, (), "a statement of fact", answer)
            return Scored(1.0) if self.allow_no_claims else Scored(0.0, failure)
        expected = "claims that the context supports"
        return _build_outcome(score, self.threshold, CheckFailureCode.UNSUPPORTED_CLAIMS, expected)


class _RecallSettings(Settings):
    reference: _Reference
    threshold: _Threshold = 1
    question: _Question = None


class ContextRecall(JudgeSettings, _RecallSettings, RetrievalCheck):
    """The share of the claims in `reference` that the context supports is at least `threshold`."""

    default_metric = "context_recall"
    reads_context = True

    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        return retrieval_prompts.build_recall_prompt(self.question or prompt, self.reference.strip(), ())

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        assert evidence.judge
        if not (context := list(evidence.retrieved_texts)):
            return _EMPTY_CONTEXT
        question = self.question or _get_question(evidence)
        score = await evidence.judge(retrieval_prompts.build_recall_prompt(question, self.reference.strip(), context))
        expected = "a context that supports the reference's claims"
        return _build_outcome(score, self.threshold, CheckFailureCode.CLAIMS_NOT_RETRIEVED, expected)


class _PrecisionSettings(Settings):
    reference: Phrase | None = Field(None, description="An answer that is known to be correct. Default: the agent's.")
    threshold: _Threshold = 0.7
    question: _Question = None


class ContextPrecision(JudgeSettings, _PrecisionSettings, RetrievalCheck):
    """Useful passages precede irrelevant ones: the context's average precision is at least `threshold`."""

    default_metric = "context_precision"
    reads_context = True

    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        passages = [""] * MAX_RANKED_PASSAGES
        return retrieval_prompts.build_precision_prompt(self.question or prompt, passages, self.reference, answer)

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        assert evidence.judge
        if not (passages := list(evidence.retrieved_texts)):
            return _EMPTY_CONTEXT
        if not ((answer := _get_answer(evidence)) or self.reference):
            return _build_empty_answer_failure(evidence)
        if evidence.context.scenario.context is None:
            passages = list(dict.fromkeys(passage for text in passages for passage in split_passages(text)))
        question, passages = self.question or _get_question(evidence), passages[:MAX_RANKED_PASSAGES]
        score = await evidence.judge(
            retrieval_prompts.build_precision_prompt(question, passages, self.reference, answer)
        )
        if not score.figures[1]:  # The judge labelled every passage as instructions.
            return _EMPTY_CONTEXT
        if score.value >= self.threshold:
            return Scored(score.value)
        labels = zip(score.reason.splitlines(), passages, strict=True)
        details = "\n".join(f"{label}: {' '.join(passage.split())[:100]}" for label, passage in labels)
        figures = (*score.figures, score.value, self.threshold)
        return Scored(score.value, Missed(CheckFailureCode.LOW_PRECISION, figures, "useful passages first", details))


def split_passages(text: str) -> list[str]:
    """Return the items of a JSON list, alone or as an object's only list, or else the paragraphs of `text`."""
    value = parse_output(text)
    if isinstance(value, dict):
        lists = [item for item in value.values() if isinstance(item, list) and item]
        value = lists[0] if len(lists) == 1 and len(to_text(lists[0])) > len(to_text(value)) / 2 else [text]
    passages = map(to_text, value) if isinstance(value, list) else _PARAGRAPH_BREAK.split(text)
    return [passage.strip() for passage in passages if passage.strip()]


class _RelevanceSettings(Settings):
    threshold: _Threshold = 0.7
    question: Phrase | None = Field(None, description="What the agent was asked. Default: the last user message.")
    embeddings: JudgeEntry | None = Field(None, description="The embedding model. Default: the same as for `similar`.")


class AnswerRelevance(JudgeSettings, _RelevanceSettings, RetrievalCheck):
    """Questions that a judge infers from the answer have a mean cosine similarity of `threshold` to the real one."""

    default_metric = "answer_relevance"
    embeddings_key = "embeddings"

    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        return retrieval_prompts.build_questions_prompt(answer)

    def build_embedding_prompt(self, prompt: str) -> JudgePrompt:
        return build_similarity_prompt(self.question or prompt, "")

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        assert evidence.judge
        if not (answer := _get_answer(evidence)):
            return _build_empty_answer_failure(evidence)
        question = self.question or _list_user_messages(evidence)[-1]
        verdict = await evidence.judge(self.build_prompt(question, answer))
        score = 0.0
        if verdict.value:
            prompt = build_similarity_prompt(question, *verdict.reason.splitlines())
            score = (await evidence.judge(prompt)).value
        reason = f"it answers these questions:\n{verdict.reason}" if verdict.value else verdict.reason
        return apply_threshold(score, self.threshold, evidence.answer, reason, f"an answer to: {question}")


class _FactualitySettings(Settings):
    reference: _Reference
    accept: OneOrMore[Literal["same", "superset", "subset", "immaterial"]] = Field(
        ["same", "superset", "subset", "immaterial"], description="The categories that score 1. The others score 0."
    )
    threshold: _Threshold = 1
    question: _Question = None


class Factuality(JudgeSettings, _FactualitySettings, RetrievalCheck):
    """The answer's facts are consistent with those of `reference`."""

    default_metric = "factuality"

    def build_prompt(self, prompt: str, answer: str) -> JudgePrompt:
        return retrieval_prompts.build_factuality_prompt(self.question or prompt, self.reference, answer)

    def get_reference_answer(self) -> str:
        return self.reference

    async def grade(self, evidence: Evidence) -> CheckOutcome:
        assert evidence.judge
        if not (answer := _get_answer(evidence)):
            return _build_empty_answer_failure(evidence)
        verdict = await evidence.judge(self.build_prompt(_get_question(evidence), answer))
        category = list(FACT_CATEGORIES)[verdict.figures[0]]
        if (score := float(category in self.accept)) >= self.threshold:
            return Scored(score, None, verdict.reason)
        failure_code = CheckFailureCode.FACTS_CONFLICT if category == "conflict" else CheckFailureCode.FACTS_DIFFER
        return Scored(score, Missed(failure_code, (), self.reference, evidence.answer), verdict.reason)
