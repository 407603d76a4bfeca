"""The stored form of transcripts, in which each long text is kept once per store.

`attempts.transcript` is NULL if none was stored, `PRUNED_TRANSCRIPT`, plain JSON, or packed. A packed transcript is a
Zstandard frame of a MessagePack list, whose items are slices of the JSON and ids in `texts`. A row of `texts` has
either plain or packed content, and refers only to lower ids. Timestamps stay in the transcript, so a repeated run adds
no text.
"""

import re
import sqlite3
from collections.abc import Iterable
from functools import cache
lazy from compression import zstd
lazy from hashlib import blake2b

lazy from msgspec import msgpack

lazy from evallanes.store.chunking import iter_chunks

PRUNED_TRANSCRIPT = b""
"""Replaces a transcript that `evallanes prune` deleted."""
MIN_PACKED_BYTES = 2048
"""A shorter transcript stays plain: packing it would cost a short trial more time than the space is worth."""
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MIN_CHUNKED_BYTES = 2048
_MIN_COMPRESSED_CHUNK_BYTES = 4096
"""Compressing prose halves it and is slow. A chunk this long usually repeats a few phrases, and all but vanishes."""
_LONG_TEXT = re.compile(rb'"([^"]{160}[^"]*)')


def pack_transcript(connection: sqlite3.Connection, transcript: bytes | None) -> bytes | None:
    """Insert the new long texts of the JSON `transcript`, and return its stored form.

    The caller stores that in the same write transaction. No id is cached, so a rollback or a prune invalidates nothing.
    """
    if transcript is None or len(transcript) < MIN_PACKED_BYTES:
        return transcript
    parts: list[bytes | int] = []
    ids_by_text: dict[bytes, int] = {}
    offset = 0
    # Escaped quotes are masked so that they do not end a text. Any split is lossless, so the JSON is not parsed.
    for match in _LONG_TEXT.finditer(transcript.replace(b'\\"', b"__")):
        start, end = match.span(1)
        if (text := transcript[start:end]) not in ids_by_text:
            ids_by_text[text] = _insert_text(connection, text, is_chunked=len(text) >= _MIN_CHUNKED_BYTES)
        parts += (transcript[offset:start], ids_by_text[text])
        offset = end
    return _encode_parts([*parts, transcript[offset:]])


def _insert_text(connection: sqlite3.Connection, text: bytes, *, is_chunked: bool) -> int:
    """Return the id of `text`, inserting it if it is new."""
    digest = blake2b(text, digest_size=16).digest()
    if row := connection.execute("SELECT id FROM texts WHERE digest = ?", (digest,)).fetchone():
        return int(row[0])
    values: tuple[bytes | None, bytes | None] = (None, text)
    if is_chunked and len(chunks := list(iter_chunks(text))) > 1:
        values = (_encode_parts([_insert_text(connection, chunk, is_chunked=False) for chunk in chunks]), None)
    elif len(text) >= _MIN_COMPRESSED_CHUNK_BYTES:
        values = (_encode_parts([text]), None)
    insert = "INSERT INTO texts (digest, packed, content) VALUES (?, ?, ?)"
    text_id = connection.execute(insert, (digest, *values)).lastrowid
    assert text_id is not None
    return text_id


def unpack_transcript(connection: sqlite3.Connection, stored: bytes | None) -> bytes | None:
    """Return the JSON of the `stored` transcript. The caller reads `stored` in the same transaction."""
    if not (stored and stored.startswith(_ZSTD_MAGIC)):
        return stored
    return _join_parts(connection, _decode_parts(stored))


def _encode_parts(parts: list[bytes | int]) -> bytes:
    return _get_compressor().compress(msgpack.encode(parts), zstd.ZstdCompressor.FLUSH_FRAME)


@cache
def _get_compressor() -> zstd.ZstdCompressor:
    return zstd.ZstdCompressor(level=1)


def _decode_parts(packed: bytes) -> list[bytes | int]:
    parts: list[bytes | int] = msgpack.decode(zstd.decompress(packed))
    return parts


def _join_parts(connection: sqlite3.Connection, parts: list[bytes | int]) -> bytes:
    texts: dict[int, bytes] = {}
    for text_id in {part for part in parts if isinstance(part, int)}:
        packed, content = connection.execute("SELECT packed, content FROM texts WHERE id = ?", (text_id,)).fetchone()
        texts[text_id] = _join_parts(connection, _decode_parts(packed)) if packed else content
    return b"".join([texts[part] if isinstance(part, int) else part for part in parts])


def mark_used_texts(connection: sqlite3.Connection, transcripts: Iterable[bytes | None], used_ids: set[int]) -> None:
    """Add to `used_ids` the texts and chunks that the stored `transcripts` refer to."""
    for stored in transcripts:
        parts = _decode_parts(stored) if stored and stored.startswith(_ZSTD_MAGIC) else []
        while parts:
            if isinstance(text_id := parts.pop(), int) and text_id not in used_ids:
                used_ids.add(text_id)
                (packed,) = connection.execute("SELECT packed FROM texts WHERE id = ?", (text_id,)).fetchone()
                parts += _decode_parts(packed) if packed else ()
