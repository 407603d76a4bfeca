"""Bounds the input tokens of an image, a PDF or an audio clip."""

import logging
from base64 import b64decode
from functools import lru_cache
from io import BytesIO

lazy import imagesize  # type: ignore[import-untyped]
lazy from pypdf import PageObject, PdfReader, apply_configuration

from evallanes.gateway.bounds.images import UNKNOWN_SIZE, ImageFormula, Size
from evallanes.gateway.bounds.profile import Media
from evallanes.parsing.time_limit import Deadline

PAGE_TEXT_TOKENS = 3000
"""The upper end of Anthropic's documented range. It also covers the recognized text of a scanned page."""
MAX_EXTRACTED_PAGES = 50
"""Text extraction is slow, so each later page is assumed to be as long as the longest of these."""
MAX_PDF_STREAM_BYTES = 8 * 2**20
"""After decompression. pypdf parses a page's content before the deadline can be checked."""
MAX_PDF_SECONDS = 10
_PDF_STREAM_LIMITS = [
    f"{name}_maximum_output_length" for name in ("zlib", "lzw", "run_length", "brotli", "array_based_stream")
]
# A PDF page is rendered at no more than A4 at 200 dpi.
_PAGE_SIZE: Size = (1654, 2339)
# Audio costs at most 32 tokens per second, and the lowest usual bit rate is 750 bytes per second.
_BASE64_CHARACTERS_PER_AUDIO_TOKEN = 30


def count_media_tokens(media: Media, formula: ImageFormula) -> int | None:
    """Return an upper bound on the tokens of `media`, or None if only the context window bounds them."""
    if media.kind == "image":
        return formula(_read_image_size(media.data) if media.data else UNKNOWN_SIZE, media.detail)
    if not media.data:
        return None
    if media.kind == "text":
        return len(media.data)
    if media.kind == "audio":
        return len(media.data) // _BASE64_CHARACTERS_PER_AUDIO_TOKEN + 1
    if media.kind == "pdf" and (pages := _measure_pdf(media.data)):
        page_count, text_tokens = pages
        return page_count * formula(_PAGE_SIZE, media.detail) + text_tokens
    return None


def _decode_base64(data: str) -> BytesIO:
    # google-genai uses the URL-safe alphabet.
    return BytesIO(b64decode(data.replace("-", "+").replace("_", "/") + "=="))


def _read_image_size(data: str) -> Size:
    try:
        width, height = imagesize.get(_decode_base64(data))
    except Exception:  # The provider decides whether the image is valid.
        return UNKNOWN_SIZE
    return (width, height) if 0 < min(width, height) <= max(width, height) <= max(UNKNOWN_SIZE) else UNKNOWN_SIZE


@lru_cache(maxsize=8)  # Every request of a conversation repeats its documents.
def _measure_pdf(data: str) -> tuple[int, int] | None:
    """Return the page count and a bound on the text tokens of the base64 `data`, or None if unreadable or too large."""
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings quote the document.
    deadline = Deadline(MAX_PDF_SECONDS)
    try:
        with apply_configuration(**dict.fromkeys(_PDF_STREAM_LIMITS, MAX_PDF_STREAM_BYTES)):  # type: ignore[arg-type]
            pages = PdfReader(_decode_base64(data)).pages
            token_counts = [_count_page_tokens(page, deadline) for page in pages[:MAX_EXTRACTED_PAGES]]
        return len(pages), sum(token_counts) + (len(pages) - len(token_counts)) * max(token_counts)
    except Exception:  # pypdf raises many built-in types for a damaged file.
        return None


def _count_page_tokens(page: PageObject, deadline: Deadline) -> int:
    deadline.raise_if_expired()
    text = page.extract_text(visitor_operand_before=lambda *_: deadline.raise_if_expired())
    deadline.raise_if_expired()  # pypdf suppresses an exception inside a form.
    return max(PAGE_TEXT_TOKENS, len(text.encode(errors="replace")))
