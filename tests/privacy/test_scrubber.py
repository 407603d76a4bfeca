"""Redaction of encoded API keys, and the canary search that the privacy tests rely on."""

import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

from hypothesis import given
from hypothesis import strategies as st
from privacy.canaries import KEYS, encode_key_variants, find_keys, find_private_text

from evallanes.gateway.redaction import SecretRedactor
from evallanes.planning.digests import compute_digest

ESCAPE_FUNCTIONS = [json.dumps, lambda text: json.dumps(text).replace("/", r"\/").replace("+", r"\u002B")]


def test_canary_search_detects_every_encoding():
    encoded_canaries = [b64encode(prefix + b"canaryAnswer").decode() for prefix in (b"", b"a", b"ab")]
    encoded_canaries += [r"\u0063\u0061\u006e", b"canary".hex(), compute_digest("canaryExpected")[:8], "CANARY-slug"]
    assert all(map(find_private_text, encoded_canaries)) and all(
        map(find_keys, encode_key_variants(KEYS["TEAM_TOKEN"]).split())
    )


@given(
    key_infix=st.text("aZ9-_+/= &\"'\\\n\u00e9", max_size=8),
    padding=st.text('a "\\', max_size=4),
    escape_functions=st.lists(st.sampled_from(ESCAPE_FUNCTIONS), max_size=3),
    encode=st.sampled_from(
        [str, quote_plus, lambda text: quote(text, safe=""), lambda text: b64encode(text.encode()).decode()]
    ),
)
def test_keys_are_redacted_under_any_escaping_and_json_remains_valid(key_infix, padding, escape_functions, encode):
    key = f"sk-{key_infix}warbler-1234"
    text = encode(f"{padding}{key}{padding}")
    for escape_text in escape_functions:
        text = escape_text(text)
    redactor = SecretRedactor([key])
    assert find_keys(text) and not find_keys(redactor(text))
    assert not find_keys(json.loads(redactor.redact_bytes(json.dumps(text).encode())))
