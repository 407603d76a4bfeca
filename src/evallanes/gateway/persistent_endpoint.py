"""The port, certificate authority and network namespace that all runs of one `--watch` share.

Libraries read the gateway's address and certificate at import, and stay imported from one run to the next.
"""

import socket
from contextlib import ExitStack, suppress
from typing import ClassVar

from evallanes.common.temp_directories import open_scratch_directory
from evallanes.gateway.certificate_authority import CertificateAuthority
lazy from evallanes.gateway.namespace.namespace import AgentNamespace


class PersistentEndpoint:
    """Owned by the watching process, whose forks inherit it. `resources` closes it."""

    available: ClassVar[PersistentEndpoint | None] = None
    """The endpoint that the next `GatewayServer` of this process takes."""

    def __init__(self, resources: ExitStack) -> None:
        # asyncio sets TCP_NODELAY only on the connections of a socket that names its protocol.
        self.listener = resources.enter_context(socket.socket(proto=socket.IPPROTO_TCP))
        self.listener.bind(("127.0.0.1", 0))
        self.directory = resources.enter_context(open_scratch_directory())
        self.authority = CertificateAuthority(self.directory)
        assert self.authority.certificate_path  # Created now, so that each fork has the same key.
        self.filter_descriptors: set[int] = set()
        """The seccomp filters of the processes that outlive a run."""
        self.namespace: AgentNamespace | None = None
        with suppress(OSError):  # Each run then finds and reports the reason.
            self.namespace = AgentNamespace()
            resources.callback(self.namespace.close)
