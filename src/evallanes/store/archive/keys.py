"""Parses age and SSH keys. No error quotes a key, which may be a private one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

lazy import pyrage

from evallanes.common.errors import RECIPIENTS_VARIABLE, Diagnostic, InputError, SourceLocation

MAX_RECIPIENTS = 100
MAX_IDENTITY_BYTES = 2**20
type Recipient = pyrage.x25519.Recipient | pyrage.ssh.Recipient
type Identity = pyrage.x25519.Identity | pyrage.ssh.Identity

_KEY_START = r"age1|(?:ssh|sk|ecdsa)-\S+[ \t]+AAAA"
_RECIPIENT = re.compile(
    rf"""(?P<ssh>(?:ssh|sk|ecdsa)-[\w@.-]+[ \t]+[\w+/=]+)(?:(?![\s,;"']+(?:{_KEY_START})).)*  # With its comment.
       | (?P<other>[^\s,;"'\[\]]+)""",
    re.VERBOSE,
)
_IGNORED_TEXT = re.compile(r"(?:^|(?<=\s))#.*|^\s*(?:Public key:|-(?=\s))", re.MULTILINE | re.IGNORECASE)
_PRIVATE_KEY = re.compile(r"AGE-SECRET-KEY-|AGE-PLUGIN-|PRIVATE KEY|PuTTY-User-Key", re.IGNORECASE)
_RECIPIENT_HINT = "List public keys, one per line: age1..., ssh-ed25519 ... or ssh-rsa ... (2,048 to 4,096 bits)."
_DECRYPT_HINT = "Decrypt with age instead: --archive <(age --decrypt --identity KEY ARCHIVE)."


def read_recipients() -> list[Recipient]:
    """Return the public keys in `RECIPIENTS_VARIABLE`, which must be set. Raises `InputError` if any is malformed."""
    text = os.environ[RECIPIENTS_VARIABLE].removeprefix("\ufeff")
    if _PRIVATE_KEY.search(text):
        hint = "Treat it as exposed: generate a new key with `age-keygen`, and set only its public key (age1...)."
        raise _create_error(RECIPIENTS_VARIABLE, "it contains a private key", hint)
    keys = [match["ssh"] or match["other"] for match in _RECIPIENT.finditer(_IGNORED_TEXT.sub("", text))]
    if not 1 <= len(keys) <= MAX_RECIPIENTS:
        message = f"it has {len(keys):,} keys, but must have 1 to {MAX_RECIPIENTS}"
        raise _create_error(RECIPIENTS_VARIABLE, message, _RECIPIENT_HINT)
    return [_parse_recipient(key, number) for number, key in enumerate(keys, 1)]


def _parse_recipient(key: str, number: int) -> Recipient:
    try:
        if key.startswith("ssh-"):
            return pyrage.ssh.Recipient.from_str(" ".join(key.split()))
        return pyrage.x25519.Recipient.from_str(key)
    except pyrage.RecipientError, UnicodeError:
        message = f"recipient {number} is malformed, or its key type is not supported"
        raise _create_error(RECIPIENTS_VARIABLE, message, _RECIPIENT_HINT) from None


def read_identities(paths: Sequence[Path]) -> list[Identity]:
    """Return the private keys in the files `paths`. Raises `InputError`."""
    return [identity for path in paths for identity in _read_identity_file(path)]


def _read_identity_file(path: Path) -> list[Identity]:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_IDENTITY_BYTES)
    except OSError as error:
        location = "--identity" if _PRIVATE_KEY.search(str(path)) else str(path)
        hint = "--identity takes the path of a private key file."
        raise _create_error(location, f"the identity cannot be read ({error.strerror})", hint) from None
    try:
        if b"PRIVATE KEY-----" in content:
            return [pyrage.ssh.Identity.from_buffer(content.strip() + b"\n")]
        if keys := re.findall(rb"AGE-SECRET-KEY-\w+", content):
            return [pyrage.x25519.Identity.from_str(key.decode()) for key in keys]
    except pyrage.IdentityError:
        message = "the private key has a passphrase, is malformed or has an unsupported type"
        raise _create_error(str(path), message, _DECRYPT_HINT) from None
    if re.search(rb"AGE-PLUGIN-|age-encryption\.org/|AGE ENCRYPTED FILE", content):
        raise _create_error(str(path), "the identity is encrypted or needs a plugin", _DECRYPT_HINT)
    hint = "Pass the file that `age-keygen` wrote, or an SSH private key (not its .pub file)."
    raise _create_error(str(path), "the file contains no private key", hint)


def _create_error(location: str, message: str, hint: str) -> InputError:
    return InputError(Diagnostic(SourceLocation(location), message, hint))
