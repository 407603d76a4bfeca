"""Verifies that every candidate's agent can start before a paid run spends anything."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil

from evallanes.agents.base import AgentError, Assignment
from evallanes.common.errors import Diagnostic, InputError, is_private_output_allowed
from evallanes.execution.python_scenario import PythonScenario
from evallanes.execution.sandboxes import AttemptSandbox, SandboxProvider
from evallanes.gateway.channel import Channel
from evallanes.gateway.providers import read_api_keys
from evallanes.gateway.redaction import SecretRedactor
from evallanes.loading.candidate import LoadedCandidate
from evallanes.loading.scenario import build_template_variables
from evallanes.planning.plan import Plan, Trial
from evallanes.results.causes import Cause
from evallanes.results.events import Observation
from evallanes.tools.executor import ToolExecutor
from evallanes.trace.sidecar import TraceManager
lazy from evallanes.agents.pool.request_probe import ProbeSource
lazy from evallanes.agents.startup_error import summarize_startup_error
lazy from evallanes.gateway.server import GatewayServer
lazy from evallanes.gateway.tool_names import MCP_EXTENSION

PROBE_TRIAL_COUNT = 10
PROBE_TIMEOUT_SECONDS = 30
_STARTUP_CAUSES = (Cause.AGENT_CRASHED, Cause.PROGRAM_MISSING)
_HINTS = {
    Cause.PROGRAM_MISSING: "Install it or correct its path, or select the other candidates.",
    Cause.OUTAGE: "Start the service or correct 'url', or select the other candidates.",
}
_DEFAULT_HINT = "Fix that, or select the other candidates."


@asynccontextmanager
async def start_agents(plan: Plan, sandbox_provider: SandboxProvider) -> AsyncIterator[GatewayServer | None]:
    """Start the agents of `plan`, and yield their gateway server, or None if the run needs no verification.

    Started workers are kept for the run. Raises `InputError` with a diagnostic for each candidate that cannot start.
    """
    candidates = [candidate for candidate in plan.candidates if candidate.agent.calls_over_http]
    if not candidates or not (plan.options.lane.is_live or plan.options.record):
        yield None
        return
    server = GatewayServer()
    try:
        await server.start()
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(_diagnose_startup(candidate, plan, server, sandbox_provider))
                for candidate in candidates
            ]
        if diagnostics := [diagnostic for task in tasks if (diagnostic := task.result())]:
            raise InputError(*diagnostics)
        yield server
    finally:
        # A run has closed these already, and closing them again has no effect.
        for candidate in plan.candidates:
            await candidate.agent.close()
        await server.close()


async def _diagnose_startup(
    candidate: LoadedCandidate, plan: Plan, server: GatewayServer, sandbox_provider: SandboxProvider
) -> Diagnostic | None:
    """Return a diagnostic if the agent of `candidate` cannot start."""
    agent, started_at = candidate.agent, time.time()
    try:
        scenarios = [group.scenario for group in plan.groups if candidate in group.candidates]
        try:
            await agent.start(server)
        except AgentError as error:
            # A Python scenario's fixtures may set the environment variables that the import needs.
            has_only_tests = all(isinstance(scenario, PythonScenario) for scenario in scenarios)
            if error.cause is not Cause.AGENT_CRASHED or not has_only_tests:
                raise
        # A command that fails before its first request spends nothing, so only another candidate's spend is at risk.
        if agent.needs_startup_probe and any(
            other is not candidate and (other.route or not other.agent.is_metered) for other in plan.candidates
        ):
            await _probe_trials(candidate, plan, server, sandbox_provider)
    except AgentError as error:
        api_keys = list(read_api_keys([agent.candidate.api_key_env]))
        if error.cause is Cause.AGENT_CRASHED:
            root = (candidate.checkout or plan.project).root
            public_text, private_text = summarize_startup_error(error, agent, root, started_at, api_keys)
        else:
            detail = SecretRedactor([*agent.get_secrets(), *api_keys])(error.detail)
            public_text, private_text = detail.partition("\n")[0], ""
        hint = _HINTS.get(error.cause, _DEFAULT_HINT)
        if private_text and not is_private_output_allowed():
            hint += " The full error is shown when CI is unset."
        message = f"candidate '{candidate.id}' cannot start: {public_text or 'it fails before its first model call'}"
        return Diagnostic(candidate.node.location, message.rstrip("."), hint, private_text)
    return None


async def _probe_trials(
    candidate: LoadedCandidate, plan: Plan, server: GatewayServer, sandbox_provider: SandboxProvider
) -> None:
    """Raise `AgentError` if every probed trial crashes before its first request."""
    trials = [trial for trial in plan.iter_trials() if trial.candidate is candidate]
    trials = [trial for trial in trials if not (trial.is_skipped or isinstance(trial.group.scenario, PythonScenario))]
    errors = []
    for trial in trials[:: max(1, ceil(len(trials) / PROBE_TRIAL_COUNT))]:
        if not (error := await _probe_trial(trial, server, sandbox_provider)):
            return
        errors.append(error)
    if errors:
        raise errors[0]


async def _probe_trial(trial: Trial, server: GatewayServer, sandbox_provider: SandboxProvider) -> AgentError | None:
    """Run `trial` up to its first request to the gateway. Return its error if it crashed before that."""
    agent, scenario = trial.candidate.agent, trial.group.scenario
    row = scenario.get_row(trial.row_index)
    variables, observation, source = build_template_variables(row), Observation(), ProbeSource()
    sandbox, traces, access_token = (
        AttemptSandbox(sandbox_provider, trial, variables),
        TraceManager(bytes),
        server.issue_token(),
    )
    trace = traces.create_trace(observation.events)
    channel = Channel(source, 1, scenario.settings, observation, agent.is_side_call, trace)
    channel.extension_handlers[MCP_EXTENSION] = source.block_request
    access_token.bind_channel(channel)
    tool_executor = ToolExecutor(scenario.toolkit, row, observation, channel)
    assignment = Assignment(
        scenario.settings,
        variables,
        channel,
        observation,
        tool_executor,
        server,
        access_token,
    )

    async def send_prompt() -> None:
        requirements = sandbox.get_requirements()
        assert requirements
        sandbox.require_compatibility()
        assignment.sandbox = await sandbox.open_for_agent(requirements, server.socket_path)
        session = agent.session(assignment)
        try:
            await session.start()
            await session.send(scenario.render_prompt(variables))
        finally:
            await session.close()

    turn = asyncio.create_task(send_prompt())
    try:
        await asyncio.wait(
            [turn, source.first_request], timeout=PROBE_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        turn.cancel()
        # Any other exception is left for the real trial to report.
        (error,) = await asyncio.gather(turn, return_exceptions=True)
        channel.has_timed_out = True  # The blocked request gets no grace period.
        await server.revoke_token(access_token)
        trace.destroy()
        traces.close()
        await sandbox.close()
    has_started = source.first_request.done() or channel.usage_meter.request_count
    return error if isinstance(error, AgentError) and error.cause in _STARTUP_CAUSES and not has_started else None
