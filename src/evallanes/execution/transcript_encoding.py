"""Serializes a transcript for the store."""

from collections.abc import Callable
from copy import replace

from evallanes.common.json_codec import encode_json
from evallanes.results.transcript import Transcript


def encode_transcript(transcript: Transcript, redact: Callable[[bytes], bytes]) -> bytes:
    """Encode `transcript` and apply `redact`. Sets `is_redacted` if that changed anything that checks read."""
    encoded = encode_json(transcript)
    if (redacted := redact(encoded)) == encoded:
        return encoded
    check_input = encode_check_input(transcript)
    return (
        redacted if redact(check_input) == check_input else redact(encode_json(replace(transcript, is_redacted=True)))
    )


def encode_check_input(transcript: Transcript) -> bytes:
    """Encode the parts of `transcript` that checks read."""
    state = transcript.graded and transcript.graded.state
    return encode_json([transcript.events, transcript.answer, state, transcript.context])


def was_redacted(transcript: Transcript) -> bool:
    """Return whether `transcript` was redacted. One that predates `is_redacted` is searched for the marker."""
    if transcript.is_redacted is None:
        return b"[key]" in encode_check_input(transcript)
    return transcript.is_redacted
