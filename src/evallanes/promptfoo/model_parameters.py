"""The request parameters that promptfoo sends to each API, including its defaults."""

import re
from typing import Any

Parameters = dict[str, Any]
_REASONING_MODEL = re.compile(r"(?:^|/|ft:)(?:o[134]|gpt-[5-9]|codex-mini)")
_CLAUDE_WITHOUT_SAMPLING = re.compile(r"claude-(?:opus-4-[78](?!\d)|mythos|[a-z]+-[5-9](?![a-z0-9]))")
_SHARED_OPENAI_KEYS = (
    "top_p", "tools", "tool_choice", "user", "metadata", "store", "service_tier", "prompt_cache_key",
    "prompt_cache_retention", "safety_identifier",
)  # fmt: skip
_CHAT_KEYS = ("seed", "presence_penalty", "frequency_penalty", "functions", "function_call", "response_format", "stop")
_RESPONSES_KEYS = ("instructions", "max_tool_calls", "include", "truncation", "parallel_tool_calls")
_ANTHROPIC_KEYS = ("stop_sequences", "metadata", "tools", "tool_choice", "thinking", "service_tier", "cache_control")
_GOOGLE_NAMES = {
    "temperature": "temperature",
    "topP": "top_p",
    "maxOutputTokens": "max_tokens",
    "stopSequences": "stop",
}
_OLLAMA_KEYS = ("temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty", "tools")


class ProviderConfig:
    """A provider's `config`. Reading a key removes it from `unread`, so that the rest can be reported."""

    def __init__(self, values: Parameters) -> None:
        self.unread = {key: value for key, value in values.items() if value is not None}

    def take_value(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`, or `default`."""
        return self.unread.pop(key, default)

    def take_mapping(self, key: str) -> Parameters:
        """Return the mapping at `key`. Any other value stays unread."""
        return dict(self.unread.pop(key)) if isinstance(self.unread.get(key), dict) else {}

    def take_values(self, *keys: str) -> Parameters:
        """Return those of `keys` that are set."""
        return {key: self.unread.pop(key) for key in keys if key in self.unread}


def is_reasoning_model(model: str) -> bool:
    """Return whether promptfoo sends the OpenAI `model` neither a temperature nor `max_tokens`."""
    return bool(_REASONING_MODEL.search(model))


def uses_responses_by_default(model: str) -> bool:
    """Return whether `openai:MODEL` selects the Responses API, as it does from GPT-5.6."""
    match = re.match(r"gpt-(?!35)(\d{1,3})(?:\.(\d{1,3}))?(?:-|$)", model)
    return bool(match and (int(match[1]), int(match[2] or 0)) >= (5, 6))


def _take_sampling(model: str, config: ProviderConfig, limit_key: str) -> Parameters:
    defaults = {} if config.take_value("omitDefaults") else {"temperature": 0, limit_key: 1024}
    parameters = defaults | config.take_values("temperature", limit_key)
    if _CLAUDE_WITHOUT_SAMPLING.search(model):
        parameters.pop("temperature", None)
    return parameters


def build_chat_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of `model` for Chat Completions."""
    if is_reasoning_model(model):
        parameters = config.take_values("max_completion_tokens", "reasoning_effort", "verbosity")
    else:
        parameters = _take_sampling(model, config, "max_tokens")
        parameters |= config.take_values("reasoning_effort") if "gpt-oss" in model else {}
    return parameters | config.take_values(*_CHAT_KEYS, *_SHARED_OPENAI_KEYS) | config.take_mapping("passthrough")


def build_azure_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of the Azure deployment `model`."""
    defaults: Parameters = {"top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
    if any(config.take_values("isReasoningModel", "o1").values()) or is_reasoning_model(model):
        limit = config.take_value("max_completion_tokens", config.take_value("max_tokens", 1024))
        model, defaults = "o1", defaults | {"max_completion_tokens": limit, "reasoning_effort": "medium"}
    return ({} if config.unread.get("omitDefaults") else defaults) | build_chat_parameters(model, config)


def build_responses_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of `model` for the Responses API."""
    text: Parameters = {"format": {"type": "text"}}
    if is_reasoning_model(model):
        parameters = config.take_values("max_output_tokens")
        effort = {"effort": value} if (value := config.take_value("reasoning_effort")) else {}
        parameters |= {"reasoning": reasoning} if (reasoning := effort | config.take_mapping("reasoning")) else {}
        text |= config.take_values("verbosity")
    else:
        parameters = _take_sampling(model, config, "max_output_tokens")
    match config.take_mapping("response_format"):
        case {"type": "json_object"}:
            text["format"] = {"type": "json_object"}
        case {"type": "json_schema", "json_schema": dict(schema)} | ({"type": "json_schema"} as schema):
            name = schema.get("name", "response_schema")
            text["format"] = {"type": "json_schema", "name": name, "schema": schema.get("schema"), "strict": True}
    parameters |= config.take_values(*_RESPONSES_KEYS, *_SHARED_OPENAI_KEYS)
    if isinstance(tools := parameters.get("tools"), list):
        parameters["tools"] = list(map(_flatten_function_tool, tools))
    return parameters | {"text": text} | config.take_mapping("passthrough")


def _flatten_function_tool(tool: Any) -> Any:
    is_nested = isinstance(tool, dict) and isinstance(tool.get("function"), dict)
    return {"type": "function", **tool["function"]} if is_nested else tool


def build_anthropic_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of `model` for Anthropic's Messages API."""
    parameters = config.take_values(*_ANTHROPIC_KEYS)
    thinking = parameters.get("thinking")
    is_thinking = isinstance(thinking, dict) and thinking.get("type") in ("enabled", "adaptive")
    parameters["max_tokens"] = config.take_value("max_tokens", 2048 if is_thinking else 1024)
    if not (is_thinking or _CLAUDE_WITHOUT_SAMPLING.search(model)):
        parameters |= config.take_values("top_p") or {"temperature": config.take_value("temperature", 0)}
        parameters |= config.take_values("top_k")
    output_config = config.take_values("effort")
    if output_format := config.take_mapping("output_format"):
        output_config["format"] = output_format
    return parameters | ({"output_config": output_config} if output_config else {}) | config.take_mapping("extra_body")


def build_google_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of `model` for Gemini's OpenAI-compatible API."""
    generation = config.take_mapping("generationConfig")
    config.unread |= generation
    parameters = {_GOOGLE_NAMES[key]: value for key, value in config.take_values(*_GOOGLE_NAMES).items()}
    if "application/json" in config.take_values("responseMimeType", "response_mime_type").values():
        parameters["response_format"] = {"type": "json_object"}
    return parameters


def build_ollama_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of `model` for Ollama's OpenAI-compatible API."""
    parameters = config.take_values(*_OLLAMA_KEYS)
    if isinstance(limit := config.take_value("num_predict"), int) and limit > 0:
        parameters["max_tokens"] = limit
    if output_format := config.take_value("format"):
        schema_format = {"type": "json_schema", "json_schema": {"name": "output", "schema": output_format}}
        parameters["response_format"] = {"type": "json_object"} if output_format == "json" else schema_format
    if config.unread.get("think") is False:
        parameters["reasoning_effort"] = config.take_value("think") or "none"
    return parameters


def build_mistral_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of the Mistral `model`."""
    keys = ("temperature", "top_p", "max_tokens", "random_seed", "safe_prompt", "tools", "tool_choice", *_CHAT_KEYS)
    return {"top_p": 1, "max_tokens": 1024} | config.take_values(*keys)


def build_bedrock_parameters(model: str, config: ProviderConfig) -> Parameters:
    """Return the parameters of `model` for Bedrock's Converse API."""
    parameters = {"max_tokens": config.take_value("maxTokens", config.take_value("max_tokens", 1024))}
    if top_p := config.take_value("topP", config.take_value("top_p")):
        parameters["top_p"] = top_p
    if not _CLAUDE_WITHOUT_SAMPLING.search(model) and (not top_p or "temperature" in config.unread):
        parameters["temperature"] = config.take_value("temperature", 0)
    return parameters | ({"stop": stop} if (stop := config.take_value("stopSequences")) else {})
