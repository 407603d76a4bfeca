"""Meters the fees of OpenAI's provider-side tools, which a response's `usage` omits."""

from functools import lru_cache

from evallanes.gateway.protocols.body_fields import get_token_count
from evallanes.gateway.protocols.types import BilledUsage, Json
from evallanes.results.trial import Usage

FILE_SEARCH_FEE_USD = 0.0025
_CONTAINER_FEES_USD = {"1g": 0.03, "4g": 0.12, "16g": 0.48, "64g": 1.92}
_CHAT_SEARCH_FEES_USD = {"-search-preview": 0.025, "-search-api": 0.01}
_DEFAULT_IMAGE_MODEL = "gpt-image-1"
# The documented output tokens of a rectangular and of a square image, for a response that does not report them.
_IMAGE_TOKENS = {"low": (408, 272), "medium": (1584, 1056), "high": (6240, 4160)}


def get_container_fee_usd(tool: Json) -> float:
    """Return the fee for one session of the container of `tool`; 0 if it has none."""
    container = tool.get("container") or tool.get("environment")
    if tool["type"] not in ("code_interpreter", "shell") or not container:
        return 0
    options = container if isinstance(container, dict) else {}
    if options.get("type") == "local":
        return 0
    return _CONTAINER_FEES_USD.get(options.get("memory_limit") or "1g", max(_CONTAINER_FEES_USD.values()))


@lru_cache(maxsize=64)
def get_chat_search_fee_usd(model: str) -> float:
    """Return the fee per Chat Completions call of a `model` that always searches; 0 for any other."""
    return next((fee_usd for name, fee_usd in _CHAT_SEARCH_FEES_USD.items() if name in model), 0)


def add_tool_fees(billed_usage: BilledUsage, body: Json) -> None:
    """Add the tool calls in the Responses `body` to `billed_usage`."""
    items, tools = body.get("output") or (), body.get("tools") or ()
    item_types = [item["type"] for item in items]
    billed_usage.search_count = item_types.count("web_search_call")
    billed_usage.tool_fee_usd = FILE_SEARCH_FEE_USD * item_types.count("file_search_call")
    # A response does not say whether its container is new, so each is charged as a session.
    if "code_interpreter_call" in item_types:
        billed_usage.tool_fee_usd += max([_CONTAINER_FEES_USD["1g"], *map(get_container_fee_usd, tools)])
    elif "shell_call" in item_types:
        billed_usage.tool_fee_usd += max(map(get_container_fee_usd, tools), default=0)
    if images := [item for item in items if item["type"] == "image_generation_call"]:
        model = next((tool.get("model") for tool in tools if tool["type"] == "image_generation"), None)
        usage = _read_image_usage(images, (body.get("tool_usage") or {}).get("image_gen") or {})
        billed_usage.tool_model_usage.append((f"openai/{model or _DEFAULT_IMAGE_MODEL}", usage))


def _read_image_usage(images: list[Json], reported_usage: Json) -> BilledUsage:
    output_tokens = get_token_count(reported_usage, "output_tokens") or sum(
        _IMAGE_TOKENS.get(image.get("quality") or "", _IMAGE_TOKENS["high"])[image.get("size") == "1024x1024"]
        for image in images
    )
    input_image_tokens = get_token_count(reported_usage.get("input_tokens_details"), "image_tokens")
    return BilledUsage(
        Usage(get_token_count(reported_usage, "input_tokens"), output_tokens),
        tokens_by_kind={"input_image": input_image_tokens, "output_image": output_tokens},
    )
