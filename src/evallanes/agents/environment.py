"""The environment variables of a user-defined agent: the gateway's URL and those in `env`, never a provider's key."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, Field
lazy from yarl import URL

from evallanes.common.errors import InvalidSettingError
from evallanes.config.base import create_validation_error
from evallanes.config.candidate import Candidate, Price, VariableName
from evallanes.config.suite import Scenario
from evallanes.gateway.credentials import CREDENTIAL_NAME
from evallanes.gateway.providers import (
    AWS_CREDENTIAL_VARIABLES,
    KEY_VARIABLES,
    is_provider_host,
    read_api_keys,
    split_model,
)
lazy from evallanes.gateway.network_policy import NetworkPolicy
lazy from evallanes.gateway.proxy import list_trusted_files
lazy from evallanes.gateway.routing import resolve_route
lazy from evallanes.gateway.tokens import TrialToken
lazy from evallanes.nodeworker.command import add_node_interception
lazy from evallanes.pyworker.runtime.interception.child_processes import prepend_startup_directory
lazy from evallanes.pyworker.runtime.interception.state import CERTIFICATE_VARIABLES, PROXY_VARIABLES, is_loopback
lazy from evallanes.sandbox import Sandbox

MAX_ALLOWED_HOSTS = 1000
_HOST_RULE = re.compile(r"((?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?", re.ASCII)
_SANDBOX_CERTIFICATE_NAME = "evallanes-ca.pem"
_PASSWORD = re.compile(r"://[^/\s:@]*:(\S+)@|(?:password|pwd|token|key)=([^\s;&]+)", re.IGNORECASE)
_DEFAULTS = {
    # These would post prompts to a vendor, or fetch from one, even in the deterministic lane.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    # Set iteration order can affect prompts, which must be identical in a replay.
    "PYTHONHASHSEED": "0",
}


def _validate_host_rule(rule: str) -> str:
    match = _HOST_RULE.fullmatch(rule.lower())
    if not match or not 0 < int(match[2] or 1) < 2**16:
        raise create_validation_error(
            "must be a host with an optional port", "Write it like db.internal:5432, or '*.example.com'."
        )
    if is_provider_host(match[1]):
        raise create_validation_error(
            "names a model provider, whose calls would bypass the cap", "Remove it: model calls need no entry."
        )
    return match[0]


class ProcessCandidate(Candidate):
    """A candidate whose agent runs in another process."""

    env: list[VariableName] = Field([], description="The environment variables to pass through, by name.")


class CustomAgentCandidate(ProcessCandidate):
    """A candidate that runs the user's own code, all of whose traffic passes through the gateway."""

    allow_hosts: list[Annotated[str, AfterValidator(_validate_host_rule)]] = Field(
        [],
        max_length=MAX_ALLOWED_HOSTS,
        description="Hosts that are reached in every lane and never recorded: `name`, `name:port` or `*.name`.",
    )


class AgentEnvironment:
    """Builds the environment of `candidate`. Raises `InvalidSettingError` if `env` exposes a provider's key."""

    def __init__(self, candidate: ProcessCandidate) -> None:
        self._candidate = candidate
        self.key_variables = [name for name in (*KEY_VARIABLES, candidate.api_key_env) if name]
        if (candidate.model or "").startswith("bedrock/"):
            self.key_variables += AWS_CREDENTIAL_VARIABLES
        self._inherited = {name: os.environ[name] for name in candidate.env if name in os.environ}
        self.inherited_names = candidate.env
        self.placeholders: dict[str, str] = {}
        """In a replay, the values of the variables that the recording had and this machine lacks."""
        keys = read_api_keys(self.key_variables)
        for name in candidate.env:
            if name in self.key_variables or any(key in self._inherited.get(name, "") for key in keys):
                hint = "Remove it: the agent is given a token for the gateway in OPENAI_API_KEY and ANTHROPIC_API_KEY."
                raise InvalidSettingError(f"'env' would pass a provider's key in {name}", hint, key="env")

    @cached_property
    def _network_policy(self) -> NetworkPolicy:
        candidate, model_url = self._candidate, None
        assert isinstance(candidate, CustomAgentCandidate)
        if candidate.model:
            with suppress(InvalidSettingError, ValueError):  # An offline lane needs no valid URL.
                # An explicit price spares loading the catalog.
                unpriced = candidate.model_copy(update={"price": Price(like=None, input=0, output=0)})
                model_url = URL(resolve_route(unpriced, os.environ).base_url)
        return NetworkPolicy(candidate.allow_hosts, model_url)

    def set_placeholders(self, names: Iterable[str], settings: dict[str, str]) -> None:
        """Give each of the variables `names` a distinct value that is not a secret, and also set `settings`."""
        self.placeholders = settings | {name: f"evallanes-placeholder-{name}" for name in names}
        self._inherited |= {name: value for name, value in self.placeholders.items() if name in self.inherited_names}

    def authorize_token(self, access_token: TrialToken) -> None:
        """Let the process that has `access_token` use the gateway as its proxy."""
        access_token.network_policy = self._network_policy

    def build_sdk_variables(self, access_token: TrialToken, gateway_url: str) -> dict[str, str]:
        """Return the variables that make SDKs call `gateway_url` with `access_token`, and those in `env`."""
        provider_name, _ = split_model(self._candidate.model or "")
        variables = _DEFAULTS | self._inherited | access_token.build_environment(gateway_url, provider_name)
        if any(name.lower().endswith("_proxy") for name in self._inherited):
            no_proxy_hosts = self._inherited.get("no_proxy") or self._inherited.get("NO_PROXY")
            variables["no_proxy"] = variables["NO_PROXY"] = ",".join(filter(None, ["127.0.0.1", no_proxy_hosts]))
        return variables

    def build_variables(self, access_token: TrialToken, gateway_url: str) -> dict[str, str]:
        """Authorize `access_token`, and return the variables that send all of a process's traffic to `gateway_url`."""
        self.authorize_token(access_token)
        allowed_hosts, authority = self._network_policy.allowed_hosts, access_token.authority
        variables = self.build_sdk_variables(access_token, gateway_url)
        address = gateway_url.removeprefix("http://")
        variables = {name: value for name, value in variables.items() if name.lower() != "all_proxy"}
        for name in PROXY_VARIABLES:
            variables[name] = address if name.lower() == "no_proxy" else f"http://agent:{access_token.value}@{address}"
        if authority:
            path = authority.bundle_path if allowed_hosts else authority.certificate_path
            variables |= dict.fromkeys(CERTIFICATE_VARIABLES, str(path))
            variables["EVALLANES_CA_FILE"] = str(authority.certificate_path)
            variables["EVALLANES_TRUSTED_FILES"] = os.pathsep.join(map(str, list_trusted_files()))
        variables |= {"NODE_USE_ENV_PROXY": "1", "EVALLANES_ALLOW_HOSTS": " ".join(allowed_hosts)}
        pinned_names = [name for name in (*variables, *self.key_variables) if name != "PYTHONPATH"]
        return prepend_startup_directory(variables) | {"EVALLANES_PINNED_VARIABLES": " ".join(pinned_names)}

    async def prepare_sandbox(self, access_token: TrialToken, sandbox: Sandbox, scenario: Scenario) -> dict[str, str]:
        """Return `build_variables` for a process in `sandbox`, which reaches only the `network` of `scenario`."""
        variables = self.build_variables(access_token, sandbox.gateway_url)
        network = scenario.network
        is_unrestricted = network == "all" or sandbox.backend == "none"
        access_token.network_policy = replace(
            self._network_policy,
            reachable_hosts=None if is_unrestricted else network,
            sandbox_gateway_port=URL(sandbox.gateway_url).port,
        )
        if sandbox.backend != "none" and (path := variables.get("SSL_CERT_FILE")):
            # Not a mount, whose path would be part of the cache key of the scenario's `setup`.
            await sandbox.write({_SANDBOX_CERTIFICATE_NAME: Path(path).read_bytes()}, sandbox.tmp)
            names = (*CERTIFICATE_VARIABLES, "EVALLANES_CA_FILE")
            variables |= dict.fromkeys(names, f"{sandbox.tmp}/{_SANDBOX_CERTIFICATE_NAME}")
        if sandbox.has_private_network:
            variables["EVALLANES_PRIVATE_NETWORK"] = "1"
            # The sandbox's loopback interface is for the agent's own servers, unless `network` names the host's.
            if network == "all" or not any(is_loopback(rule.partition(":")[0]) for rule in network):
                variables["no_proxy"] = variables["NO_PROXY"] = "127.0.0.1,localhost"
            return variables
        return add_node_interception(variables)

    def iter_secrets(self) -> Iterator[str]:
        """Yield the inherited values that look like credentials, and the passwords embedded in any of them."""
        for name, value in self._inherited.items():
            if CREDENTIAL_NAME.search(name):
                yield value
            for match in _PASSWORD.finditer(value):
                yield from (password := match[1] or match[2], unquote(password))
