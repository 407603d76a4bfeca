"""The services that all attempts of one run share."""

import asyncio
import os
from collections.abc import Awaitable, Sequence
from functools import cached_property
from typing import Any

from evallanes.agents.base import AgentError
from evallanes.execution.reply_sources import ReplySourceFactory
from evallanes.execution.run_context import RunContext
from evallanes.gateway.budget import Budget
from evallanes.gateway.environment_secrets import find_environment_secrets
from evallanes.gateway.gateway import Gateway
from evallanes.gateway.providers import read_api_keys
from evallanes.gateway.redaction import SecretRedactor
from evallanes.gateway.types import TrialError
from evallanes.planning.digests import EnvironmentDigests
from evallanes.planning.plan import Plan, Trial
from evallanes.results.crash import CRASH_CAUSES, Crash
from evallanes.store.replies import ReplyStore
from evallanes.trace.sidecar import TraceManager
lazy from evallanes.agents.crashes.reporter import CrashReporter

_SLOW_AGENT_SECONDS = 0.25
_MAX_TASKS_PER_ITERATION = 6


class RunServices:
    """The gateway, traces, reply sources and sandbox provider of a run of `plan`."""

    def __init__(self, plan: Plan, context: RunContext, budget: Budget, reply_store: ReplyStore) -> None:
        assert context.sandbox_provider, "open_run_context() was called without a plan"
        self.gateway = Gateway(plan.lane, budget, _create_redactor(plan))
        if context.server:
            self.gateway.adopt_server(context.server)
        self.traces = TraceManager(self.gateway.redactor.redact_bytes)
        self.reply_sources = ReplySourceFactory(plan, self.gateway, reply_store)
        self.environment_digests = EnvironmentDigests(plan)
        self.sandbox_provider = context.sandbox_provider
        self.lane = plan.lane
        self._plan = plan
        self._started_at = context.started_at
        self._iteration_slots = asyncio.Semaphore(_MAX_TASKS_PER_ITERATION)

    @cached_property
    def _crash_reporter(self) -> CrashReporter:
        return CrashReporter(self._started_at)

    def build_crash(self, trial: Trial, error: AgentError | TrialError) -> Crash | None:
        """Return the publishable part of the exception in the user's code that caused `error`, if there is one."""
        if error.cause not in CRASH_CAUSES:
            return None
        if isinstance(error, TrialError):  # The scenario's tool or fixture.
            return self._crash_reporter.build_crash(error, self._plan.project.root, None)
        root = (trial.candidate.checkout or self._plan.project).root
        return self._crash_reporter.build_crash(error, root, trial.candidate.agent.candidate)

    def summarize_exceptions(self, exceptions: Sequence[dict[str, Any]]) -> str | None:
        """Return the publishable summary of the `exceptions` of a check or a test function."""
        return self._crash_reporter.summarize_exceptions(exceptions, self._plan.project.root)

    async def yield_throttled(self) -> None:
        """Yield to the event loop, resuming only a few tasks per iteration.

        Slow calls start and end in bursts. Throttling sends the first requests before the others are built.
        """
        async with self._iteration_slots:
            await asyncio.sleep(0)

    def yield_before_grading(self, agent_seconds: float) -> Awaitable[None]:
        """Yield to the event loop, throttled only if `agent_seconds` is long.

        Fast attempts resume together: running the same step of each in sequence is faster than one attempt at a time.
        """
        return self.yield_throttled() if agent_seconds > _SLOW_AGENT_SECONDS else asyncio.sleep(0)

    async def close(self) -> list[str]:
        """Close every service and agent, and return the notices for the end of the run's output."""
        self.traces.close()
        for candidate in self._plan.candidates:
            await candidate.agent.close()
        await self.gateway.close()
        return self.reply_sources.close() + self.gateway.list_notices()


def _create_redactor(plan: Plan) -> SecretRedactor:
    """Return a redactor for the secrets of every candidate, task and judge in `plan`."""
    candidates, scenarios = plan.candidates, [group.scenario for group in plan.groups]
    secrets = [secret for candidate in candidates if candidate.route for secret in candidate.route.secrets]
    secrets += (secret for candidate in candidates for secret in candidate.agent.get_secrets())
    secrets += read_api_keys(candidate.agent.candidate.api_key_env for candidate in candidates)
    secrets += (os.environ.get(name, "") for scenario in scenarios for name in scenario.settings.task_env)
    judges = (judge for scenario in scenarios for judge in scenario.model_graded_expectations)
    judge_routes = (model.route for judge in judges for model in judge.models)
    secrets += {secret for route in judge_routes if route for secret in route.secrets}
    user_routes = (scenario.user.model.route for scenario in scenarios if scenario.user)
    secrets += {secret for route in user_routes if route for secret in route.secrets}
    agent_files = [path for candidate in candidates for path in candidate.agent.get_source_files()]
    return SecretRedactor(secrets, find_environment_secrets(plan.project.root, agent_files))
