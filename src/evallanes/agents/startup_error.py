"""The error of an agent that cannot start, split into a part that a CI log may show and a private part."""

import re
from collections.abc import Iterable
from pathlib import Path

from evallanes.agents.base import Agent, AgentError
from evallanes.gateway.redaction import SecretRedactor
lazy from evallanes.agents.crashes.declarations import Declarations
lazy from evallanes.agents.crashes.reporter import CrashReporter

_EXCEPTION = re.compile(r"^[A-Za-z_][\w.]*(?:Error|Exception|Exit)(?: \[\w+\])?(?::|$).*", re.MULTILINE)
_SERVICE_STATUS = re.compile(
    r"the service did not (listen on \{\{ port \}\}|return a 2xx status for 'ready') "
    r"(within [\d.]+ s|before it exited \(exit code -?\d+\))"
)
_IDENTIFIER_MESSAGE = re.compile(
    r"(?:No module named |cannot import name |has no attribute |exports no function named "
    r"|Cannot find (?:module|package) |(?<=^KeyError: )(?='[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+'$))'([\w$@./-]+)'"
    r"|name '(\w+)' is not defined"
)
_MAX_PRIVATE_LENGTH = 500


def summarize_startup_error(
    error: AgentError, agent: Agent, root: Path, started_at: float, other_secrets: Iterable[str] = ()
) -> tuple[str, str]:
    """Return the public and the private summary of `error`. `agent` started in `root` at `started_at`.

    The public summary has only the `Crash` and an identifier that the project names, and may be empty: any other
    part of a message can quote a prompt or a secret.
    """
    output = SecretRedactor([*agent.get_secrets(), *other_secrets])(error.detail)
    exception_lines = list(_EXCEPTION.finditer(output))
    private = output[exception_lines[-1].start() :] if exception_lines else output.strip().rpartition("\n")[2]
    reporter = CrashReporter(started_at)
    if crash := reporter.build_crash(error, root, agent.candidate):
        subject = type_name = crash.exceptions[0].type or "an exception"
        identifier = _IDENTIFIER_MESSAGE.search(private.partition("\n")[0])
        if identifier and _is_declared(identifier[1] or identifier[2], agent, reporter.get_declarations(root)):
            subject += f": {identifier[0]}"
        public, private = subject + crash.description.removeprefix(type_name), private.removeprefix(subject)
        if crash.missing and crash.missing.kind == "function":
            private = ""  # It repeats the name.
    else:
        public = status[0] if (status := _SERVICE_STATUS.match(output)) else ""
        private = private.removeprefix(public)
    return public, " ".join(private.lstrip(".: ").split())[:_MAX_PRIVATE_LENGTH]


def _is_declared(name: str, agent: Agent, declarations: Declarations) -> bool:
    return name in agent.candidate.model_dump_json() or declarations.has_name(name)
