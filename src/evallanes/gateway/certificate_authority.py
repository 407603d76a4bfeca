"""The run's certificate authority. No private key is ever written to a file."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

lazy import trustme

from evallanes.gateway.proxy import list_trusted_files

_MAX_CACHED_CONTEXTS = 256


class CertificateAuthority:
    """Created on first use. Its public certificate is written to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.get_server_context = lru_cache(_MAX_CACHED_CONTEXTS)(self._create_server_context)

    @cached_property
    def _issuer(self) -> trustme.CA:
        return trustme.CA(path_length=0, organization_name="evallanes")

    @cached_property
    def certificate_path(self) -> Path:
        """A file with only this authority. A client loads it in 1 ms, and the public roots in 20 ms."""
        path = self._directory / "certificate.pem"
        path.write_bytes(self._issuer.cert_pem.bytes())
        return path

    @cached_property
    def bundle_path(self) -> Path:
        """A file that also has the harness's trusted roots, for an agent that connects to some hosts directly."""
        path = self._directory / "bundle.pem"
        path.write_bytes(b"\n".join(file.read_bytes() for file in (self.certificate_path, *list_trusted_files())))
        return path

    def _create_server_context(self, host: str) -> ssl.SSLContext:
        leaf = self._issuer.issue_cert(host)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with (
            _open_pipe(leaf.cert_chain_pems[0].bytes()) as certificate_path,
            _open_pipe(leaf.private_key_pem.bytes()) as key_path,
        ):
            context.load_cert_chain(certificate_path, key_path)
        return context


@contextmanager
def _open_pipe(content: bytes) -> Iterator[str]:
    """Yield a path from which `content`, which fits in a pipe's buffer, can be read once. `ssl` loads only paths."""
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb"):
        with os.fdopen(write_descriptor, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{read_descriptor}"
