"""Starts a run's unsandboxed agents in a network namespace, and reports when there is none."""

import asyncio
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial

from evallanes.gateway.tokens import TrialToken
lazy from evallanes.gateway.forward_proxy.streams import Stream
lazy from evallanes.gateway.forward_proxy.tunnels import Tunnel
lazy from evallanes.gateway.namespace.namespace import AgentNamespace
lazy from evallanes.gateway.namespace.redirector import ConnectionRedirector


def format_bypass_notice(reason: str, candidate_ids: set[str]) -> str:
    """Return the notice that the agents of `candidate_ids` have no namespace because of `reason`."""
    return (
        f"No network namespace is available ({reason}), so connections that ignore HTTP_PROXY are not blocked, "
        f"recorded or metered for: {', '.join(sorted(candidate_ids))}."
    )


class AgentNetwork:
    """The namespace of the gateway at `port`, which has `tokens` and `serve_stream`. It is created on first use."""

    def __init__(
        self,
        port: int,
        tokens: Mapping[str, TrialToken],
        serve_stream: Callable[[Stream, Tunnel | None], None],
        namespace: AgentNamespace | None = None,
        filter_descriptors: Collection[int] = (),
    ) -> None:
        """A given `namespace` stays open. `filter_descriptors` belong to the processes that are already in it."""
        self._namespace = namespace
        self._filter_descriptors = filter_descriptors
        self._resources = ExitStack()
        self._port = port
        self._tokens = tokens
        self._serve_stream = serve_stream
        self._redirector: ConnectionRedirector | None = None
        self._start_lock = asyncio.Lock()
        self._unavailable_reason = ""
        self._bypassing_ids: set[str] = set()

    async def prepare_process(self, token: TrialToken, bypassing_id: str | None = None) -> Callable[[], None] | None:
        """Return the `preexec_fn` of an agent's process that has `token`, or None if it gets no namespace.

        `bypassing_id` is the candidate's id if nothing else intercepts the program's sockets.
        """
        async with self._start_lock:
            if not (self._redirector or self._unavailable_reason):
                await self._start_redirector()
        if self._redirector:
            return partial(self._redirector.enter_namespace, token)
        if bypassing_id:
            self._bypassing_ids.add(bypassing_id)
        return None

    def list_notices(self) -> list[str]:
        """Return the notices for the end of the run's output."""
        return [format_bypass_notice(self._unavailable_reason, self._bypassing_ids)] if self._bypassing_ids else []

    async def close(self) -> None:
        """Close the namespace. Its processes must have been killed."""
        redirector, self._redirector = self._redirector, None
        with self._resources:
            if redirector:
                await redirector.close()

    async def _start_redirector(self) -> None:
        try:
            if not (namespace := self._namespace):
                namespace = AgentNamespace()
                self._resources.callback(namespace.close)
        except OSError as error:
            self._unavailable_reason = error.strerror or str(error)
        else:
            self._redirector = ConnectionRedirector(namespace, self._port, self._tokens)
            for descriptor in self._filter_descriptors:
                self._redirector.add_filter(os.dup(descriptor))
            await asyncio.shield(self._redirector.start(self._serve_stream))
