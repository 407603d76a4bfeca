"""Makes the forms that create a secret idempotent, and lets the same session see that secret again.

A secret is the HMAC of a stored salt under the session's own secret, which is stored only as a digest. The database
alone therefore reveals nothing, and neither does the session once the salt has expired.
"""

import secrets
import time

from sqlalchemy import Engine, delete, select

from evallanes.workspace.credentials import Credential, derive_secret
from evallanes.workspace.database import build_idempotent_insert
from evallanes.workspace.tables import form_submissions

RETENTION_SECONDS = 3600


class FormSubmissions:
    """The recent submissions of the token `token_id`, whose secret is `token_secret`."""

    def __init__(self, engine: Engine, token_id: str, token_secret: str) -> None:
        self._engine, self._token_id, self._token_secret = engine, token_id, token_secret

    def reserve_credential(self, form_name: str, *values: object) -> Credential:
        """Return the credential for `form_name` submitted with `values`: the same one for each repetition.

        Revoking the record that has the credential must delete its submission, so that it is never issued again.
        """
        digest, now = derive_secret(self._token_secret, form_name, *values), time.time()
        row = {
            "digest": digest,
            "token_id": self._token_id,
            "credential_id": Credential().id,
            "salt": secrets.token_hex(32),
            "expires_at": now + RETENTION_SECONDS,
        }
        with self._engine.begin() as connection:
            connection.execute(delete(form_submissions).where(form_submissions.c.expires_at < now))
            connection.execute(build_idempotent_insert(connection, form_submissions).values(row))
            stored_row = connection.execute(select(form_submissions).filter_by(digest=digest)).one()
        return Credential(stored_row.credential_id, derive_secret(self._token_secret, stored_row.salt))

    def load_secrets(self) -> dict[str, str]:
        """Return the secrets of the unexpired submissions, by credential id."""
        query = select(form_submissions).filter_by(token_id=self._token_id)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(form_submissions.c.expires_at >= time.time()))
            return {row.credential_id: derive_secret(self._token_secret, row.salt) for row in rows}
