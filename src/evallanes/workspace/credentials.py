"""The id and secret of a token, a published link or a worker."""

import base64
import hmac
import json
import secrets
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Credential:
    """Random by default. Creating a record again with the same credential is a no-op."""

    id: str = field(default_factory=lambda: secrets.token_hex(8))
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)


def derive_secret(key: str, *parts: object) -> str:
    """Return the URL-safe HMAC-SHA256 of `parts`, which are JSON values, under the secret `key`."""
    digest = hmac.digest(key.encode(errors="replace"), json.dumps(parts).encode(), "sha256")
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
