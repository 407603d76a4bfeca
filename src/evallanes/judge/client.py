"""The judge client, and the reply source that stores, reuses and accounts for its responses."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from string import ascii_uppercase

from pydantic_core import to_json

from evallanes.common.errors import is_private_output_allowed
from evallanes.common.money import to_pico, to_usd
from evallanes.config.lane import Lane
from evallanes.gateway.budget import Account, Budget
from evallanes.gateway.gateway import Gateway
from evallanes.gateway.protocols.types import Json, Reply
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.timeout import ActiveTimeout
from evallanes.gateway.types import ReplySource, Request, Response, StreamWriter, TrialError, UsageMeter
from evallanes.judge import parsing, prompts
from evallanes.judge.model import JudgeModel
from evallanes.judge.parsing import GeneratedCriterion, InvalidVerdictError, JudgeScore, Verdict
from evallanes.judge.prompts import TIE, JudgePrompt
from evallanes.parsing.reasoning import strip_reasoning
from evallanes.recording.reuse import ReplyCache, compute_request_digest, parse_body, restore_response
from evallanes.results.causes import UNFINISHED_CAUSES, Cause
from evallanes.results.judge import JudgeSpend
from evallanes.store.batch_writer import BatchWriter
from evallanes.store.database import Store
from evallanes.store.replies import ReplyStore, StoredReply, find_runs_with_replies
lazy from evallanes.judge.embeddings import parse_similarity

MAX_COMPARED_ANSWERS = len(ascii_uppercase)
_OMITTED_REASON = "The reason was not stored, because CI is set."


class JudgeReplySource(ReplySource):
    """Serves one judge request from `cache`, or else from the provider, and adds its cost to `spend`."""

    name = "live"

    def __init__(
        self,
        open_live_source: Callable[[], ReplySource],
        model: JudgeModel,
        judge_prompt: JudgePrompt,
        spend: JudgeSpend,
        cache: ReplyCache,
    ) -> None:
        self._open_live_source = open_live_source
        self._model = model
        self._judge_prompt = judge_prompt
        self._spend = spend
        self._cache = cache

    async def serve(self, request: Request, usage_meter: UsageMeter, stream_writer: StreamWriter | None) -> Response:
        model = self._model
        namespace = f"{model.name} {model.route and model.route.base_url}"
        request_digest = compute_request_digest(namespace, to_json(request.body))
        if stored_reply := self._cache.take_reply(request_digest):
            response = restore_response(stored_reply, parse_body(stored_reply), request, usage_meter)
            if self._cache.is_paid_by_this_run:
                self._add_spend(usage_meter)
        else:
            response = await self._serve_live(request, usage_meter)
            self._store_reply(request_digest, request, response)
        return response

    async def _serve_live(self, request: Request, usage_meter: UsageMeter) -> Response:
        live_source = self._open_live_source()
        final_error: TrialError | None = TrialError(Cause.CANCELLED)
        try:
            response = await self._serve_with_timeout(live_source, request, usage_meter)
            final_error = None
            return response
        except TrialError as error:
            final_error = error
            raise
        finally:
            live_source.close(final_error)
            if final_error is None or usage_meter.spent or not usage_meter.is_cost_known:
                self._add_spend(usage_meter)

    async def _serve_with_timeout(
        self, live_source: ReplySource, request: Request, usage_meter: UsageMeter
    ) -> Response:
        """Time spent waiting for the cap, a rate limit or a retry does not count towards the timeout."""
        timeout_seconds = self._model.settings.timeout
        async with ActiveTimeout(usage_meter, timeout_seconds):
            return await live_source.serve(request, usage_meter, None)
        raise TrialError(Cause.PROVIDER_STALLED, f"the judge's timeout is {timeout_seconds:g} s")

    def _add_spend(self, usage_meter: UsageMeter) -> None:
        cost = to_usd(usage_meter.spent) if usage_meter.is_cost_known else None
        tokens = usage_meter.usage.input, usage_meter.usage.output
        self._spend.add(JudgeSpend([self._model.name], 1, *tokens, cost, {self._judge_prompt.purpose: 1}))

    def _store_reply(self, request_digest: bytes, request: Request, response: Response) -> None:
        assert response.reply
        if self._cache.stores_text:
            body = response.to_bytes()
        elif fields := _extract_scores(response.reply, self._judge_prompt):
            verdict = Reply(to_json({"reason": _OMITTED_REASON, **fields}).decode(), [])
            body = to_json(request.protocol.write_reply(verdict, request.model))
        else:
            return
        reply = StoredReply(request_digest, body, response.usage, response.cost)
        self._cache.add_reply(reply, has_text=self._cache.stores_text)


def _extract_scores(reply: Reply, judge_prompt: JudgePrompt) -> Json | None:
    """Return the verdict's fields that contain no model text, or None if it has none or is invalid."""
    try:
        if judge_prompt.purpose == "score":
            parse_verdict = judge_prompt.parse_verdict or parsing.parse_score
            score: JudgeScore = parse_verdict(parsing.extract_verdict(reply, judge_prompt))
            return score.text_free_fields
        if judge_prompt.purpose == "verdict":
            label, _ = parsing.parse_winner(parsing.extract_verdict(reply, judge_prompt), list(ascii_uppercase))
            return {"winner": label or TIE}
    except parsing.InvalidVerdictError:
        pass
    return None


@dataclass(frozen=True, slots=True)
class ComparisonResult:
    """The result of comparing answers."""

    winner: str | None
    """None for a tie."""
    reason: str
    is_position_biased: bool = False
    """Whether the judge chose differently when the order was reversed, which makes the result a tie."""


class JudgeClient:
    """Sends prompts to one judge model.

    Its methods raise `TrialError` if there is no reply (also when the cap rejects the call), and `InvalidVerdictError`
    if the reply cannot be parsed.
    """

    def __init__(
        self, model: JudgeModel, create_source: Callable[[JudgePrompt], ReplySource], spend: JudgeSpend
    ) -> None:
        self.model = model
        self.spend = spend
        self.is_unfinished = False
        """Whether a request got no reply for a reason that may not recur when the command is repeated."""
        self._create_source = create_source

    async def generate_criteria(self, description: str, examples: Sequence[str] = ()) -> list[GeneratedCriterion]:
        """Generate three to six criteria from a task's `description` and `examples`."""
        return await self.send_prompt(prompts.build_criteria_prompt(description, examples), parsing.parse_criteria)

    async def recommend_fix(self, problem: str, examples: Sequence[str] = ()) -> str:
        """Return advice on fixing `problem`, given `examples` of it."""
        return await self.send_prompt(
            prompts.build_recommendation_prompt(problem, examples), parsing.parse_recommendation
        )

    async def compare_answers(self, rubric: str, answers: Mapping[str, str], prompt: str = "") -> ComparisonResult:
        """Select the best of up to `MAX_COMPARED_ANSWERS` `answers` to `prompt`, according to `rubric`.

        The keys of `answers` are hidden from the judge. The winner must win in both orders.
        """
        winner, reason = await self._compare_once(rubric, prompt, list(answers.items()))
        reversed_winner, _ = await self._compare_once(rubric, prompt, list(answers.items())[::-1])
        if winner == reversed_winner:
            return ComparisonResult(winner, reason)
        return ComparisonResult(
            None, "The judge chose differently when the order was reversed.", is_position_biased=True
        )

    async def _compare_once(self, rubric: str, prompt: str, answers: list[tuple[str, str]]) -> tuple[str | None, str]:
        labelled_answers = dict(zip(ascii_uppercase[: len(answers)], answers, strict=True))
        names = {label: name for label, (name, _) in labelled_answers.items()}
        judge_prompt = prompts.build_comparison_prompt(
            rubric, prompt, {label: answer for label, (_, answer) in labelled_answers.items()}
        )
        label, reason = await self.send_prompt(judge_prompt, partial(parsing.parse_winner, labels=list(names)))
        resolved_reason = re.sub(r"[Cc]andidate ([A-Z])\b", lambda match: names.get(match[1], match[0]), reason)
        return names[label] if label else None, resolved_reason

    async def send_prompt[ReadT](self, judge_prompt: JudgePrompt, parse_verdict: Callable[[Verdict], ReadT]) -> ReadT:
        """Send `judge_prompt`, and return the result of `parse_verdict` on the reply's verdict."""
        reply = (await self._send_request(judge_prompt)).reply
        assert reply
        try:
            return parse_verdict(parsing.extract_verdict(reply, judge_prompt))
        except InvalidVerdictError as error:
            error.reply = strip_reasoning(reply.text)
            raise

    async def request_score(self, judge_prompt: JudgePrompt) -> JudgeScore:
        """Send `judge_prompt`, which asks for a score or for two embeddings, and return the score."""
        if judge_prompt.purpose == "embed":
            return parse_similarity((await self._send_request(judge_prompt)).body, judge_prompt)
        return await self.send_prompt(judge_prompt, judge_prompt.parse_verdict or parsing.parse_score)

    async def _send_request(self, judge_prompt: JudgePrompt) -> Response:
        try:
            request = self.model.build_request(judge_prompt)
            return await self._create_source(judge_prompt).serve(request, UsageMeter(), None)
        except TrialError as trial_error:
            self.is_unfinished |= trial_error.cause in UNFINISHED_CAUSES
            raise


@asynccontextmanager
async def open_judges(
    models: Sequence[JudgeModel],
    spend: JudgeSpend,
    store: Store,
    run_number: int,
    cap_usd: float,
    lane: Lane,
    notices: list[str],
) -> AsyncIterator[dict[JudgeModel, JudgeClient]]:
    """Yield a client for each of `models`, for use outside a plan. All share the cap `cap_usd`.

    Costs are added to `spend` and charged to `run_number` in `store`, which reuses the replies of unfinished runs with
    the same selection. `lane` sets retries and rate limits. Lines for the terminal are appended to `notices`.
    """
    batch_writer = BatchWriter(store, run_number)
    reply_store = ReplyStore(
        store, batch_writer, run_number, find_runs_with_replies(store, store.get_selection(run_number))
    )
    redactor = SecretRedactor(secret for model in models if model.route for secret in model.route.secrets)
    gateway = Gateway(lane, Budget(to_pico(cap_usd), store.get_charged_picodollars(run_number), batch_writer), redactor)
    cache = ReplyCache(reply_store, 0, redactor, stores_text=is_private_output_allowed())

    def create_source(model: JudgeModel, judge_prompt: JudgePrompt) -> ReplySource:
        assert model.route
        open_live_source = partial(gateway.create_live_source, model.route, Account((model, judge_prompt.purpose)))
        return JudgeReplySource(open_live_source, model, judge_prompt, spend, cache)

    judges = {model: JudgeClient(model, partial(create_source, model), spend) for model in models}
    try:
        yield judges
        if not any(judge.is_unfinished for judge in judges.values()):
            reply_store.delete_replies(0)
    finally:
        if cache.reused_count:
            notices.append(f"Judge replies reused from the unfinished command, at no cost: {cache.reused_count:,}.")
        if reply_store.has_replies(0):
            notices.append("The verdicts so far are stored. Repeat the command to pay only for the rest.")
        await gateway.close()
        batch_writer.close()
