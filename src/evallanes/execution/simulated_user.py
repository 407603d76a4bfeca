"""Plays the user of one attempt, with a model whose calls are capped, stored and recorded like a judge's."""

from functools import partial

from evallanes.agents.base import Agent
from evallanes.config.steps import Step
from evallanes.execution.conversation import Conversation, StepError
from evallanes.gateway.budget import Account
from evallanes.gateway.gateway import Gateway
from evallanes.gateway.types import ReplySource, TrialError, UsageMeter
from evallanes.judge.client import JudgeReplySource
from evallanes.judge.user_prompt import CONVERSATION_START, build_user_prompt, format_conversation, parse_user_reply
from evallanes.loading.simulated_user import LoadedUser
from evallanes.parsing.templates import Variables
from evallanes.recording.reuse import ReplyCache
from evallanes.recording.types import list_strings
from evallanes.results.causes import PROVIDER_CAUSES, Cause
from evallanes.results.events import Event
from evallanes.results.judge import JudgeSpend
from evallanes.results.trial import TrialResult
lazy from evallanes.execution.judge_recordings import JudgeRecording

# Estimates, for admitting a trial before its conversation exists. Each call reserves for its actual request.
_ESTIMATED_CONVERSATION_BYTES = 4096
_MAX_RESERVED_CALLS = 3
_USER_CAUSES = {
    Cause.BUDGET: Cause.BUDGET,
    Cause.BAD_RECORDING: Cause.BAD_RECORDING,
    Cause.RECORDING_MISSING: Cause.USER_RECORDING_MISSING,
    Cause.RECORDING_STALE: Cause.USER_RECORDING_STALE,
    **dict.fromkeys((*PROVIDER_CAUSES, Cause.INCOMPLETE_REPLY), Cause.USER_UNAVAILABLE),
}


class SimulatedUser:
    """The `user` of one attempt. It shares `account` and `cache` with the agent and the judges.

    Missing credentials are added to `notices`. A failure raises `TrialError`, with a cause that names the user.
    """

    def __init__(
        self,
        user: LoadedUser,
        variables: Variables,
        gateway: Gateway,
        notices: set[str],
        account: Account,
        cache: ReplyCache,
    ) -> None:
        self.behavior = user.render_behavior(variables)
        self.recording: JudgeRecording | None = None
        """None in a live lane without --record."""
        self._model = user.model
        self._gateway, self._notices, self._account, self._cache = gateway, notices, account, cache
        self._spend = JudgeSpend()
        self._turn_count = 0
        self._has_stopped = False
        self._recorded_steps: list[Step] | None = None

    def require_follow_ups(self, agent: Agent) -> None:
        """Raise `StepError` if the user may send a second message and `agent` takes only one."""
        if self.behavior.max_turns > 1 and "follow_up" not in agent.abilities:
            raise StepError(Cause.USER_UNSUPPORTED, None, "")

    def reserve_budget(self) -> None:
        """Before the agent spends, verify that the model is available and reserve the cost of its first calls."""
        call_count = min(self.behavior.max_turns - 1, _MAX_RESERVED_CALLS)
        if not (call_count and self._model.route) or (self.recording and self.recording.context.path.exists()):
            return
        try:
            self._create_live_source()
        except TrialError as error:
            raise self._translate_error(error) from None
        prompt = build_user_prompt(self.behavior, format_conversation(()))
        self._account.judge_reserve += call_count * self._model.compute_max_cost(prompt, _ESTIMATED_CONVERSATION_BYTES)

    async def run_conversation(self, conversation: Conversation, prompt: str) -> None:
        """Open `conversation`, send `prompt`, and continue until the user stops."""
        first_step = Step(say=prompt)
        async with conversation.open([first_step] * min(self.behavior.max_turns, 2)):
            await conversation.take_step(first_step)
            await self.continue_conversation(conversation)

    async def continue_conversation(self, conversation: Conversation) -> None:
        """Reply to each answer in `conversation`, whose first message has been sent, until the user stops."""
        if self._recorded_steps:
            for step in self._recorded_steps[1:]:
                await conversation.take_step(step)
            return
        assignment = conversation.assignment
        observation, meter = assignment.observation, assignment.channel.usage_meter
        self._turn_count = 1
        while True:
            # The channel ignores some errors only if the agent has answered.
            observation.answer = await conversation.wait_until_idle()
            agent_error, observation.answer = assignment.channel.error, None
            if agent_error or self._turn_count >= self.behavior.max_turns:
                return
            messages = observation.strip_reasoning().list_messages(assignment.messages)
            meter.begin_wait()
            try:
                message = await self._request_message(format_conversation(messages))
            finally:
                meter.end_wait()
            if message is None:
                self._has_stopped = True
                observation.events.append(Event("generic", "The simulated user reports its goal as met.", "user"))
                return
            self._turn_count += 1
            await conversation.take_step(Step(say=message))

    async def replay_steps(self, prompt: str) -> list[Step]:
        """Return `prompt` and the recorded messages as steps, since a fault changes the answers that they reply to."""
        assert self.recording
        context, steps = self.recording.context, [Step(say=prompt)]
        path = next((path for path in self.recording.paths if path.exists()), context.path)
        recording = context.recording_store.read_recording(path)
        texts = list_strings([call.request for call in recording.calls] if recording else [])
        recorded_conversations = (text for text in texts if text.startswith(CONVERSATION_START))
        while len(steps) < self.behavior.max_turns:
            # The recorded request is replayed, so that an edited goal or a missing reply is reported.
            if (message := await self._request_message(next(recorded_conversations, CONVERSATION_START))) is None:
                self._has_stopped = True
                break
            steps.append(Step(say=message))
        self._turn_count, self._recorded_steps = len(steps), steps
        return steps

    def update_result(self, result: TrialResult) -> None:
        """Set the user's spend and number of messages in `result`."""
        result.user_cost_usd = self._spend.cost_usd
        result.user_turns, result.has_user_stopped = self._turn_count, self._has_stopped

    async def _request_message(self, conversation_text: str) -> str | None:
        """Return the message that follows `conversation_text`, or None if the user stops."""
        redact, model, recording = self._gateway.redactor, self._model, self.recording
        prompt = build_user_prompt(self.behavior, redact(conversation_text))
        create_source = partial(JudgeReplySource, self._create_live_source, model, prompt, self._spend, self._cache)
        try:
            source = recording.get_source(create_source) if recording else create_source()
            response = await source.serve(model.build_request(prompt), UsageMeter(), None)
        except TrialError as error:
            raise self._translate_error(error) from None
        assert response.reply
        try:
            return parse_user_reply(response.reply)
        except TrialError:
            if recording:
                recording.discard_last_response()
            raise

    def _translate_error(self, error: TrialError) -> TrialError:
        cause, detail = _USER_CAUSES.get(error.cause, Cause.USER_ERROR), error.detail
        if cause in (Cause.USER_UNAVAILABLE, Cause.USER_ERROR):
            detail = f"{self._model.name}: {error.cause.description}. {detail}".strip()
        return TrialError(cause, detail, http_status=error.http_status)

    def _create_live_source(self) -> ReplySource:
        model = self._model
        assert model.route
        if names := ", ".join(model.missing_variables):
            self._notices.add(f"The simulated user's model {model.name} has no credentials. Export {names}.")
        return self._gateway.create_live_source(model.route, self._account)
