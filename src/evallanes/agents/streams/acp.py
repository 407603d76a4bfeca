"""Reads the JSON-RPC messages of an ACP connection: acpx's log, or a live client's traffic."""

from evallanes.agents.streams.acp_updates import PromptUpdateAssembler
from evallanes.agents.streams.base import StreamReader
from evallanes.agents.streams.errors import InvalidEventError, StreamErrorKind, require
from evallanes.agents.streams.fields import JsonFields
from evallanes.agents.streams.turn import ReportedUsage, Turn, UsageScope

_PROMPT_METHOD = "session/prompt"
_SESSION_OPEN_METHODS = ("session/new", "session/load", "session/resume")
_SETUP_METHODS = ("initialize", "authenticate", *_SESSION_OPEN_METHODS)
_IGNORED_METHOD_PREFIXES = ("session/close", "_session/steering", "session/set_", "fs/", "terminal/", *_SETUP_METHODS)
_TURN_UPDATES = ("agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update")
_IGNORED_UPDATES = (
    "available_commands_update",
    "config_option_update",
    "current_mode_update",
    "usage_update",  # Context size, not spend.
    "user_message_chunk",
)


class AcpReader(StreamReader):
    """Reads the messages of both directions in order, without knowing which side sent each.

    A connection may carry many prompts. `finish` returns the result of the latest, and feeding may then continue.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending_requests: list[tuple[int | str, JsonFields]] = []
        self._prompt: PromptUpdateAssembler | None = None
        self._has_prompted = False
        self._agent_name = ""
        self._banner: str | None = None

    def _read_event(self, event: JsonFields) -> None:
        require(event.get_text("jsonrpc") == "2.0", StreamErrorKind.WRONG_SHAPE)
        request_id = _get_request_id(event)
        if "method" in event:
            self._read_call(event.get_text("method"), event)
            if request_id is not None:
                self._pending_requests.append((request_id, event))
        elif "error" in event:
            self._read_error(request_id, event.get_object("error"))
        else:
            require("result" in event, StreamErrorKind.WRONG_SHAPE)
            self._read_result(request_id, event)

    def _read_call(self, method: str, call: JsonFields) -> None:
        if method == _PROMPT_METHOD:
            require(self._prompt is None, StreamErrorKind.OUT_OF_SEQUENCE)
            require(not self._has_pending_request(*_SETUP_METHODS), StreamErrorKind.BEFORE_START)
            self._require_same_session(call.get_object("params").get_text("sessionId"))
            self._turn = Turn()
            self._prompt, self._has_prompted = PromptUpdateAssembler(self._turn), True
        elif method == "initialize":
            require(not self._has_prompted, StreamErrorKind.OUT_OF_SEQUENCE)
        elif method == "session/update":
            self._read_update(call.get_object("params"))
        elif method == "session/request_permission":
            params = call.get_object("params")
            self._get_running_prompt(params).read_permission_request(params.get_object("toolCall"))
        elif method == "session/cancel":
            if self._prompt:
                self._prompt.cancel_requested = True
        elif not method.startswith(_IGNORED_METHOD_PREFIXES):
            self._turn.add_generic_event(method)

    def _read_update(self, params: JsonFields) -> None:
        update = params.get_object("update")
        kind = update.get_text("sessionUpdate")
        if kind in _TURN_UPDATES:
            # Loading a session replays its history, which is not part of this prompt.
            if not self._has_pending_request("session/load") and not self._is_startup_banner(kind, update):
                self._get_running_prompt(params).read_update(kind, update)
        elif kind == "session_info_update":
            require(
                self._has_prompted or not update.find_value("_meta.codex.error.turnId", str),
                StreamErrorKind.BEFORE_START,
            )
            if self._prompt:
                self._prompt.read_update(kind, update)
        elif kind not in _IGNORED_UPDATES:
            self._turn.add_generic_event(kind)

    def _is_startup_banner(self, kind: str, update: JsonFields) -> bool:
        if kind != "agent_message_chunk" or "messageId" in update:
            return False
        if self._banner is not None:  # pi-acp declares its banner, which may arrive after the prompt has gone out.
            return update.find_value("content.text", str) == self._banner
        return not self._has_prompted

    def _get_running_prompt(self, params: JsonFields) -> PromptUpdateAssembler:
        if self._prompt is None:
            raise InvalidEventError(StreamErrorKind.AFTER_END if self._turn.outcome else StreamErrorKind.BEFORE_START)
        self._require_same_session(params.get_text("sessionId"))
        return self._prompt

    def _has_pending_request(self, *methods: str) -> bool:
        return any(request.get_text("method") in methods for _, request in self._pending_requests)

    def _pop_request(self, request_id: int | str | None, *, ends_prompt: bool = False) -> JsonFields:
        """Remove and return the pending request with `request_id`.

        Each side numbers its own requests, so two can share an id. A reply with a stop reason (`ends_prompt`) belongs
        to the prompt; any other belongs to the later request, because the earlier one is waiting for it.
        """
        for index in reversed(range(len(self._pending_requests))):
            pending_id, request = self._pending_requests[index]
            if pending_id == request_id and (not ends_prompt or request.get_text("method") == _PROMPT_METHOD):
                del self._pending_requests[index]
                return request
        raise InvalidEventError(StreamErrorKind.RESULT_BEFORE_CALL)

    def _read_result(self, request_id: int | str | None, reply: JsonFields) -> None:
        request = self._pop_request(request_id, ends_prompt=reply.find_value("result.stopReason", str) is not None)
        method = request.get_text("method")
        if method == "initialize":
            self._agent_name = reply.find_value("result.agentInfo.name", str) or ""
        elif method in _SESSION_OPEN_METHODS:
            require(self._prompt is None, StreamErrorKind.OUT_OF_SEQUENCE)
            session_fields = reply.get_object("result") if method == "session/new" else request.get_object("params")
            self.session_id = session_fields.get_text("sessionId")
            self._banner = reply.find_value("result._meta.piAcp.startupInfo", str)
            # A failed resume that the client has recovered from no longer determines the outcome.
            self._turn = Turn()
        elif method == _PROMPT_METHOD:
            result = reply.get_object("result")
            self._get_running_prompt(request.get_object("params")).end_prompt(result.get_text("stopReason"))
            self._prompt = None
            if result.get_optional("usage", dict):
                scope: UsageScope = "last_request" if self._agent_name == "OpenCode" else "turn"
                self._turn.usage = _parse_usage(result.get_object("usage"), scope)

    def _read_error(self, request_id: int | str | None, error: JsonFields) -> None:
        text = error.get_text("message")
        # acpx reports its own failures, such as a timeout, with no id.
        if request_id is None or self._pop_request(request_id).get_text("method") in (_PROMPT_METHOD, *_SETUP_METHODS):
            if self._prompt:
                self._prompt.emit_pending_calls()
                self._prompt = None
            if self._turn.outcome != "error":
                self._turn.mark_failed(text)


def _get_request_id(message: JsonFields) -> int | str | None:
    numeric_id = message.find_value("id", int)
    return message.get_optional("id", str) if numeric_id is None else numeric_id


def _parse_usage(usage: JsonFields, scope: UsageScope) -> ReportedUsage:
    cached_tokens = usage.get_count("cachedReadTokens", optional=True)
    input_tokens = usage.get_count("inputTokens") + cached_tokens + usage.get_count("cachedWriteTokens", optional=True)
    # Agents differ on whether `outputTokens` includes `thoughtTokens`; the total always does.
    output_tokens = max(usage.get_count("outputTokens"), usage.get_count("totalTokens", optional=True) - input_tokens)
    return ReportedUsage(input_tokens, cached_tokens, output_tokens, scope)
