"""Canary strings that must not be published, and searches for them in plain, encoded and hashed form."""

import gzip
import hashlib
import json
import re
from base64 import b64encode
from urllib.parse import quote

CANARY_SUFFIXES = (
    *("Prompt", "System", "Answer", "Argument", "Result", "Tool", "Expected", "Cell", "Reasoning"),
    *("Body", "Stderr", "Raised", "Rubric", "Prose", "Logged", "Param"),
)
"""Suffixes of the canary strings, as in `canaryPrompt`."""
KEYS = {
    "OPENAI_API_KEY": "sk-warblerOpenai/5d20+abcdef",
    "ANTHROPIC_API_KEY": "sk-warblerAnthropic91bc7",
    "TEAM_TOKEN": 'warblerTeam"77/e1',
}


def _iter_base64_patterns(prefix):
    for offset in range(3):
        yield re.escape(
            b64encode(bytes(offset) + prefix.encode()).decode()[2 * offset : (offset + len(prefix)) * 4 // 3]
        )


def _iter_digest_prefixes(text):
    """Yield prefixes of unsalted digests of `text`, which a reader could confirm by guessing."""
    for variant in (text, f"{text}\n", repr(text), json.dumps(text), json.dumps([text])):
        for name in ("md5", "sha1", "sha256"):
            yield hashlib.new(name, variant.encode()).hexdigest()[:8]


def _compile_pattern(prefix, texts):
    escaped = "".join(rf"\\+u{ord(letter):04x}" for letter in prefix[:3])
    encodings = [
        *_iter_base64_patterns(prefix),
        prefix.encode().hex(),
        escaped,
        *(digest for text in texts for digest in _iter_digest_prefixes(text)),
    ]
    return re.compile("|".join([rf"(?i:{prefix})\w*", *encodings]))


_CANARY_PATTERN = _compile_pattern("canary", [f"canary{part}" for part in CANARY_SUFFIXES])
_KEY_PATTERN = _compile_pattern("warbler", KEYS.values())


def find_keys(text):
    return sorted(set(_KEY_PATTERN.findall(text)))


def find_private_text(text):
    """Return the canaries and API keys that occur in `text`."""
    return sorted(set(_CANARY_PATTERN.findall(text))) + find_keys(text)


def encode_key_variants(key):
    """Return `key` in the encodings that error bodies and tracebacks use."""
    basic_credentials = [b64encode(f"{user}:{key}".encode()).decode() for user in ("a", "ab", "abc")]
    return " ".join([key, quote(key, safe=""), json.dumps(key).replace("/", r"\/"), *basic_credentials])


def read_files(*roots):
    """Return the names and contents of all files at or under `roots`."""
    paths = [path for root in roots for path in ([root] if root.is_file() else root.rglob("*")) if path.is_file()]
    assert paths
    return "\n".join(f"{path.name}\n{_decompress_if_gzipped(path.read_bytes()).decode('latin-1')}" for path in paths)


def _decompress_if_gzipped(content):
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
