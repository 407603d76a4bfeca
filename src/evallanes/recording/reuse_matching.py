"""Matches requests with stored replies by the rules of replay, so that timestamps, UUIDs and paths may differ."""

from dataclasses import replace

from evallanes.common.json_codec import decode_json
from evallanes.gateway.protocols.base import Protocol
from evallanes.gateway.protocols.types import Json
from evallanes.recording.context import DirectoryPlaceholders, RecordingContext
from evallanes.recording.matching import RequestMatcher
from evallanes.recording.reuse import ReplyCache, parse_body
from evallanes.recording.types import Recording, map_strings
from evallanes.store.replies import StoredReply


class StoredReplyMatcher:
    """Finds the reply in `cache` whose request is equivalent to a new one."""

    def __init__(
        self, cache: ReplyCache, context: RecordingContext, sandbox_directories: tuple[str, str, str] | None
    ) -> None:
        self._cache = cache
        self._clock = context.clock
        self._directories = _create_directories(sandbox_directories)
        self._recording = Recording({})
        self._matcher = RequestMatcher(
            context.masks, self._recording, context.clock, context.get_scenario_literals(), context.project_text
        )

    def take_reply(
        self, protocol: Protocol, request_digest: bytes, request_json: bytes
    ) -> tuple[StoredReply, Json] | None:
        """Remove and return the reply to `request_json`, and its body with the current request's volatile values."""
        stored = self._cache.take_reply(request_digest) or self._take_equivalent(protocol, request_json)
        return (stored, self._matcher.update_reply(self._update_paths(stored, parse_body(stored)))) if stored else None

    def _take_equivalent(self, protocol: Protocol, request_json: bytes) -> StoredReply | None:
        request = protocol.normalize_request(decode_json(request_json))
        for request_digest, replies in self._cache.unused_replies.items():
            if replies and (stored := replies[0]).request:
                # Replies may come from several attempts, each with its own time.
                self._recording.clock = replace(self._clock, at=stored.created_at)
                stored_request = protocol.normalize_request(decode_json(stored.request))
                if self._matcher.match_request(self._update_paths(stored, stored_request), request):
                    return self._cache.take_reply(request_digest)
        return None

    def _update_paths(self, stored: StoredReply, document: Json) -> Json:
        if stored.sandbox_directories:
            stored_directories = _create_directories(stored.sandbox_directories)
            document = map_strings(
                document, lambda text: self._directories.restore_paths(stored_directories.replace_paths(text))
            )
        return document


def _create_directories(sandbox_directories: tuple[str, str, str] | None) -> DirectoryPlaceholders:
    directories = DirectoryPlaceholders()
    if sandbox_directories:
        directories.add_sandbox(*sandbox_directories)
    return directories
