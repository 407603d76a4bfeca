"""Decodes and encodes HTTP bodies by their Content-Encoding."""

import gzip
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any
lazy from compression import zstd

CONTENT_CODINGS = ("gzip", "x-gzip", "deflate", "zstd", "identity")
_GZIP_OR_ZLIB, _RAW_DEFLATE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS
# A decompressor copies the input that follows its member, so that input must be short.
_BLOCK_BYTES = 2**14


def decompress_body(body: bytes, coding: str, max_size: int) -> bytes:
    """Return the first `max_size` bytes of `body`, which may be truncated. Raises `ValueError` if it is invalid."""
    if not body or coding in ("", "identity"):
        return body
    if coding not in CONTENT_CODINGS:
        raise ValueError("unsupported Content-Encoding")
    if coding == "zstd":
        return _decompress_members(body, zstd.ZstdDecompressor, max_size)
    try:
        return _decompress_members(body, partial(zlib.decompressobj, _GZIP_OR_ZLIB), max_size)
    except ValueError:
        if coding != "deflate":
            raise
    # Some servers omit the zlib header (RFC 9110, section 8.4.1.2).
    return _decompress_members(body, partial(zlib.decompressobj, _RAW_DEFLATE), max_size)


def _decompress_members(body: bytes, create_decompressor: Callable[[], Any], max_size: int) -> bytes:
    """A body may have several gzip members or zstd frames. Clients ignore invalid data after a complete one."""
    content, decompressor, has_member = bytearray(), create_decompressor(), False
    try:
        for offset in range(0, len(body), _BLOCK_BYTES):
            block = body[offset : offset + _BLOCK_BYTES]
            while block and len(content) < max_size:
                content += decompressor.decompress(block, max_size - len(content))
                block = decompressor.unused_data
                if decompressor.eof:
                    decompressor, has_member = create_decompressor(), True
    except zlib.error, zstd.ZstdError:
        if not has_member:
            raise ValueError("invalid compressed data") from None
    return bytes(content)


def compress_body(body: bytes, coding: str) -> bytes:
    """Return `body` in the Content-Encoding `coding`."""
    if not body or coding in ("", "identity"):
        return body
    if coding == "zstd":
        return zstd.compress(body)
    return zlib.compress(body) if coding == "deflate" else gzip.compress(body)
