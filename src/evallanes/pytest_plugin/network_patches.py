"""Keeps the patches of network-blocking plugins away from the engine, which shares pytest's process."""

from typing import Any

lazy from aiohttp import ClientSession

from evallanes.pytest_plugin.definitions import ORIGINAL_SOCKET_ATTRIBUTES


class NetworkPatches:
    """Removes and reapplies what plugins such as pytest-socket, pytest-network and VCR.py have patched.

    The patches are in place while a test's own code runs, and suspended while the engine does.
    """

    def __init__(self, *, calls_providers: bool) -> None:
        self._originals = dict(ORIGINAL_SOCKET_ATTRIBUTES)
        if calls_providers:  # VCR.py would otherwise write the gateway's requests, with their keys, to a cassette.
            self._originals[ClientSession, "_request"] = ClientSession._request
        self._suspended: dict[tuple[object, str], Any] = {}

    def suspend(self) -> None:
        """Restore the original attributes, and remember the patches."""
        for (owner, name), original in self._originals.items():
            if (current := getattr(owner, name)) is not original:
                self._suspended[owner, name] = current
                setattr(owner, name, original)

    def resume(self) -> None:
        """Reapply the suspended patches."""
        for (owner, name), patch in self._suspended.items():
            setattr(owner, name, patch)
        self.discard()

    def discard(self) -> None:
        """Forget the suspended patches, whose fixtures are about to be torn down."""
        self._suspended.clear()
