"""API tokens, sessions and sign-in links. Only a digest of each secret is stored."""

import hashlib
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field
from sqlalchemy import Connection, Engine, Row, Select, delete, or_, select

from evallanes.workspace.credentials import Credential, derive_secret
from evallanes.workspace.database import build_idempotent_insert
from evallanes.workspace.tables import form_submissions, tokens

TOKEN_PREFIX = "evl_"
Scope = Literal["read", "upload", "run"]
TokenKind = Literal["api", "session", "link"]
TokenName = Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")]
LIFETIME_SECONDS: dict[TokenKind, int] = {"link": 3600, "session": 14 * 86400}


@dataclass(frozen=True, slots=True)
class Token:
    """An API token, browser session or sign-in link, without its secret."""

    id: str
    kind: TokenKind
    name: str
    scope: Scope
    created_at: float
    made_with: str | None
    """The id of the API token whose revocation also revokes this token."""


@dataclass(frozen=True, slots=True)
class NewToken(Token):
    """A token that was just created, with its secret."""

    secret: str
    """Shown only once."""


def hash_secret(secret: str) -> str:
    """Return the SHA-256 of `secret`. Secrets have 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class TokenStore:
    """The `tokens` table in the database of `engine`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def create_token(
        self,
        kind: TokenKind,
        name: str,
        scope: Scope,
        *,
        creator: Token | None = None,
        credential: Credential | None = None,
    ) -> NewToken:
        """Create a token of `kind`, `name` and `scope`. Idempotent per `credential`.

        Revoking the API token of `creator` also revokes it.
        """
        with self._engine.begin() as connection:
            return _insert_token(connection, kind, name, scope, creator, credential or Credential())

    def find_token(self, secret: str) -> Token | None:
        """Return the unexpired token for `secret`, or None."""
        with self._engine.connect() as connection:
            row = connection.execute(_select_unexpired().filter_by(digest=hash_secret(secret))).first()
        return _build_token(row) if row else None

    def create_session(self, secret: str, form_id: str) -> str | None:
        """Return the secret of a new session, or None if a browser may not sign in with `secret`.

        A sign-in link is consumed, because it remains in terminal and service logs. Idempotent per non-empty `form_id`.
        """
        credential = Credential(secret=derive_secret(secret, form_id)) if form_id else Credential()
        if (token := self.find_token(secret)) and token.kind != "session" and token.scope != "upload":
            with self._engine.begin() as connection:
                if token.kind == "api" or connection.execute(delete(tokens).filter_by(id=token.id)).rowcount:
                    _insert_token(connection, "session", token.name, token.scope, token, credential)
        session_secret = TOKEN_PREFIX + credential.secret
        return session_secret if self.find_token(session_secret) else None

    def list_tokens(self) -> list[Token]:
        """Return the unexpired tokens, newest first."""
        with self._engine.connect() as connection:
            rows = connection.execute(_select_unexpired().order_by(tokens.c.created_at.desc()))
            return [_build_token(row) for row in rows]

    def revoke_token(self, token_id: str) -> bool:
        """Delete `token_id` and return whether it existed.

        Also deletes all tokens created with it, so that a stolen token leaves no access behind.
        """
        with self._engine.begin() as connection:
            parent_ids = deleted_ids = list(
                connection.scalars(delete(tokens).where(tokens.c.id == token_id).returning(tokens.c.id))
            )
            connection.execute(delete(form_submissions).filter_by(credential_id=token_id))
            while parent_ids:
                delete_children = delete(tokens).where(tokens.c.parent_id.in_(parent_ids))
                parent_ids = list(connection.scalars(delete_children.returning(tokens.c.id)))
        return bool(deleted_ids)


def _insert_token(
    connection: Connection, kind: TokenKind, name: str, scope: Scope, creator: Token | None, credential: Credential
) -> NewToken:
    secret, now, parent_id = TOKEN_PREFIX + credential.secret, time.time(), None
    if creator is not None:
        parent_id = creator.id if creator.kind == "api" else creator.made_with
    row = {
        "id": credential.id,
        "digest": hash_secret(secret),
        "kind": kind,
        "name": name,
        "scope": scope,
        "parent_id": parent_id,
        "created_at": now,
        "expires_at": now + LIFETIME_SECONDS[kind] if kind in LIFETIME_SECONDS else None,
    }
    connection.execute(delete(tokens).where(tokens.c.expires_at < now))
    connection.execute(build_idempotent_insert(connection, tokens).values(row))
    return NewToken(credential.id, kind, name, scope, now, parent_id, secret)


def _select_unexpired() -> Select[Any]:
    return select(tokens).where(or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > time.time()))


def _build_token(row: Row[Any]) -> Token:
    return Token(row.id, row.kind, row.name, row.scope, row.created_at, row.parent_id)
