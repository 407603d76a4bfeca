"""The project's secret salt. Without it, a published digest cannot confirm a guess at the text that was hashed."""

import hmac
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evallanes.common.errors import Diagnostic, InputError, SourceLocation
from evallanes.common.file_locks import lock_directory

SALT_FILE = "evals/.salt"
SALT_VARIABLE = "EVALLANES_SALT"
_MIN_SALT_LENGTH = 16


@dataclass(frozen=True, slots=True)
class Salt:
    """The HMAC key for published digests."""

    key: bytes = field(repr=False)
    is_shared: bool
    """Whether other checkouts of the project have the same salt."""

    def hash_digest(self, digest: str) -> str:
        """Return the salted hash of `digest`."""
        return hmac.digest(self.key, digest.encode(), "sha256").hex()[:16]

    def hash_with_id(self, digest: str) -> str:
        """Return `SALT_ID.DIGEST`, for a digest that is compared with those of other machines."""
        return f"{self.hash_digest('salt id')[:8]}.{self.hash_digest(digest)}"


def generate_salt() -> str:
    """Return the content of a new salt file."""
    return f"{secrets.token_hex(16)}\n"


_salts: dict[Path, Salt] = {}


def load_salt(project_root: Path, *, saves_new_salt: bool = True) -> Salt:
    """Return the salt from `SALT_VARIABLE`, else `SALT_FILE` in `project_root`, else a local one created on first use.

    The result is cached for the process, so a command that must not write to the project first calls this with
    `saves_new_salt=False`.
    """
    if project_root not in _salts:
        _salts[project_root] = _read_salt(project_root, saves_new_salt=saves_new_salt)
    return _salts[project_root]


def _read_salt(project_root: Path, *, saves_new_salt: bool) -> Salt:
    source, key = SALT_VARIABLE, os.fsencode(os.environ.get(SALT_VARIABLE, "")).strip()
    if not key:
        if not (project_root / SALT_FILE).is_file():
            return Salt(load_local_salt(project_root, saves_new_salt=saves_new_salt), is_shared=False)
        source, key = SALT_FILE, (project_root / SALT_FILE).read_bytes().strip()
    if len(key) < _MIN_SALT_LENGTH:
        message = f"the salt has fewer than {_MIN_SALT_LENGTH} characters"
        raise InputError(
            Diagnostic(SourceLocation(source), message, "Replace it with the output of `openssl rand -hex 16`.")
        )
    return Salt(key, is_shared=True)


def load_local_salt(project_root: Path, *, saves_new_salt: bool) -> bytes:
    """Return `.evallanes/salt` if it exists, otherwise a derived salt, saved there so that it survives a move."""
    state_directory = project_root / ".evallanes"
    path = state_directory / "salt"
    if saves_new_salt or state_directory.is_dir():
        with suppress(OSError), lock_directory(state_directory):
            if stored_key := _read_key(path):
                return stored_key
            key = _derive_salt(project_root)
            (state_directory / ".gitignore").write_text("*\n")
            _write_key(path, key)
            return key
    return _derive_salt(project_root)


def _derive_salt(project_root: Path) -> bytes:
    """Return a salt that is constant for this user and `project_root`, so that it does not depend on `.evallanes`."""
    return hmac.digest(_load_user_secret(), os.fsencode(project_root.resolve()), "sha256").hex()[:32].encode()


def _load_user_secret() -> bytes:
    """Return the secret in `$XDG_STATE_HOME/evallanes/salt`, creating it once. If that fails, return a random one."""
    new_secret = generate_salt().strip().encode()
    with suppress(OSError, RuntimeError):  # `Path.home` raises RuntimeError if the user has no home directory.
        state_home = Path(os.environ.get("XDG_STATE_HOME", ""))
        if not state_home.is_absolute():
            state_home = Path.home() / ".local" / "state"
        path = state_home / "evallanes" / "salt"
        with lock_directory(path.parent):
            if stored_secret := _read_key(path):
                return stored_secret
            _write_key(path, new_secret)
    return new_secret


def _read_key(path: Path) -> bytes:
    return path.read_bytes().strip() if path.is_file() else b""


def _write_key(path: Path, key: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(key + b"\n")
