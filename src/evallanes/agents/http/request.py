"""The URL, headers and body of an `http` agent's requests."""

import base64
import mimetypes
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from evallanes.agents.base import AgentError, Assignment
from evallanes.agents.http.settings import PORT_PLACEHOLDER, HttpCandidate
from evallanes.common.errors import InvalidSettingError, SourceLocation
from evallanes.gateway.routing import HEADER_NAME, VariableReader
from evallanes.parsing.templates import Template
from evallanes.parsing.yaml_loader import create_node
from evallanes.results.causes import Cause

_INPUT_VARIABLES = frozenset({"prompt", "input", "messages"})
_BODY_VARIABLES = _INPUT_VARIABLES | {"session", "attachments", "row"}
_SERVICE_URL = re.compile(rf"http://(127\.0\.0\.1|localhost|\[::1\]):{PORT_PLACEHOLDER.pattern}([/?].*)?")


class RequestTemplate:
    """The request that `candidate` describes. Raises `InvalidSettingError` if it is invalid."""

    def __init__(self, candidate: HttpCandidate) -> None:
        self.variable_reader = variables = VariableReader(os.environ)
        self.url = variables.expand_variables(candidate.url)
        if candidate.start and not _SERVICE_URL.fullmatch(candidate.url):
            hint = 'Write it like "http://127.0.0.1:{{ port }}/chat": each process of the service gets its own port.'
            raise InvalidSettingError("with 'start', 'url' must be a loopback URL with {{ port }}", hint, key="url")
        if not candidate.start and PORT_PLACEHOLDER.search(candidate.url):
            raise InvalidSettingError("'url' uses {{ port }} without 'start'", "Add 'start', or a port.", key="url")
        if not (candidate.start or variables.missing_names or _is_plain_url(self.url)):
            hint = "Write it like https://example.com/chat, and send credentials with 'headers'."
            raise InvalidSettingError("'url' is not an http or https URL without a user name", hint, key="url")
        if candidate.query:
            self.url += ("&" if "?" in self.url else "?") + urlencode(variables.expand_values(candidate.query))
        self.headers = {"content-type": "application/json"}
        # With `start`, that variable has the model's key, which only the gateway may use.
        if candidate.api_key_env and not candidate.start:
            self.headers["authorization"] = f"Bearer {variables.read_secret(candidate.api_key_env)}"
        self.headers |= {name.lower(): value for name, value in variables.expand_values(candidate.headers).items()}
        if not all(HEADER_NAME.fullmatch(name) and value.isprintable() for name, value in self.headers.items()):
            raise InvalidSettingError(
                "a header has a space in its name or a line break in its value", "Remove it.", key="headers"
            )
        self._body = Template(create_node(candidate.body, SourceLocation(f"the body of '{candidate.id}'")))
        self._names = self._body.variable_names
        if not self._names & _INPUT_VARIABLES or self._names - _BODY_VARIABLES:
            message = "'body' must use prompt, input or messages, and may also use session, attachments and row"
            hint = 'Write it like {message: "{{ prompt }}", thread: "{{ session }}"}.'
            raise InvalidSettingError(message, hint, key="body")
        self._has_default_body = candidate.body == HttpCandidate.model_fields["body"].default
        self.identifies_conversation = bool(self._names & {"session", "messages"})
        """Whether the endpoint can relate a request to the previous ones."""

    def require_variables(self) -> None:
        """Raise `AgentError` if an environment variable that the request reads is unset."""
        if missing := self.variable_reader.missing_names:
            raise AgentError(Cause.NO_CREDENTIALS, f"not set: {', '.join(missing)}")

    def require_attachments(self) -> None:
        """Raise `InvalidSettingError` if the body would drop a scenario's attachments."""
        if "attachments" not in self._names and not self._has_default_body:
            hint = "Add them to the candidate's 'body', as in files: \"{{ attachments }}\"."
            raise InvalidSettingError("the scenario has attachments, but 'body' does not use them", hint)

    def render_body(self, assignment: Assignment, prompt: str, session_id: str) -> Any:
        """Return the body that sends `prompt` in the session `session_id` of `assignment`."""
        context, value = assignment.build_context(), assignment.get_input(prompt)
        attachments = list(map(_encode_attachment, assignment.attachments))
        if attachments and self._has_default_body:
            return {"prompt": value, "attachments": attachments}
        try:
            return self._body.render(
                context | {"prompt": value, "input": value, "session": session_id, "attachments": attachments}
            )
        except InvalidSettingError as error:
            raise AgentError(detail=f"'body' cannot be rendered: {error.message}. {error.private}") from None


def _encode_attachment(path: Path) -> dict[str, str]:
    media_type = mimetypes.guess_file_type(path)[0] or "application/octet-stream"
    return {"name": path.name, "media_type": media_type, "data": base64.b64encode(path.read_bytes()).decode()}


def _is_plain_url(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username)
    return False
