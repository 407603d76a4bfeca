"""The settings and tokens of an intercepted process, and the names that the gateway shares with it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextvars import ContextVar

TOKEN_HEADER = "x-evallanes-token"
TOKEN_PREAMBLE = b"EVALLANES "
"""Starts a connection's first line, which has the token of the process that opened it. There is no response."""
ALIASES_HEADER = "x-evallanes-aliases"
"""In a CONNECT request: the names that resolved to the address that the process is connecting to."""
RESOLVER_PATH = "/evallanes/resolver"
"""Responds with 200 if the process should look the `host` parameter up in DNS, and otherwise with 204."""
ADMISSION_PATH = "/evallanes/admission"
"""Responds with 200 if the process may connect to the `host` and `port` parameters. A 204 fails the trial."""
PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "DENO_CERT",
    "HTTPLIB2_CA_CERTS",
)
_INHERITED_VARIABLES = (
    *PROXY_VARIABLES,
    *CERTIFICATE_VARIABLES,
    "NODE_USE_ENV_PROXY",
    "EVALLANES_GATEWAY_URL",
    "EVALLANES_TOKEN",
    "EVALLANES_CA_FILE",
    "EVALLANES_TRUSTED_FILES",
    "EVALLANES_ALLOW_HOSTS",
    "EVALLANES_PRIVATE_NETWORK",
)

trial_token: ContextVar[str | None] = ContextVar("trial_token", default=None)
"""The token of the current trial, in a process that runs several at once."""


def is_host_allowed(allowed_hosts: Iterable[str], host: str, port: int | None) -> bool:
    """Return whether `host` and `port` match one of `allowed_hosts`: `name`, `*.name` or `name:port`.

    A `port` of None matches any port. The names of the loopback interface are equivalent.
    """
    host = _normalize_host(host)
    for rule in allowed_hosts:
        name, separator, rule_port = rule.rpartition(":")
        if not separator or rule.endswith("]"):
            name, rule_port = rule, ""
        name = _normalize_host(name)
        is_match = host.endswith(name[1:]) if name.startswith("*.") else host == name
        if is_match and (not rule_port or port is None or rule_port == str(port)):
            return True
    return False


def _normalize_host(host: str) -> str:
    host = host.lower().strip("[]").rstrip(".")
    return "localhost" if host in ("127.0.0.1", "::1") else host


def is_loopback(host: str) -> bool:
    """Return whether the name or address `host` denotes this machine's loopback interface."""
    host = _normalize_host(host).removeprefix("::ffff:")
    is_address = host.startswith("127.") and host.replace(".", "").isdigit()
    return is_address or host in ("localhost", "0.0.0.0", "::", "") or host.endswith(".localhost")


class State:
    """The process's settings, which `load` reads from environment variables."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        """What a child process needs in order to be intercepted too."""
        self.process_token = ""
        self.gateway_port = 0
        self.allowed_hosts: list[str] = []
        self.has_private_network = False
        """Whether the process is in a sandbox, where the loopback interface is its own."""
        self.listening_ports: set[int] = set()
        """The ports that the process has bound."""
        self.has_other_tcp = False
        """Whether the process has connected to a remote port that HTTP does not usually use."""

    def load(self, settings: Mapping[str, str]) -> None:
        """Read the environment variables in `settings`."""
        self.variables = {name: settings[name] for name in _INHERITED_VARIABLES if name in settings}
        self.process_token = settings["EVALLANES_TOKEN"]
        self.gateway_port = int(settings["EVALLANES_GATEWAY_URL"].rpartition(":")[2])
        self.allowed_hosts = settings.get("EVALLANES_ALLOW_HOSTS", "").split()
        self.has_private_network = "EVALLANES_PRIVATE_NETWORK" in settings


state = State()


def get_token() -> str:
    """Return the token of the trial that the caller runs in."""
    return trial_token.get() or state.process_token
