"""Chooses each trial's reply source: a script, a recording or a live provider."""

from collections.abc import Callable
from functools import cached_property, partial

from evallanes.common.errors import is_private_output_allowed
from evallanes.gateway.budget import Account, TrialBudgetSource
from evallanes.gateway.gateway import Gateway, NoModelSource
from evallanes.gateway.script import ScriptedSource
from evallanes.gateway.types import ReplySource
from evallanes.loading.scenario import build_template_variables
from evallanes.parsing.templates import Variables
from evallanes.planning.plan import Plan, Trial
from evallanes.recording.reuse import ReplyCache, compute_request_digest
from evallanes.recording.reusing_source import ReusingSource
from evallanes.results.transcript import Transcript
from evallanes.results.trial import TrialResult
from evallanes.store.replies import ReplyStore
lazy from evallanes.agents.environment import CustomAgentCandidate
lazy from evallanes.execution.judging import JudgeSession
lazy from evallanes.execution.model_mismatch import ModelTracker, RequestedModels
lazy from evallanes.execution.recordings import RecordingManager
lazy from evallanes.execution.simulated_user import SimulatedUser
lazy from evallanes.gateway.routing import Route
lazy from evallanes.gateway.shared_embeddings import EmbeddingCache, SharedEmbeddingSource
lazy from evallanes.recording.context import PassThroughSource, RecordingContext


class ReplySourceFactory:
    """Creates the reply sources and judge sessions of the trials in `plan`."""

    def __init__(self, plan: Plan, gateway: Gateway, reply_store: ReplyStore) -> None:
        self._reply_store = reply_store
        self._stores_text = is_private_output_allowed()
        self._plan = plan
        self._gateway = gateway
        self._uses_recordings = False
        self._notices: set[str] = set()
        self._requested_models: RequestedModels | None = None

    def create_model_tracker(self, trial: Trial) -> ModelTracker | None:
        """Return a tracker for one attempt at `trial`, if its agent is the user's own and may call a provider."""
        agent, route = trial.candidate.agent, trial.candidate.route
        if not (route and agent.calls_over_http and isinstance(agent.candidate, CustomAgentCandidate)):
            return None
        self._requested_models = self._requested_models or RequestedModels()
        return ModelTracker(self._requested_models, trial.candidate.id, route)

    def create_judge_session(self, trial: Trial, variables: Variables) -> JudgeSession | None:
        """Return a judge session for one attempt at `trial`, or None if it has no judge and no simulated user."""
        if not (trial.group.scenario.model_graded_expectations or trial.group.scenario.user):
            return None
        account, cache = self._create_account(trial, is_shared=True), self._create_cache(trial.position)
        return JudgeSession(trial, variables, self._gateway, self._notices, account, cache)

    def attach_judge_recording(
        self, judge_session: JudgeSession, trial: Trial, variables: Variables, source: ReplySource | None
    ) -> None:
        """Give `judge_session` the judge recording of `trial`, unless the lane is live without --record."""
        if not self._plan.options.lane.is_live or self._plan.options.record:
            judge_session.recording = self._recordings.open_judge_recording(trial, variables, source)

    def create_user(self, trial: Trial, variables: Variables, judge_session: JudgeSession | None) -> SimulatedUser:
        """Return the simulated user of `trial`, which shares the account and the cache of `judge_session`."""
        user = trial.group.scenario.user
        assert user and judge_session
        return SimulatedUser(user, variables, self._gateway, self._notices, judge_session.account, judge_session.cache)

    def prepare_user(self, user: SimulatedUser, trial: Trial, variables: Variables, source: ReplySource | None) -> None:
        """Give `user` its recording, and reserve its budget. `source` is the agent's. Raises `TrialError`."""
        if not self._plan.options.lane.is_live or self._plan.options.record:
            user.recording = self._recordings.open_user_recording(trial, variables, source)
        user.reserve_budget()

    def open_source(self, trial: Trial, variables: Variables, judge_session: JudgeSession | None) -> ReplySource:
        """Return the reply source of `trial`. Raises `TrialError`, before the agent starts, if it cannot reply."""
        options = self._plan.options
        has_function_calls = trial.candidate.agent.calls_over_http
        if options.lane.is_live and not options.record:
            source = self._create_live_source(trial, variables, judge_session)
            return PassThroughSource(source) if has_function_calls else source
        steps = trial.group.scenario.render_script(variables)
        script = None if steps is None else ScriptedSource(steps)
        if script and not has_function_calls and not options.record:
            return script
        return self._recordings.open_source(
            trial, variables, script, lambda: self._create_live_source(trial, variables, judge_session)
        )

    def open_import_source(self, trial: Trial) -> ReplySource:
        """Return the source for the calls that the agent of `trial` makes at import. Raises `TrialError`.

        A later import of a candidate with the same settings reuses the model's replies, also after a resume.
        """

        def create_live_source() -> ReplySource:
            if not (route := trial.candidate.route):
                return NoModelSource()
            # The store's keys are trial indexes, which are never negative.
            digest = compute_request_digest("import", repr(trial.candidate.agent.candidate.model_dump()).encode())
            return ReusingSource(
                self._create_cache(-1 - int.from_bytes(digest[:7])),
                partial(self._connect_provider, trial, route, Account(("import", trial.candidate), is_shared=False)),
                partial(self._create_matching_context, trial, build_template_variables({})),
            )

        return self._recordings.open_import_source(trial, create_live_source)

    def finish_import(self, source: ReplySource) -> None:
        """Keep, and with --record save, the calls of an import that succeeded. Raises `TrialError`."""
        self._recordings.finish_import(source)

    def finish_attempt(
        self,
        trial: Trial,
        source: ReplySource | None,
        result: TrialResult,
        build_transcript: Callable[[], Transcript] = lambda: Transcript([], None),
    ) -> bool:
        """Save any recording before `result` is committed. Return True to discard the attempt and run it again."""
        return self._uses_recordings and self._recordings.finish_attempt(trial, source, result, build_transcript)

    def close(self) -> list[str]:
        """Return the closing notices. CI logs show them, so they contain no prompt or model output."""
        notices = sorted(self._notices) + (self._requested_models.list_notices() if self._requested_models else [])
        return notices + (self._recordings.close() if self._uses_recordings else [])

    def _create_cache(self, trial_index: int) -> ReplyCache:
        return ReplyCache(self._reply_store, trial_index, self._gateway.redactor, stores_text=self._stores_text)

    def _create_account(self, trial: Trial, *, is_shared: bool) -> Account:
        """Return a budget account. A `trial` with stored replies costs less, so it is estimated separately."""
        return Account(
            (trial.group.start, trial.candidate, self._reply_store.has_replies(trial.position)), is_shared=is_shared
        )

    def _create_matching_context(self, trial: Trial, variables: Variables) -> RecordingContext:
        return self._recordings.create_context(trial, variables)

    def _create_live_source(
        self, trial: Trial, variables: Variables, judge_session: JudgeSession | None
    ) -> ReplySource:
        source: ReplySource = NoModelSource()
        if route := trial.candidate.route:
            account = judge_session.account if judge_session else self._create_account(trial, is_shared=False)
            create_context = partial(self._create_matching_context, trial, variables)
            source = ReusingSource(
                judge_session.cache if judge_session else self._create_cache(trial.position),
                partial(self._connect_provider, trial, route, account),
                create_context if trial.candidate.agent.calls_over_http else None,
            )
            if budget := self._plan.lane.budgets.get(trial.candidate.id):
                source = TrialBudgetSource(source, budget)
        if judge_session:
            judge_session.reserve_budget()
        return source

    def _connect_provider(self, trial: Trial, route: Route, account: Account) -> ReplySource:
        source = self._gateway.create_live_source(route, account)
        if trial.candidate.agent.calls_over_http:
            return SharedEmbeddingSource(source, route, account, self._embedding_cache)
        return source

    @cached_property
    def _embedding_cache(self) -> EmbeddingCache:
        return EmbeddingCache()

    @cached_property
    def _recordings(self) -> RecordingManager:
        """Created on first use, because a scripted or live run of the built-in agent needs no recordings."""
        self._uses_recordings = True
        return RecordingManager(self._plan, self._gateway.redactor, self._gateway.budget.batch_writer.halt_writes)
