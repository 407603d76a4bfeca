"""Identifies a connection's protocol from the first bytes that its client sends."""

import re
from dataclasses import dataclass

_HTTP_REQUEST_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/1\.[01]\r?\n")
_HTTP_PREFIX = re.compile(rb"[A-Z-]*( \S*( [HTP/1.0]*\r?)?)?")
_TLS_HANDSHAKE = b"\x16\x03"
_RECORD_HEADER_BYTES = 5
_SESSION_ID_OFFSET = 43
_SERVER_NAME_EXTENSION, _ALPN_EXTENSION = 0, 16


@dataclass(frozen=True, slots=True)
class ClientHello:
    """The parts of a TLS ClientHello (RFC 8446, section 4.1.2) that decide how its connection is served."""

    server_name: str | None
    accepts_http1: bool
    """False if the client offers only other protocols, as gRPC does."""
    has_alpn: bool


def is_http(data: bytes | bytearray) -> bool:
    """Return whether `data` starts with an HTTP/1 request line."""
    return bool(_HTTP_REQUEST_LINE.match(data))


def is_identifiable(data: bytes | bytearray) -> bool:
    """Return whether `data` is long enough to distinguish HTTP, TLS and other protocols."""
    if _TLS_HANDSHAKE.startswith(data[:2]):
        return len(data) >= _RECORD_HEADER_BYTES + int.from_bytes(data[3:5])
    return not _HTTP_PREFIX.fullmatch(data)


def parse_client_hello(data: bytes) -> ClientHello | None:
    """Return the ClientHello at the start of `data`, or None if it is not TLS."""
    if not data.startswith(_TLS_HANDSHAKE):
        return None
    remainder = data[_SESSION_ID_OFFSET:]
    for length_bytes in (1, 2, 1):  # The session id, the cipher suites and the compression methods.
        _, remainder = _split_vector(remainder, length_bytes)
    remainder, _ = _split_vector(remainder, 2)
    extensions = {}
    while remainder:
        extension_type = int.from_bytes(remainder[:2])
        extensions[extension_type], remainder = _split_vector(remainder[2:], 2)
    server_name, _ = _split_vector(extensions.get(_SERVER_NAME_EXTENSION, b"")[3:], 2)
    protocols = extensions.get(_ALPN_EXTENSION)
    accepts_http1 = protocols is None or b"http/1." in protocols
    return ClientHello(server_name.decode("latin-1").lower() or None, accepts_http1, protocols is not None)


def _split_vector(data: bytes, length_bytes: int) -> tuple[bytes, bytes]:
    end = length_bytes + int.from_bytes(data[:length_bytes])
    return data[length_bytes:end], data[end:]
