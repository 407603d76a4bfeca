"""One attempt at a trial: runs the agent, grades what it did and builds the result."""

import asyncio
import json
import traceback

from evallanes.agents.base import AgentError, Assignment
from evallanes.common.errors import is_archive_enabled, is_private_output_allowed
from evallanes.common.money import to_usd
from evallanes.config.messages import format_content, format_messages, is_plain_prompt
from evallanes.config.steps import Step
from evallanes.execution.attempt_state import AttemptState, grade_attempt
from evallanes.execution.call_records import add_model_calls
from evallanes.execution.conversation import Conversation, StepError, require_capabilities
from evallanes.execution.grading import find_filtered_call
from evallanes.execution.model_use import is_model_call_optional, is_model_unused
from evallanes.execution.python_scenario import PythonScenario
from evallanes.execution.sandboxes import AttemptSandbox, translate_sandbox_errors
from evallanes.execution.services import RunServices
from evallanes.gateway.channel import Channel
from evallanes.gateway.types import LoggedCall, ReplySource, TrialError
from evallanes.planning.plan import Trial
from evallanes.results.causes import Cause
from evallanes.results.events import Observation, build_timeline
from evallanes.results.transcript import GradingInputs, Transcript
from evallanes.results.trial import CheckResult, TrialResult
from evallanes.tools.executor import ToolExecutor
lazy from evallanes.execution.fault_injection import FaultInjectingSource, create_fault, evaluate_fault
lazy from evallanes.execution.simulated_user import SimulatedUser
lazy from evallanes.faults.base import Fault
lazy from evallanes.tools.mcp import McpServer


class Attempt:
    """A `RunnableAttempt` that runs the agent of `trial`, with a trace and, if needed, a sandbox."""

    def __init__(self, trial: Trial, services: RunServices) -> None:
        self.reply_source: ReplySource | None = None
        self._trial = trial
        self._services = services
        self._agent = trial.candidate.agent
        self._scenario = trial.group.scenario
        self._observation = Observation()
        self._state = AttemptState(trial, services, self._observation)
        self._sandbox = AttemptSandbox(services.sandbox_provider, trial, self._state.variables)
        self._trace = services.traces.create_trace(self._observation.events)
        self._channel: Channel | None = None
        self._tool_executor: ToolExecutor | None = None
        self._fault: Fault | None = None
        self._agent_seconds: float | None = None
        self._error: TrialError | AgentError | None = None
        self._invariant_results: list[CheckResult] = []
        self._user: SimulatedUser | None = None
        self._model_tracker = services.reply_sources.create_model_tracker(trial)

    @property
    def model_calls(self) -> list[LoggedCall]:
        """The model calls that the agent made."""
        return self._channel.call_log if self._channel else []

    @property
    def _max_turns(self) -> int:
        """The factor of the default timeout and request limit, which are sized for one message."""
        return self._user.behavior.max_turns if self._user else 1

    @property
    def _keeps_unread_context(self) -> bool:
        """Whether to store the context for a regrade. A sandboxed agent's requests are too large to keep unasked."""
        may_retrieve = self._agent.calls_over_http or bool(self._scenario.settings.tools)
        return (
            may_retrieve
            and (is_private_output_allowed() or is_archive_enabled())
            and not self._sandbox.get_requirements()
        )

    async def run(self) -> None:
        """Run and grade the agent, then verify the trace and evaluate the fault, if any."""
        state = self._state
        try:
            cause = await self._run_agent_and_grade()
            await self._trace.verify()
            if self._trace.invalidates_result(cause):
                cause = Cause.BAD_TRACE
            if self._fault:
                grading = state.grading
                cause = evaluate_fault(self._fault, cause, grading.checks, grading.comparisons, self._invariant_results)
            state.cause = cause
        except Exception:
            state.cause, state.error_detail = Cause.HARNESS_ERROR, traceback.format_exc()
        finally:
            state.close_judge_session()
            self._trace.destroy()
            await self._sandbox.close()

    async def _run_agent_and_grade(self) -> Cause | None:
        try:
            if self._trial.is_skipped:
                raise TrialError(Cause.SCENARIO_SKIPPED if self._trial.marks.skip else Cause.TEST_SKIPPED)
            with translate_sandbox_errors():
                prompt = self._scenario.render_prompt(self._state.variables)
                self._sandbox.require_compatibility()
                try:
                    await self._run_agent(prompt)
                except (TrialError, AgentError) as error:
                    if not self._sandbox.handle_agent_error(error, self._observation):
                        raise
                await self._services.yield_before_grading(self._agent_seconds or 0.0)
                await self._trace.verify()
                return await self._grade_answer(prompt)
        except (TrialError, AgentError) as error:
            self._error, self._state.error_detail = error, error.detail
            return error.cause

    def _open_channel(self) -> Channel:
        agent, settings, state = self._agent, self._scenario.settings, self._state
        if self._trial.fault:
            self._fault = create_fault(self._trial, self._services.lane, self._observation)
        source = self._services.reply_sources.open_source(self._trial, state.variables, state.judge_session)
        self.reply_source = source
        if self._fault:
            source = FaultInjectingSource(source, self._fault)
        max_requests = settings.max_requests or agent.candidate.max_requests or agent.max_requests * self._max_turns
        observation = self._observation if agent.calls_over_http else None
        channel = self._channel = Channel(source, max_requests, settings, observation, agent.is_side_call, self._trace)
        channel.pause_handler = self._observation.pause_at
        channel.logs_content = (
            self._scenario.may_read_context or isinstance(self._scenario, PythonScenario) or self._keeps_unread_context
        )
        channel.configured_parameters = agent.candidate.params
        channel.candidate_model = (agent.candidate.model or "").partition("/")[2]
        channel.on_request = self._model_tracker.add_request if self._model_tracker else None
        return channel

    async def _run_agent(self, prompt: str) -> None:
        agent, scenario, variables = self._agent, self._scenario, self._state.variables
        steps = scenario.render_steps(variables)
        require_capabilities(agent, steps)
        if scenario.user:
            self._user = self._services.reply_sources.create_user(self._trial, variables, self._state.judge_session)
            self._user.require_follow_ups(agent)
        channel = self._open_channel()
        self._tool_executor = ToolExecutor(scenario.toolkit, self._state.row, self._observation, channel)
        assignment = Assignment(
            scenario.settings,
            variables,
            channel,
            self._observation,
            self._tool_executor,
        )
        assignment.messages = scenario.render_messages(variables)
        assignment.input_data = scenario.render_input(variables)
        assignment.attachments = scenario.render_attachments(variables)
        conversation = Conversation(agent, assignment)
        conversation.redactor = self._services.gateway.redactor
        if budget := self._services.lane.budgets.get(self._trial.candidate.id):
            conversation.budget_seconds = budget.seconds
        try:
            if user := self._user:
                self._services.reply_sources.prepare_user(user, self._trial, variables, self.reply_source)
                conversation.default_timeout_seconds *= self._max_turns
                conversation.user_handler = user.continue_conversation
                steps = await user.replay_steps(prompt) if self._fault else None
            await self._attach_resources(assignment)
            await asyncio.sleep(0)  # Setting up all waiting attempts, then starting them all, takes 5% less time.
            await self._run_conversation(conversation, prompt, steps)
        except AgentError:
            if assignment.access_token:  # A call that the agent abandoned may show that the provider failed first.
                await assignment.access_token.unbind_channel()
            if not channel.error:
                raise
        finally:
            self._agent_seconds, self._state.sent_messages = conversation.seconds, assignment.messages
            if assignment.server and assignment.access_token:
                await assignment.server.revoke_token(assignment.access_token)
            channel.close()
        if channel.error:
            raise channel.error

    async def _attach_resources(self, assignment: Assignment) -> None:
        """Add to `assignment` what this kind of agent needs: HTTP access to the gateway and tools, and a sandbox."""
        channel = assignment.channel
        if self._agent.calls_over_http:
            McpServer(assignment.tool_executor).attach(channel)
            assignment.server = await self._services.gateway.get_server()
            assignment.access_token = assignment.server.issue_token()
            assignment.access_token.bind_channel(channel)
        if requirements := self._sandbox.get_requirements():
            socket_path = assignment.server.socket_path if assignment.server else None
            sandbox = assignment.sandbox = await self._sandbox.open_for_agent(requirements, socket_path)
            channel.set_sandbox_directories(sandbox.workspace, sandbox.home, sandbox.tmp)
            await assignment.copy_attachments()

    async def _run_conversation(self, conversation: Conversation, prompt: str, steps: list[Step] | None) -> None:
        if self._fault:
            self._fault.install_hooks(conversation.assignment)
        if isinstance(self._scenario, PythonScenario):
            await self._scenario.run_conversation(self._trial, conversation)
        elif self._fault:
            await self._fault.run_conversation(conversation, prompt, steps)
        elif self._user:
            await self._user.run_conversation(conversation, prompt)
        else:
            await conversation.run(prompt, steps)

    async def _grade_answer(self, prompt: str) -> Cause | None:
        state, channel, fault = self._state, self._channel, self._fault
        assert channel and self._tool_executor
        if state.has_no_output:
            return Cause.NO_ANSWER
        is_unused = is_model_unused(self._trial, channel, self.reply_source)
        is_call_missing = is_unused and not is_model_call_optional(state.scenario)
        if is_call_missing and not (fault and fault.has_fired):
            return Cause.NO_MODEL_CALL
        meter, tool_state = channel.usage_meter, self._tool_executor.state
        is_cost_known = meter.is_cost_known and meter.is_replayed_cost_known
        cost_usd = to_usd(meter.spent + meter.replayed_cost) if is_cost_known else None
        state.grading_inputs = GradingInputs(
            cost_usd,
            [call.usage for call in channel.call_log],
            json.dumps(tool_state, default=str) if tool_state else "",
            state.compute_environment_digest(channel.source.name if meter.request_count else None),
            is_filtered=find_filtered_call(channel.call_log) is not None,
            is_model_unused=is_unused,
        )
        cause = await grade_attempt(
            state,
            prompt,
            seconds=self._agent_seconds or 0.0,
            cost_usd=cost_usd,
            open_sandbox=self._sandbox.open_for_checks,
            tool_state=tool_state,
            model_calls=channel.call_log,
            trace=self._trace.summary,
            reply_source=self.reply_source,
        )
        if channel.logs_content and not fault and self._keeps_unread_context:
            state.keep_unread_context(channel.call_log)
        if cause is None and is_call_missing and fault and not fault.is_expected_failure(Cause.NO_MODEL_CALL):
            return Cause.NO_MODEL_CALL
        return cause

    def build_result(self) -> TrialResult:
        """Return the graded result, with the agent's timing, cost and tool use."""
        result = self._state.build_result(self._trace.summary)
        result.checks = (*result.checks, *self._invariant_results)
        result.tool_calls = len(self._observation.tool_calls)
        result.timeline = build_timeline(self._observation.events)
        if result.tool_calls:
            result.tool_errors = sum(event.failed for event in self._observation.filter_events("tool_result"))
        if self._user:
            self._user.update_result(result)
        if self._model_tracker:
            result.has_called_candidate_model = self._model_tracker.has_match
        if self._error:
            result.crash = self._services.build_crash(self._trial, self._error)
        if isinstance(error := self._error, TrialError):
            result.http_status, result.stale = error.http_status, error.mismatch
            result.route = error.route
        elif isinstance(error, StepError):
            result.step = error.step
        if self._agent_seconds is not None:
            result.seconds = round(self._agent_seconds, 4)
        if channel := self._channel:
            meter = channel.usage_meter
            result.cost_usd = to_usd(meter.spent) if meter.is_cost_known else None
            result.requests = meter.request_count
            result.replies = channel.source.name if meter.request_count else None
            if meter.usage.input or meter.usage.output:
                result.usage = meter.usage
        return result

    def build_transcript(self) -> Transcript:
        """Return the private transcript."""
        transcript = self._state.build_transcript()
        if self._channel:
            add_model_calls(transcript, self._channel.call_log)
            transcript.http_calls = self._channel.http_log
        if (messages := self._state.sent_messages) and not is_plain_prompt(messages):
            transcript.first_messages = [
                (message["role"], format_messages([message]) if "tool_calls" in message else format_content(message))
                for message in messages
            ]
        return transcript
