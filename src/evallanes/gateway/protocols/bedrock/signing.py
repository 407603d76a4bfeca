"""Signs a request to Bedrock with AWS Signature Version 4."""

import hmac
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import parse_qsl, quote, urlsplit

from evallanes.gateway.protocols.types import UpstreamRequest

_REGIONAL_HOST = re.compile(r"(?:.+\.)?bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\..+")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def sign_request(request: UpstreamRequest, environment: Mapping[str, str]) -> None:
    """Add a signature to `request`, with the access key and the session token in `environment`."""
    url = urlsplit(request.url)
    host_match = _REGIONAL_HOST.fullmatch(url.hostname or "")
    configured_region = environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION")
    region = host_match[1] if host_match else configured_region or "us-east-1"
    timestamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    request.headers |= {"host": url.netloc.removesuffix(_DEFAULT_PORTS[url.scheme]), "x-amz-date": timestamp}
    if session_token := environment.get("AWS_SESSION_TOKEN"):
        request.headers["x-amz-security-token"] = session_token

    # A proxy may rewrite any other header.
    names = sorted(name for name in request.headers if name in ("host", "content-type") or name.startswith("x-amz"))
    parameters = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(url.query, True))
    canonical_request = (
        request.method,
        quote(url.path),  # The path is already percent-encoded, and is encoded again.
        "&".join(map("=".join, parameters)),
        "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names),
        ";".join(names),
        sha256(request.payload).hexdigest(),
    )
    scope = f"{timestamp[:8]}/{region}/bedrock/aws4_request"
    request_digest = sha256("\n".join(canonical_request).encode()).hexdigest()
    # Each part of the scope derives the next key, and the last key signs the request.
    digest = f"AWS4{environment['AWS_SECRET_ACCESS_KEY']}".encode()
    for message in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{request_digest}"):
        digest = hmac.digest(digest, message.encode(), "sha256")
    request.headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={environment['AWS_ACCESS_KEY_ID']}/{scope}, "
        f"SignedHeaders={';'.join(names)}, Signature={digest.hex()}"
    )
