"""Detects a trial that never called its candidate's model."""

from evallanes.gateway.channel import Channel
from evallanes.gateway.providers import split_model
from evallanes.gateway.types import ReplySource
from evallanes.loading.scenario import LoadedScenario
from evallanes.planning.plan import Trial


def is_model_unused(trial: Trial, channel: Channel, source: ReplySource | None) -> bool:
    """Return whether the candidate of `trial` has a model, and `channel` shows no call to it.

    A fallback answer from a caught exception would otherwise pass every negative check.
    """
    agent = trial.candidate.agent
    if channel.has_main_call or not (agent.candidate.model and agent.is_metered):
        return False
    model_name = split_model(agent.candidate.model)[1]
    is_embedding_model_called = any(
        call.model == model_name and not call.is_conversational for call in channel.call_log
    )
    # A replay that skips a recorded call is stale, so a replay that gets here has no recorded call.
    is_replayed = source is not None and source.has_recording
    return not (is_embedding_model_called or is_replayed)


def is_model_call_optional(scenario: LoadedScenario) -> bool:
    """Return whether `scenario` declares that an agent may answer without its model."""
    has_count_check = any(expectation.name == "model_calls" for expectation in scenario.expectations)
    return has_count_check or scenario.settings.script == []
