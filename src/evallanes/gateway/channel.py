"""The per-trial entry point of the gateway, through which every model call passes."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from pydantic_core import to_json

from evallanes.config.suite import Scenario
from evallanes.gateway.call_tracer import CallTracer, TracingStreamWriter
from evallanes.gateway.http_types import (
    HttpForwarder,
    HttpRequest,
    HttpResponseWriter,
    HttpSource,
    LoggingResponseWriter,
    build_blocked_error,
)
from evallanes.gateway.protocols.input_texts import read_system_prompt
from evallanes.gateway.protocols.types import MALFORMED_ERRORS, Reply
from evallanes.gateway.types import (
    CallContent,
    LoggedCall,
    ReplySource,
    Request,
    Response,
    StreamWriter,
    TrialError,
    UsageMeter,
    reject_if_malformed,
)
from evallanes.results.causes import PROVIDER_CAUSES, Cause
from evallanes.results.events import BreakpointKind, Observation, TurnInterruptedError
from evallanes.results.transcript import HttpCall
from evallanes.trace.sidecar import Trace
lazy from evallanes.gateway.attribution import GATEWAY_PARAMETERS, attribute_rejection, attribute_timeout
lazy from evallanes.gateway.error_responses import build_trial_error_response
lazy from evallanes.gateway.tool_call_tracker import ToolCallTracker

MAX_SIDE_CALLS = 1000
# An agent that exits sooner than this after a call did not intend to wait for it.
_MIN_WAIT_SECONDS = 0.5
_RECOVERABLE_CAUSES = PROVIDER_CAUSES | {Cause.REQUEST_REJECTED}
_OPTIONAL_CALL_IGNORED_CAUSES = _RECOVERABLE_CAUSES | {
    Cause.UNPRICED_MODEL,
    Cause.UNBOUNDED_REQUEST,
    Cause.INCOMPLETE_REPLY,
    Cause.UNSUPPORTED_REPLY,
}


class Channel:
    """Admits, traces and logs one trial's model calls, and tracks the error that the trial ends with."""

    def __init__(
        self,
        source: ReplySource,
        max_requests: int,
        scenario: Scenario,
        observation: Observation | None,
        is_side_call: Callable[[Request], bool],
        trace: Trace,
    ) -> None:
        """If `observation` is given, the tool calls and results in the traffic are added to it."""
        self.source = source
        self.extension_handlers = source.get_extension_handlers()
        self._http_source = source if isinstance(source, HttpSource) else None
        self._scenario = scenario
        self._observation = observation
        self._is_side_call = is_side_call
        self.tool_call_tracker = (
            ToolCallTracker(observation.events, [tool.name for tool in scenario.tools]) if observation else None
        )
        self.trace = trace
        self.pause_handler: Callable[[BreakpointKind], Awaitable[None]] | None = None
        """Pauses the agent while a scenario step runs."""
        self.usage_meter = UsageMeter()
        self.call_log: list[LoggedCall] = []
        """The calls that got a reply, in the order in which they ended."""
        self.http_log: list[HttpCall] = []
        """The other HTTP requests, in the order in which they began."""
        self.logs_content = False
        """Whether `call_log` retains each call's content, from which `context` is computed."""
        self.has_timed_out = False
        self.has_main_call = False
        """Whether a main call got its reply, or was still in flight when the agent stopped."""
        self.configured_parameters: Collection[str] = ()
        """The names in the candidate's `params`."""
        self._provider_waits: list[tuple[float, float]] = []
        """The start and end of each live call, in the agent's own time. The end is infinite while it is in flight."""
        self._backoff_start: float | None = None
        self._rejected_request: Request | None = None
        self._error: TrialError | None = None
        self._embedding_error: TrialError | None = None
        self._probe_error: TrialError | None = None
        self.candidate_model = ""
        """The candidate's model without its provider, which a scripted list of models contains."""
        self.on_request: Callable[[Request], None] | None = None
        """Called with each model request, before it is served."""
        self._max_requests = max_requests
        self._side_call_count = 0
        self._abandoned_call_cutoff = 0.0
        self._claimed_events: set[int] = set()

    @property
    def error(self) -> TrialError | None:
        """The error that prevents the trial from passing. A rejected embedding counts only if there is no answer."""
        embedding_error = self._embedding_error
        has_answered = self._observation and self._observation.answer is not None
        is_ignored = has_answered and embedding_error and embedding_error.cause is Cause.REQUEST_REJECTED
        probe_error = self._probe_error if self._observation and not has_answered else None
        return self._error or (None if is_ignored else embedding_error) or probe_error

    @error.setter
    def error(self, error: TrialError | None) -> None:
        self._error = error

    @property
    def is_online(self) -> bool:
        """Whether the agent's HTTP requests may reach their servers: in the live lane, or with --record."""
        return bool(self._http_source and self._http_source.is_online)

    async def call_model(self, request: Request, stream_writer: StreamWriter | None = None) -> Response:
        """Return the response to `request`, streamed to `stream_writer` if given. A failure is an error response."""
        started_at, previous_error = time.time(), self._error
        if self.on_request:
            self.on_request(request)
        try:
            response = await self._serve_request(request, stream_writer)
        except (
            TurnInterruptedError
        ):  # The turn was interrupted, so no reply is paid for and no script step is consumed.
            self.usage_meter.request_count -= 1
            self.has_main_call = True
            return build_trial_error_response(request, TrialError(Cause.CANCELLED), is_repeated=True)
        except TrialError as error:
            self._record_error(request, error)
            return build_trial_error_response(request, error, is_repeated=previous_error is not None)
        except asyncio.CancelledError:
            self.has_main_call |= not request.is_side_call
            if self._was_abandoned(started_at):
                self._record_error(
                    request, TrialError(Cause.PROVIDER_STALLED, "the agent's own client stopped waiting")
                )
            raise
        if response.reply and request.protocol.is_billed:
            self._record_reply(request, response, response.reply, started_at)
            if not request.protocol.is_conversational:
                self._embedding_error = None
            # A call that was already in flight is not the agent's recovery from a later failure.
            elif not (request.is_side_call or self.has_timed_out) and self._error is previous_error:
                self._error = self._probe_error = None
            if self.pause_handler:
                await self.pause_handler("model_reply")
        return response

    async def call_http(self, request: HttpRequest, writer: HttpResponseWriter, forward: HttpForwarder) -> None:
        """Write the response to `request`, which is not a model call, to `writer`. Only a live trial uses `forward`.

        A request that fails the trial gets an error response. Raises `HttpConnectionError`, live or replayed.
        """
        logging_writer = LoggingResponseWriter(request, writer)
        self.http_log.append(logging_writer.call)
        try:
            if not self._http_source:
                raise TrialError(Cause.CONNECTION_BLOCKED, "no HTTP request is allowed here")
            await self._http_source.serve_http(request, logging_writer, forward)
        except TrialError as error:
            self.reject_request(error)
            # The detail quotes the recording, which must not reach a model.
            body = to_json({"error": {"message": f"evallanes: {error.cause.agent_message}"}})
            await writer.start(402, [("content-type", "application/json"), ("content-length", str(len(body)))])
            await writer.write(body)

    def has_recorded_loopback_port(self, port: int) -> bool:
        """Return whether the trial replays an HTTP server that had the loopback `port`."""
        return bool(self._http_source and self._http_source.has_recorded_loopback_port(port))

    def admit_connection(self, host: str, port: int) -> bool:
        """Return whether the agent may open a TCP connection that is not HTTP. If not, the trial fails."""
        try:
            if not self._http_source:
                raise build_blocked_error(host, port)
            self._http_source.admit_connection(host, port)
        except TrialError as error:
            self.reject_request(error)
            return False
        return True

    def record_route_error(self, error: TrialError, *, is_probe: bool) -> None:
        """Record a request for a route that is not served. A probe counts only if the agent does not get past it."""
        if is_probe:
            self._probe_error = error
        else:
            self.reject_request(error)

    def reject_request(self, error: TrialError) -> None:
        """Make `error` the trial's error, unless it already has one that the agent cannot recover from."""
        if self._error is None or self._error.cause in _RECOVERABLE_CAUSES:
            self._error = error

    async def _serve_request(self, request: Request, stream_writer: StreamWriter | None) -> Response:
        tracer = request.tracer = CallTracer(self.trace, request, self._claimed_events)
        try:
            self._admit_request(request)
            tracer.collect_tool_results()
            if self.pause_handler and not request.is_side_call:
                await self.pause_handler("model_request")
            if self.source.name != "live":
                tracer.record_sent(to_json(request.body), "local")
                stream_writer = stream_writer and TracingStreamWriter(tracer, stream_writer)
            if self.source.name == "live" and not request.is_optional:
                response = await self._time_live_call(request, stream_writer)
            else:
                response = await self.source.serve(request, self.usage_meter, stream_writer)
        except BaseException:
            tracer.record_failure(request.body)
            raise
        tracer.record_response(response, is_side_call=request.is_side_call)
        return response

    async def _time_live_call(self, request: Request, stream_writer: StreamWriter | None) -> Response:
        """The agent's back-off after a provider's failure counts as part of its next call."""
        start = self._read_agent_clock() if self._backoff_start is None else self._backoff_start
        index, self._backoff_start = len(self._provider_waits), None
        self._provider_waits.append((start, math.inf))
        try:
            return await self.source.serve(request, self.usage_meter, stream_writer)
        except TrialError as error:
            if error.cause in PROVIDER_CAUSES:
                self._backoff_start = self._read_agent_clock()
            raise
        finally:
            self._provider_waits[index] = start, self._read_agent_clock()

    def _read_agent_clock(self) -> float:
        return time.monotonic() - self.usage_meter.get_excluded_seconds()

    def _admit_request(self, request: Request) -> None:
        if self._error and self._error.cause not in _RECOVERABLE_CAUSES:
            raise self._error
        with reject_if_malformed(request):
            request.is_side_call = (
                request.is_side_call or not request.protocol.is_conversational or self._is_side_call(request)
            )
        if self.tool_call_tracker and not request.is_side_call:
            self.tool_call_tracker.read_request(request)
        if request.is_side_call:
            if self._side_call_count >= (max_side_calls := max(MAX_SIDE_CALLS, self._max_requests)):
                raise self.error or TrialError(Cause.REQUEST_CAP, f"the limit is {max_side_calls} side calls")
        elif self.usage_meter.request_count - self._side_call_count >= self._max_requests:
            raise self.error or TrialError(Cause.REQUEST_CAP, f"the limit is {self._max_requests} requests")
        self._side_call_count += request.is_side_call
        self.usage_meter.request_count += 1
        with reject_if_malformed(request):
            if not self._scenario.web_search and request.protocol.has_web_search(request.body):
                raise TrialError(Cause.WEB_SEARCH, "the request was not sent")

    def _record_error(self, request: Request, error: TrialError) -> None:
        if request.is_optional and error.cause in _OPTIONAL_CALL_IGNORED_CAUSES:
            return
        if error.cause is Cause.REQUEST_REJECTED:
            self._rejected_request = request
        if not request.protocol.is_conversational and error.cause in _RECOVERABLE_CAUSES:
            self._embedding_error = error
        else:
            self.reject_request(error)

    def _record_reply(self, request: Request, response: Response, reply: Reply, started_at: float) -> None:
        if (usage := response.usage) is None:
            with suppress(*MALFORMED_ERRORS):
                usage = request.protocol.read_usage(response.body).usage
        self.has_main_call |= not request.is_side_call
        logged_call = LoggedCall(
            request.model,
            usage,
            response.cost,
            reply.text,
            reply.finish,
            request.is_side_call,
            started_at,
            time.time(),
            len(reply.tool_calls),
            request.protocol.is_conversational,
        )
        if not request.is_side_call:
            with suppress(*MALFORMED_ERRORS):
                logged_call.system_prompt = read_system_prompt(request.protocol, request.body)
        if self.logs_content:
            logged_call.content = CallContent(request.protocol, request.body, response.body, reply)
        self.call_log.append(logged_call)
        if self.tool_call_tracker and not request.is_side_call:
            self.tool_call_tracker.read_reply(request, reply)

    def handle_timeout(self, timeout_seconds: float) -> None:
        """Attribute exceeding `timeout_seconds` to an outstanding failed call, else to the provider or the agent."""
        self.has_timed_out = True
        now = self._read_agent_clock()
        cause = attribute_timeout(((start, min(end, now)) for start, end in self._provider_waits), timeout_seconds)
        if self.error is None or (cause is Cause.PROVIDER_STALLED and self.usage_meter.last_activity_times):
            self.error = TrialError(cause, f"the limit is {timeout_seconds:g} s")

    def mark_agent_ended(self) -> None:
        """Stop sending requests. An agent that was stopped, or exited during an active stream, abandoned no call."""
        if self.usage_meter.has_agent_ended:
            return
        self.usage_meter.has_agent_ended = True
        was_stopped = self.has_timed_out or (self._observation and self._observation.was_cancelled)
        is_streaming = any(
            time.monotonic() - activity_time < _MIN_WAIT_SECONDS
            for activity_time in self.usage_meter.last_activity_times.values()
        )
        if self.source.name == "live" and not (was_stopped or is_streaming):
            self._abandoned_call_cutoff = time.time() - _MIN_WAIT_SECONDS

    def _was_abandoned(self, started_at: float) -> bool:
        has_recovered = any(call.ended_at > started_at and not call.is_side_call for call in self.call_log)
        return started_at < self._abandoned_call_cutoff and not has_recovered

    def set_sandbox_directories(self, workspace: str, home: str, tmp: str) -> None:
        """Pass the attempt's `workspace`, `home` and `tmp` directories to the reply source."""
        self.source.set_sandbox_directories(workspace, home, tmp)

    def close(self) -> None:
        """Close the reply source, and determine the trial's final `error`."""
        self.error = self.source.close(self.error)
        last_call = next((call for call in reversed(self.call_log) if not call.is_side_call), None)
        # An external agent may return a truncated reply as its answer.
        if self._observation and not self.error and last_call and last_call.finish == "truncated":
            self.error = TrialError(Cause.TRUNCATED)
        if (error := self.error) and error.cause is Cause.REQUEST_REJECTED and self._rejected_request:
            cause = attribute_rejection(
                error.detail,
                is_agent_request=self._observation is not None,
                has_model_output=last_call is not None,
                configured_parameters={
                    *self.configured_parameters,
                    *GATEWAY_PARAMETERS.difference(self._rejected_request.body),
                },
            )
            self.error = TrialError(cause, error.detail, http_status=error.http_status)
