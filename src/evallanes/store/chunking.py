"""Content-defined chunking: a passage that recurs at different offsets is cut at the same points."""

import re
from collections.abc import Iterator

MIN_CHUNK_BYTES = 256
MAX_CHUNK_BYTES = 8192
# A rolling hash in a Python loop would cost 100 ns a byte. Multiplying the text, as one integer, by a 26-byte constant
# makes each byte of the product a hash of the preceding 26. Changing these values affects only what is deduplicated.
_MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC8341082276BF3A27251F86D
_BOUNDARY = re.compile(rb"\x55[\x00-\x3f]")


def iter_chunks(text: bytes) -> Iterator[bytes]:
    """Yield consecutive parts of `text`, of about 1.3 KiB on average."""
    hashes = (int.from_bytes(text, "little") * _MULTIPLIER).to_bytes(len(text) + 26, "little")
    start = 0
    while start < len(text):
        boundary = _BOUNDARY.search(hashes, start + MIN_CHUNK_BYTES, start + MAX_CHUNK_BYTES)
        end = boundary.end() if boundary else start + MAX_CHUNK_BYTES
        yield text[start:end]
        start = end
