"""The providers' documented formulas for the input tokens of an image. Each returns an upper bound."""

import re
from collections.abc import Callable
from functools import cache, partial
from math import ceil

Size = tuple[int, int]
ImageFormula = Callable[[Size, str], int]
"""Takes the size in pixels and the `detail` of an image."""

UNKNOWN_SIZE: Size = (65_535, 24_576)
"""Gives the maximum of every formula. Its aspect ratio has the most of OpenAI's tiles."""


def _count_patches(size: Size, patch_pixels: int) -> int:
    return ceil(size[0] / patch_pixels) * ceil(size[1] / patch_pixels)


def _count_openai_tile_tokens(base_tokens: int, tile_tokens: int, size: Size, detail: str) -> int:
    if detail == "low":
        return base_tokens
    scale = min(1, 2048 / max(size), 768 / min(size))
    return base_tokens + tile_tokens * _count_patches((round(size[0] * scale) or 1, round(size[1] * scale) or 1), 512)


def _count_openai_patch_tokens(multiplier: float, max_patches: dict[str, int], size: Size, detail: str) -> int:
    return ceil(multiplier * min(_count_patches(size, 32), max_patches.get(detail) or max(max_patches.values()))) + 1


def _count_claude_tokens(max_tokens: int, size: Size, detail: str) -> int:
    # Anthropic has documented both formulas.
    return min(max_tokens, max(_count_patches(size, 28), ceil(size[0] * size[1] / 750)))


def _count_gemini_tile_tokens(size: Size, detail: str) -> int:
    if max(size) <= 384:
        return 258
    if size == UNKNOWN_SIZE:
        size = 3072, 384  # It has the most crops.
    scale = min(1, 3072 / max(size))
    width, height = ceil(size[0] * scale), ceil(size[1] * scale)
    # The crops follow a view of the entire image.
    return 258 * (1 + _count_patches((width, height), min(768, max(256, int(min(width, height) / 1.5)))))


def _count_gemini_tokens(size: Size, detail: str) -> int:
    # The documented 1,120 and 2,240 are approximate.
    return 2400 if detail == "ultra_high" else 1200


def _count_unknown_model_tokens(size: Size, detail: str) -> int:
    # Some models pad every image to several tiles: Llama 3.2 uses 6,404 tokens.
    return max(6500, min(_count_patches(size, 28), 36_000))


_SMALL_MODEL_PATCHES = {"auto": 6144}
# The first pattern that is found in a model's name applies.
_FORMULAS: tuple[tuple[str, ImageFormula], ...] = (
    (r"gpt-4o-mini", partial(_count_openai_tile_tokens, 2833, 5667)),
    (r"gpt-(4\.1|5)-mini|codex-mini", partial(_count_openai_patch_tokens, 1.62, _SMALL_MODEL_PATCHES)),
    (r"gpt-(4\.1|5)-nano", partial(_count_openai_patch_tokens, 2.46, _SMALL_MODEL_PATCHES)),
    (r"\bo4-mini", partial(_count_openai_patch_tokens, 1.72, _SMALL_MODEL_PATCHES)),
    (r"gpt-4", partial(_count_openai_tile_tokens, 85, 170)),
    (r"\bo[13]\b|computer-use-preview$", partial(_count_openai_tile_tokens, 75, 150)),
    (r"gpt-5(\.1)?(-|$)", partial(_count_openai_tile_tokens, 70, 140)),
    (r"gpt-5\.[23]\b", partial(_count_openai_patch_tokens, 1.2, _SMALL_MODEL_PATCHES)),
    (r"gpt-5\.[45]\b", partial(_count_openai_patch_tokens, 1.2, {"low": 6144, "high": 2500, "auto": 10_000})),
    (r"gpt-[56]", partial(_count_openai_patch_tokens, 1.2, {"low": 256, "high": 2500, "auto": 30_000})),
    (r"claude-(3|\w+-4([-.][0-6]\b|-\d{8}|$))", partial(_count_claude_tokens, 1640)),
    (r"claude", partial(_count_claude_tokens, 4784)),
    (r"gemini-[12]\b", _count_gemini_tile_tokens),
    (r"gemini-\d", _count_gemini_tokens),
)


@cache
def find_image_formula(*model_names: str) -> ImageFormula:
    """Return the formula for the first known name in `model_names`, else a conservative one."""
    matches = (formula for name in model_names for pattern, formula in _FORMULAS if re.search(pattern, name))
    return next(matches, _count_unknown_model_tokens)
