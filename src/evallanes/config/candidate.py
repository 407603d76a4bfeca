"""A candidate: an agent with a model and its settings."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from evallanes.config.base import DataMapping, Name, Settings, Text, create_validation_error
from evallanes.config.credential_detection import CREDENTIAL_PATTERN
from evallanes.parsing.patterns import (
    MAX_MATCH_SECONDS,
    TOO_LARGE_HINT,
    TOO_LARGE_MESSAGE,
    InvalidPatternError,
    PatternTooLargeError,
    compile_pattern,
)

MAX_PATTERNS = 100
MAX_PATTERN_CHARACTERS = 1000
_ORDINARY_TEXT = "Refund order 17, please."


def _validate_pattern(pattern: str) -> str:
    """Reject a `pattern` that is invalid, too slow, or so broad that it matches ordinary text."""
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        raise create_validation_error(f"has a pattern of over {MAX_PATTERN_CHARACTERS:,} characters", "Shorten it.")
    try:
        matches_empty_text = compile_pattern(pattern).fullmatch("", timeout=MAX_MATCH_SECONDS)
        unmatched_text = compile_pattern(pattern).sub("", _ORDINARY_TEXT, timeout=MAX_MATCH_SECONDS)
    except PatternTooLargeError:
        raise create_validation_error(f"has a pattern that {TOO_LARGE_MESSAGE}", TOO_LARGE_HINT) from None
    except InvalidPatternError:
        raise create_validation_error(
            "has a pattern that is not a valid regular expression", "Fix it, in single quotes."
        ) from None
    except TimeoutError:
        raise create_validation_error("has a pattern that is too slow", "Remove its nested quantifiers.") from None
    if matches_empty_text or not any(map(str.isalpha, unmatched_text)):
        raise create_validation_error(
            "has a pattern that matches any text", "Match only the value, like 'req_[0-9a-f]{8}'."
        )
    return pattern


Patterns = Annotated[list[Annotated[Text, AfterValidator(_validate_pattern)]], Field(max_length=MAX_PATTERNS)]


class RecordingSettings(Settings):
    """Patterns that apply to a candidate's recordings."""

    ignore: Patterns = Field([], description="Regular expressions for text that may differ from the recording.")
    redact: Patterns = Field([], description="Regular expressions for text to redact from recordings.")


UsdPerMillionTokens = Annotated[float, Field(ge=0, le=1_000_000)]


def _normalize_model_name(name: str) -> str:
    provider, _, model = name.partition("/")
    if not provider or not model:
        raise create_validation_error("must be provider/name", "Write it like openai/gpt-5.6-luna.")
    return f"{provider.lower()}/{model}"


def _validate_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII) or CREDENTIAL_PATTERN.search(name):
        raise create_validation_error(
            "must be an environment variable's name, not its value", "Write a name such as MY_KEY, and export the key."
        )
    return name


def _reject_credential(value: str) -> str:
    if CREDENTIAL_PATTERN.search(value):
        raise create_validation_error(
            "appears to contain an API key", "Export the key, and write ${ITS_VARIABLE} here."
        )
    return value


ModelName = Annotated[str, AfterValidator(_normalize_model_name)]
VariableName = Annotated[str, AfterValidator(_validate_variable_name)]
TextWithVariables = Annotated[Text, AfterValidator(_reject_credential)]


class Price(Settings):
    """USD per million tokens, or the name of a known model whose prices apply."""

    like: ModelName | None = Field(None, description="A known model whose prices apply, as provider/name.")
    input: UsdPerMillionTokens | None = Field(
        default=None, description="USD per million input tokens. Required unless `like` is set."
    )
    output: UsdPerMillionTokens | None = Field(
        default=None, description="USD per million output tokens. Required unless `like` is set."
    )
    cache_read: UsdPerMillionTokens | None = Field(
        default=None, description="USD per million input tokens read from the cache."
    )
    cache_write: UsdPerMillionTokens | None = Field(
        default=None, description="USD per million input tokens written to the cache."
    )
    cache_write_1h: UsdPerMillionTokens | None = Field(
        default=None, description="USD per million input tokens written to the one-hour cache."
    )


def _expand_price(value: Any) -> Any:
    return {"like": value} if isinstance(value, str) else value


def _validate_price(price: Price) -> Price:
    has_rates = price.input is not None and price.output is not None
    is_valid = price.model_fields_set == {"like"} if price.like else has_rates
    if not is_valid:
        raise create_validation_error(
            "is incomplete", "Write {input: 0.25, output: 2.00}, or only a known model's name."
        )
    return price


PriceOrName = Annotated[Price, BeforeValidator(_expand_price, Price | str), AfterValidator(_validate_price)]


class ModelSettings(Settings):
    """A model and its connection settings, for a candidate or a judge."""

    model: ModelName | None = Field(None, description="The model, as provider/name. It is split at the first slash.")
    base_url: TextWithVariables | None = Field(
        None,
        description="The API's base URL. Default: the provider's base URL environment variable, then its standard URL.",
    )
    protocol: Literal["openai", "anthropic", "bedrock"] | None = Field(
        None, description="The API protocol, for a provider that is not known by name."
    )
    api_key_env: VariableName | None = Field(
        None, description="The name of the environment variable that contains the API key, never the key itself."
    )
    headers: dict[str, TextWithVariables] = Field(
        {}, description="Additional request headers; ${NAME} reads an environment variable."
    )
    query: dict[str, TextWithVariables] = Field(
        {}, description="Additional query parameters; ${NAME} reads an environment variable."
    )
    price: PriceOrName | None = Field(
        default=None, description="The model's token prices. Default: the price list's entry, for a known model."
    )
    max_output_tokens: int | None = Field(
        None, gt=0, le=10_000_000, description="The maximum number of tokens in one reply."
    )
    max_call_cost_usd: float | None = Field(
        None,
        gt=0,
        le=1_000_000,
        description="The amount to reserve for a call whose cost the request does not determine, "
        "such as one with provider-side tools. Default: the documented worst case.",
    )
    params: DataMapping = Field({}, description="Parameters passed to the provider in every request.")


class Candidate(ModelSettings):
    """The keys that all kinds of agent share. Each kind adds its keys in a subclass."""

    id: Name = Field(description="The candidate's name, which is published.")
    agent: str = Field("chat", description="The kind of agent.")
    prompt: Text | list[Any] | None = Field(
        default=None,
        description="A template of text or messages that replaces each scenario's prompt, which it reads as `prompt`.",
    )
    prompt_file: str | None = Field(
        default=None, description="A file with `prompt`, relative to this file. JSON and YAML files contain messages."
    )
    trim_prompt: Literal["ends", "lines"] | None = Field(
        default=None,
        description="`ends` removes the whitespace around the `prompt` template. `lines` also trims each rendered "
        "line, and removes blank ones.",
    )
    sandbox: Literal["auto", "bwrap", "docker", "none"] = Field(
        "auto", description="The sandbox backend for the agent's program and for checks."
    )
    recording: RecordingSettings | None = Field(
        None, description="The text to ignore or redact in the candidate's recordings."
    )
    timeout: float | None = Field(
        None, gt=0, description="The timeout of a trial, in seconds, if its scenario sets none."
    )
    max_requests: int | None = Field(
        None, gt=0, description="The maximum number of model calls in a trial, if its scenario sets none."
    )
