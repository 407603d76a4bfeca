"""Redacts secrets from transcripts, traces and recordings. Reports contain no free text, so they need no redaction."""

import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from pydantic_core import to_json

from evallanes.gateway.credentials import find_credentials, is_distinctive
from evallanes.gateway.providers import KEY_VARIABLES, read_api_keys

# A shorter value, such as a local server's placeholder, would match ordinary words.
_MIN_SECRET_LENGTH = 8
# With fewer secrets, searching for each is faster than looking up every substring of a text.
_MIN_INDEXED_SECRETS = 50
_INDEX_KEY_LENGTH = 8
_PARTLY_MASKED_KEY = r"[\w-]{3,}\*{3,}[\w-]*"
_MAY_BE_ESCAPED = re.compile(r"[^A-Za-z0-9_.-]")


class SecretRedactor:
    """Replaces secrets with `[key]`, in plain, escaped and encoded forms."""

    def __init__(self, secrets: Iterable[str], environment_secrets: Collection[str] = ()) -> None:
        """The providers' keys are added to `secrets`: users' checks, tests and logs may quote one that no call needs.

        `environment_secrets` that could be ordinary words are left to `RecordingRedactor`.
        """
        known_secrets = (*secrets, *read_api_keys(KEY_VARIABLES))
        self.secrets = {secret for secret in known_secrets if len(secret) >= _MIN_SECRET_LENGTH}
        self.weak_secrets: set[str] = set()
        self.add_environment_secrets(environment_secrets)

    def add_environment_secrets(self, secrets: Collection[str]) -> None:
        """Also redact `secrets`. The sets are replaced, not mutated, so another thread may be reading them."""
        distinctive = {secret for secret in secrets if is_distinctive(secret) and len(secret) >= _MIN_SECRET_LENGTH}
        self.secrets = self.secrets | distinctive
        self.weak_secrets = self.weak_secrets.union(secrets) - self.secrets
        self._forms = _compile_forms(self.secrets)

    def __call__(self, text: str) -> str:
        return self.redact_bytes(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def redact_bytes(self, document: bytes) -> bytes:
        """Replace the known secrets in `document`."""
        for form in self._forms:
            document = document.replace(form, b"[key]") if isinstance(form, bytes) else form.sub(b"[key]", document)
        return document

    def redact_json(self, document: bytes) -> bytes:
        """Replace the known secrets in `document`, and the values whose name, position or format is a credential's."""
        text = self.redact_bytes(document).decode(errors="surrogatepass")
        values = {text[start:end] for start, end in find_credentials(text)}
        # Longest first, and never a value that could be a number or a field name of the document itself.
        for value in sorted(filter(is_distinctive, values), key=len, reverse=True):
            if not re.search(r'^[\d.]+$|^[a-z]+_[a-z]+$|(?<!\\)"', value):
                text = text.replace(value, "[key]")
        return text.encode(errors="surrogatepass")

    def redact_error(self, text: str) -> str:
        """Redact and truncate the error `text`. Providers also echo both ends of a key around asterisks."""
        return re.sub(_PARTLY_MASKED_KEY, "[key]", self(text)[:2000])


def find_secret_spans(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield where `secret` occurs in `text`, plain, escaped or encoded."""
    for form, literal in _list_text_forms(secret):
        if literal in text:  # Compiling a pattern takes a millisecond.
            pattern = _compile_text_pattern(form, is_word=_is_word(secret))
            yield from (match.span() for match in pattern.finditer(text))


class SecretIndex:
    """Selects those of `secrets` that a text may contain. A response can have thousands, such as signed URLs."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets_by_key: defaultdict[str, set[str]] = defaultdict(set)
        self._unindexed_secrets = set(secrets)
        if len(secrets) >= _MIN_INDEXED_SECRETS:
            for secret in secrets:
                literals = [literal for _, literal in _list_text_forms(secret)]
                if min(map(len, literals)) >= _INDEX_KEY_LENGTH:
                    self._unindexed_secrets.remove(secret)
                    for literal in literals:
                        self._secrets_by_key[literal[-_INDEX_KEY_LENGTH:]].add(secret)

    def select_secrets(self, text: str) -> set[str]:
        """Return a superset of the secrets that `find_secret_spans` finds in `text`."""
        if not self._secrets_by_key:
            return self._unindexed_secrets
        substrings = (text[start : start + _INDEX_KEY_LENGTH] for start in range(len(text)))
        return self._unindexed_secrets.union(
            *map(self._secrets_by_key.__getitem__, self._secrets_by_key.keys() & substrings)
        )


def _list_forms(secret: str) -> set[str]:
    return {secret, secret.replace(" ", "+"), secret.encode().hex(), *_iter_base64_forms(secret)}


def _is_word(secret: str) -> bool:
    return len(secret) < _MIN_SECRET_LENGTH or not is_distinctive(secret)


@lru_cache(maxsize=1024)
def _list_text_forms(secret: str) -> list[tuple[str, str]]:
    """Return each form of `secret`, with its longest substring that no escaping changes."""
    forms = [secret] if _is_word(secret) else _list_forms(secret)
    return [(form, max(_MAY_BE_ESCAPED.split(form), key=len)) for form in forms]


@lru_cache(maxsize=1024)
def _compile_text_pattern(form: str, *, is_word: bool) -> re.Pattern[str]:
    pattern = _build_escaped_pattern(form)
    return re.compile(rf"(?:(?<![^\W_])|(?<=\\[nt])){pattern}(?![^\W_])" if is_word else pattern)


def _compile_forms(secrets: Iterable[str]) -> list[bytes | re.Pattern[bytes]]:
    forms = sorted({form for secret in secrets for form in _list_forms(secret)}, key=lambda form: (-len(form), form))
    return [
        re.compile(_build_escaped_pattern(form).encode()) if _MAY_BE_ESCAPED.search(form) else form.encode()
        for form in forms
    ]


def _build_escaped_pattern(secret: str) -> str:
    """Return a pattern that matches `secret` percent-encoded, or escaped by nested JSON and reprs."""

    def build_character_pattern(character: str) -> str:
        if not _MAY_BE_ESCAPED.match(character):
            return re.escape(character)
        escaped = map(re.escape, (to_json(character)[1:-1].decode(), character))
        percent_encoded = "".join(f"%(?:25)?(?i:{byte:02x})" for byte in character.encode())
        alternatives = dict.fromkeys([percent_encoded, *escaped, rf"\\u(?i:{ord(character):04x})"])
        return rf"\\{{0,15}}(?:{'|'.join(alternatives)})"

    # A backslash at either end could belong to the text around it.
    return "".join(map(build_character_pattern, secret.strip("\\") or secret))


def _iter_base64_forms(secret: str) -> Iterator[str]:
    """Yield `secret` at each base64 alignment, without the end characters that depend on adjacent bytes."""
    for offset in range(3):
        shifted = bytes(offset) + secret.encode()
        yield b64encode(shifted).decode()[(4 * offset + 2) // 3 : 4 * len(shifted) // 3]
