"""The `http` agent: one request per turn to a deployed endpoint, whose model calls bypass the gateway."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic_core import to_json

from evallanes.agents.base import Agent, AgentError, Assignment, Session
from evallanes.agents.http.reply import HttpReply
from evallanes.agents.http.request import RequestTemplate
from evallanes.agents.http.settings import SERVICE_KEYS, HttpCandidate
from evallanes.common.errors import InvalidSettingError
from evallanes.common.text import to_text
from evallanes.config.messages import Message
from evallanes.config.project import Project
from evallanes.config.suite import Scenario
from evallanes.results.causes import Cause

# Lazy, so that an offline run never loads the code that can reach a network.
lazy from evallanes.agents.http.client import HttpClient
lazy from evallanes.agents.http.service import ServiceAgent


class HttpAgent(Agent):
    """Posts each prompt to the candidate's `url`."""

    settings = HttpCandidate
    is_metered = False
    calls_over_http = True  # The request is recorded and replayed as a function call.
    candidate: HttpCandidate

    def __new__(cls, candidate: HttpCandidate, project: Project, directory: Path) -> Agent:  # type: ignore[misc]
        """Return a `ServiceAgent` instead if `candidate` has `start`."""
        return ServiceAgent(candidate, project, directory) if candidate.start else super().__new__(cls)

    def __init__(self, candidate: HttpCandidate, project: Project, directory: Path) -> None:
        super().__init__(candidate, project, directory)
        if key := next((key for key in SERVICE_KEYS if key in candidate.model_fields_set), None):
            raise InvalidSettingError(
                f"'{key}' applies only to a started service", "Add 'start', or remove it.", key=key
            )
        self.request = RequestTemplate(candidate)
        if self.request.identifies_conversation:
            self.abilities = frozenset({"follow_up"})
        self._client: HttpClient | None = None

    def validate_messages(self, messages: Sequence[Message], scenario: Scenario) -> None:
        """The `body` template receives the list."""

    def validate_attachments(self, paths: Sequence[Path], scenario: Scenario) -> None:
        self.request.require_attachments()

    def get_secrets(self) -> Iterable[str]:
        return self.request.variable_reader.secrets

    async def start(self, server: object) -> None:
        # With a missing variable, each trial reports `no_credentials`, as for a missing provider key.
        if not self.request.variable_reader.missing_names:
            await self.get_client().verify_reachable()

    async def inspect_program(self) -> None:
        if missing := self.request.variable_reader.missing_names:
            raise InvalidSettingError(f"not set: {', '.join(missing)}", "Export it.")

    def session(self, assignment: Assignment) -> Session:
        return _HttpSession(self, assignment)

    def get_client(self) -> HttpClient:
        """Return the shared HTTP client. Raises `AgentError` if a required environment variable is unset."""
        self.request.require_variables()
        self._client = self._client or HttpClient(self.request.url, self.request.headers, is_deployed=True)
        return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.close()


class _HttpSession(Session):
    def __init__(self, agent: HttpAgent, assignment: Assignment) -> None:
        self._agent = agent
        self._assignment = assignment

    async def send(self, prompt: str) -> str:
        reply = await self._fetch_reply(prompt)
        event = reply.read_answer_event()
        self._assignment.observation.events += [*reply.read_tool_calls(), event]
        return event.text

    async def _fetch_reply(self, prompt: str) -> HttpReply:
        """Return the reply to `prompt`. As for a `@recorded` function, the lane calls, records or replays."""
        agent, assignment, paths = self._agent, self._assignment, self._agent.candidate.reply_paths
        extensions, meter = assignment.channel.extension_handlers, assignment.channel.usage_meter
        request = {"url": agent.candidate.url, "body": agent.request.render_body(assignment, prompt, session_id="")}
        status, decision = await extensions["function"]({"name": "http", "arguments": to_json(request).decode()})
        if status != 200:
            raise AgentError(Cause.RECORDING_MISSING, to_text(decision))
        if "outcome" in decision:
            reply = HttpReply(decision["outcome"].get("returned"), paths)
            meter.replayed_cost += (cost := reply.read_cost()) or 0
            meter.is_replayed_cost_known &= cost is not None
            return reply
        client, cost_was_known = agent.get_client(), meter.is_cost_known
        meter.is_cost_known = False
        payload = to_json(agent.request.render_body(assignment, prompt, assignment.session_id))
        reply = HttpReply(await client.post(payload, paths), paths)
        if (cost := reply.read_cost()) is not None:
            meter.spent += cost
            meter.is_cost_known = cost_was_known
        if "record" in decision:
            await extensions["function-ended"]({"record": decision["record"], "outcome": {"returned": reply.body}})
        return reply
