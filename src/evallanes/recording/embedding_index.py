"""Finds an embedding request in a candidate's other recordings.

An index that a shared process or a file keeps is built by whichever trial runs first, so only one recording has it.
"""

import json
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from evallanes.config.project import Project
from evallanes.gateway.protocols.types import Json
from evallanes.gateway.types import TrialError
from evallanes.recording.storage import FILE_NAME, RecordingStore, to_safe_file_name
from evallanes.recording.types import RecordedCall


class EmbeddingIndex:
    """The embedding calls of `candidate` in the recordings of the suites in `directory`. They are read on first use."""

    def __init__(self, project: Project, directory: Path, candidate: str) -> None:
        self._project, self._directory, self._candidate = project, directory, to_safe_file_name(candidate)

    def find_call(self, protocol: str, request: Json) -> RecordedCall | None:
        """Return a call that has a reply, and exactly this `protocol` and normalized `request`."""
        digest = _compute_digest(protocol, request)
        path = self._paths.get(digest)
        return self._read_calls(path).get(digest) if path else None

    @cached_property
    def _paths(self) -> dict[bytes, Path]:
        """Only paths are kept, because a large suite's vectors would not fit in memory."""
        return {
            digest: path
            for path in sorted(self._directory.glob(f"*.recordings/*/{self._candidate}*.json"))
            if (name := FILE_NAME.fullmatch(path.name)) and name["candidate"] == self._candidate
            if len(path.suffixes) == 1
            for digest in self._read_calls(path)
        }

    def _read_calls(self, path: Path) -> dict[bytes, RecordedCall]:
        with suppress(TrialError):  # The file's own trial reports its corruption.
            if recording := RecordingStore(self._project, path.parents[1]).read_recording(path):
                calls = (call for call in recording.calls if call.is_embedding and call.reply)
                return {_compute_digest(call.protocol, call.request): call for call in calls}
        return {}


def _compute_digest(protocol: str, request: Json) -> bytes:
    return sha256(json.dumps([protocol, request], sort_keys=True).encode()).digest()
