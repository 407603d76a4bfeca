"""The YAML keys that all coding agents share, and the types that describe a program's configuration."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, cast

from pydantic import AfterValidator, Field

from evallanes.agents.environment import ProcessCandidate
from evallanes.common.errors import InvalidSettingError
from evallanes.config.base import Text, create_validation_error
from evallanes.config.candidate import ModelName, TextWithVariables
from evallanes.gateway.protocols.registry import get_api_family, list_apis
from evallanes.gateway.providers import get_protocol_family, split_model

Api = Literal["chat", "responses", "messages"]
TOKEN_VARIABLE = "EVALLANES_TOKEN"
_API_NAMES = {"chat": "Chat Completions", "responses": "OpenAI's Responses", "messages": "Anthropic's Messages"}
_OPENAI_MODEL = re.compile(r"gpt-|o\d|codex")


def _validate_argument(argument: str) -> str:
    if "\0" in argument:
        raise create_validation_error("contains a NUL character", "Remove it.")
    return argument


Argument = Annotated[TextWithVariables, AfterValidator(_validate_argument)]


class CodingCandidate(ProcessCandidate):
    model: ModelName = Field(description="provider/name, split at the first slash.")
    api: Api | None = Field(None, description="The wire protocol; by default, the provider's native one if supported.")
    system: Text | None = Field(None, description="Instructions added to the program's own.")
    system_file: str | None = Field(None, description="A file with those instructions, relative to this file.")
    effort: Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None = Field(
        None, description="The reasoning effort; by default, the program's."
    )
    max_output_tokens: int = Field(16_384, gt=0, le=10_000_000, description="The maximum tokens per reply.")
    context_window: int | None = Field(None, gt=0, description="In tokens; determines when the program compacts.")


class ProgramCandidate(CodingCandidate):
    program: Argument | None = Field(None, description="A name on PATH, or a path from the project's root.")
    args: list[Argument] = Field([], description="Added to the program's command line.")


@dataclass(frozen=True, slots=True)
class AgentConfigContext:
    """The inputs from which a program's configuration is generated."""

    candidate: CodingCandidate
    api: Api
    system: str
    gateway_url: str
    home: str
    over_acp: bool
    mcp_url: str | None
    """The URL of the scenario's tools, if it has any."""

    @property
    def model(self) -> str:
        """The model's name, without the provider."""
        return split_model(self.candidate.model)[1]

    @property
    def context_window(self) -> int:
        """The context window in tokens, with a default for programs that require a value."""
        return self.candidate.context_window or 128_000


@dataclass(frozen=True, slots=True)
class AgentConfigFiles:
    """A program's configuration files and environment variables."""

    files: Mapping[str, str]
    """Content by path, relative to the home directory."""
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ProgramProfile:
    """The capabilities and configuration of a program, whether it is driven by its command line or over ACP."""

    name: str
    apis: Sequence[Api]
    configure: Callable[[AgentConfigContext], AgentConfigFiles]
    efforts: Sequence[str] = ("minimal", "low", "medium", "high", "xhigh", "max")
    helper_programs: Sequence[str] = ()
    """Other programs that it runs, which are mounted if they are installed."""
    failed_command_pattern: re.Pattern[str] | None = None
    """Matches the start of a failed command's tool result, for a program whose events lack the model's call ids."""
    supports_mcp: bool = True
    lock_directory: str | None = None
    """A directory in the program's home to remove after a kill, because the next process would wait for its locks."""


def select_api(candidate: CodingCandidate, profile: ProgramProfile) -> Api:
    """Return the API that both `candidate`'s provider and `profile` support. Raises `InvalidSettingError` if none."""
    provider, model = split_model(candidate.model)
    provider_apis = cast("list[Api]", list_apis(get_protocol_family(candidate)))
    if get_protocol_family(candidate) == "bedrock":
        hint = "Set base_url to Bedrock's OpenAI-compatible URL, or to its Anthropic one with 'protocol: anthropic'."
        raise InvalidSettingError(f"{profile.name} cannot use Bedrock's Converse API here", hint, key="model")
    if candidate.api and candidate.api not in provider_apis:
        hint = f"Use {' or '.join(provider_apis)}, or set 'protocol' if its server uses the other."
        raise InvalidSettingError(f"'api' is {candidate.api}, which is not this provider's protocol", hint, key="api")
    # OpenAI's newer models fully support reasoning and tool calls only over Responses.
    if provider in ("openai", "azure") and not candidate.base_url and _OPENAI_MODEL.match(model):
        provider_apis.reverse()
    if provider == "gemini" and "responses" in provider_apis and not candidate.base_url:
        provider_apis.remove("responses")
    if common_apis := [api for api in ([candidate.api] if candidate.api else provider_apis) if api in profile.apis]:
        return common_apis[0]
    (only_api,) = profile.apis
    protocol = get_api_family(only_api)
    hint = f"Use an {protocol}/ model, or a base_url that serves that API with 'protocol: {protocol}'."
    message = f"{profile.name} supports only {_API_NAMES[only_api]} API"
    if candidate.api:
        raise InvalidSettingError(message, "Remove 'api'.", key="api")
    raise InvalidSettingError(f"{message}, and the provider '{provider}' does not", hint, key="model")
