"""Converts an attempt to spans that follow OpenTelemetry's conventions for generative AI.

Spans contain only numbers, enum values and names from the suite. Anything that a model or an agent wrote is omitted,
including a call's id, the name of a tool that the scenario does not define, and a model other than the candidate's.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from evallanes.common.money import to_usd
from evallanes.gateway.providers import split_model
from evallanes.gateway.types import LoggedCall
from evallanes.planning.plan import Trial
from evallanes.results.events import Event
from evallanes.results.trial import TrialResult, Usage

_Attributes = Mapping[str, str | float | list[str] | None]
_PROVIDER_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}


@dataclass(frozen=True, slots=True)
class _Operation:
    name: str
    subject: str | None
    start_time: float
    end_time: float
    attributes: _Attributes
    error: str | None = None

    def start_span(self, tracer: Tracer, parent: Context) -> Span:
        """Start this operation's span under `parent`."""
        attributes = {"gen_ai.operation.name": self.name, "error.type": self.error, **self.attributes}
        span = tracer.start_span(
            f"{self.name} {self.subject}" if self.subject else self.name,
            parent,
            SpanKind.CLIENT if self.name in ("chat", "embeddings") else SpanKind.INTERNAL,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=_to_nanoseconds(self.start_time),
        )
        if self.error:
            span.set_status(StatusCode.ERROR)
        return span


def write_spans(
    tracer: Tracer, trial: Trial, result: TrialResult, events: Sequence[Event], calls: Sequence[LoggedCall]
) -> int:
    """Write one trace to `tracer` for an attempt at `trial`, and return its span count."""
    now = time.time()
    provider, model = split_model(trial.candidate.agent.candidate.model or "")
    provider = _PROVIDER_NAMES.get(provider, provider)
    tool_names = {tool.name for tool in trial.group.scenario.settings.tools}
    children = [
        *(_describe_model_call(call, provider, model) for call in calls),
        *_describe_tool_calls(events, tool_names),
    ]
    start_time = min([now, *(event.at for event in events), *(call.started_at for call in calls)])
    error = result.cause.value if result.cause and result.outcome != "skip" else None
    attributes = _build_attempt_attributes(result, provider, model)
    root = _Operation("invoke_agent", result.candidate, start_time, now, attributes, error).start_span(
        tracer, Context()
    )
    for child in children:
        child.start_span(tracer, set_span_in_context(root)).end(_to_nanoseconds(child.end_time))
    for event in events:
        if event.kind not in ("tool_call", "tool_result", "generic"):
            root.add_event(f"evallanes.{event.kind}", timestamp=_to_nanoseconds(event.at))
    for check in result.checks:
        score = {
            "gen_ai.evaluation.name": check.name,
            "gen_ai.evaluation.score.label": _format_score_label(check.passed),
        }
        reason = {"gen_ai.evaluation.explanation": check.reason} if check.reason else {}
        root.add_event("gen_ai.evaluation.result", score | reason, _to_nanoseconds(now))
    root.end(_to_nanoseconds(now))
    return 1 + len(children)


def _build_attempt_attributes(result: TrialResult, provider: str, model: str) -> _Attributes:
    return {
        "gen_ai.agent.name": result.candidate,
        "gen_ai.provider.name": provider or None,
        "gen_ai.request.model": model or None,
        **_build_usage_attributes(result.usage),
        "evallanes.suite": result.suite,
        "evallanes.scenario": result.scenario,
        "evallanes.row": result.row,
        "evallanes.fault": result.fault,
        "evallanes.repeat": result.repeat,
        "evallanes.outcome": result.outcome,
        "evallanes.cause": result.cause and result.cause.value,
        "evallanes.replies": result.replies,
        "evallanes.cost_usd": result.cost_usd,
        "evallanes.trace.sha256": result.trace.sha256 if result.trace else None,
    }


def _describe_model_call(call: LoggedCall, provider: str, model: str) -> _Operation:
    public_model = model if call.model == model else None
    attributes: _Attributes = {
        "gen_ai.provider.name": provider or None,
        "gen_ai.request.model": public_model,
        "gen_ai.response.finish_reasons": [call.finish] if call.is_conversational else None,
        **_build_usage_attributes(call.usage),
        "evallanes.cost_usd": None if call.cost is None else to_usd(call.cost),
        "evallanes.side_call": call.is_side_call,
    }
    return _Operation(
        "chat" if call.is_conversational else "embeddings", public_model, call.started_at, call.ended_at, attributes
    )


def _describe_tool_calls(events: Sequence[Event], scenario_tools: set[str]) -> Iterator[_Operation]:
    results: dict[str, Event] = {}
    for event in reversed(events):
        if event.kind == "tool_result":
            results[event.call_id] = event
        elif event.kind == "tool_call":
            result = results.pop(event.call_id, event)
            name = event.name if event.name in scenario_tools else None
            error = "tool_error" if result.failed else None
            yield _Operation(
                "execute_tool", name, event.at, max(event.at, result.at), {"gen_ai.tool.name": name}, error
            )


def _build_usage_attributes(usage: Usage | None) -> _Attributes:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
    }


def _format_score_label(passed: bool) -> str:
    return "pass" if passed else "fail"


def _to_nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
