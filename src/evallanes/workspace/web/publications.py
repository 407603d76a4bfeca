"""Published reports. Each is a snapshot of the pages, behind a link whose secret is stored only as a digest."""

import time
from dataclasses import dataclass
from functools import lru_cache
from zipfile import ZipFile

from sqlalchemy import Engine, delete, func, select, update

from evallanes.workspace.credentials import Credential
from evallanes.workspace.database import build_idempotent_insert
from evallanes.workspace.requests import RequestRejectedError
from evallanes.workspace.tables import form_submissions, publications
from evallanes.workspace.web.reports import ARCHIVE_CACHE_SIZE, read_archive
from evallanes.workspace.web.tokens import hash_secret

_PUBLICATION_COLUMNS = publications.c["id", "run_number", "created_at", "revoked_at"]


@dataclass(frozen=True, slots=True)
class Publication:
    """A published snapshot of a run's report."""

    id: str
    run_number: int
    created_at: float
    revoked_at: float | None


class PublicationStore:
    """The `publications` table in the database of `engine`, with a cache of opened archives."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._get_cached_archive = lru_cache(ARCHIVE_CACHE_SIZE)(self._load_archive)

    def publish_report(self, run_number: int, pages: bytes, credential: Credential) -> Publication:
        """Store the zip archive `pages` for `run_number`, behind the secret of `credential`. Idempotent."""
        publication = Publication(credential.id, run_number, time.time(), None)
        row = {
            "id": publication.id,
            "digest": hash_secret(credential.secret),
            "run_number": run_number,
            "created_at": publication.created_at,
        }
        with self._engine.begin() as connection:
            connection.execute(build_idempotent_insert(connection, publications).values(**row, pages=pages))
        return publication

    def list_publications(self, run_number: int | None) -> list[Publication]:
        """Return all publications of `run_number`; if it is None, the active publications of all runs."""
        condition = publications.c.run_number == run_number if run_number else publications.c.revoked_at.is_(None)
        with self._engine.connect() as connection:
            rows = connection.execute(
                select(*_PUBLICATION_COLUMNS).where(condition).order_by(publications.c.created_at.desc())
            )
            return [Publication(*row) for row in rows]

    def revoke_publication(self, publication_id: str) -> Publication:
        """Revoke `publication_id` and delete its pages."""
        revoked_at = func.coalesce(publications.c.revoked_at, time.time())
        statement = (
            update(publications).where(publications.c.id == publication_id).values(revoked_at=revoked_at, pages=b"")
        )
        with self._engine.begin() as connection:
            connection.execute(delete(form_submissions).filter_by(credential_id=publication_id))
            if row := connection.execute(statement.returning(*_PUBLICATION_COLUMNS)).first():
                return Publication(*row)
        raise RequestRejectedError("not_found", "There is no publication with that id.")

    def open_archive(self, secret: str) -> ZipFile:
        """Return the archive for `secret`. A revoked link gives the same error as an unknown one."""
        query = select(publications.c.id).filter_by(digest=hash_secret(secret), revoked_at=None)
        with self._engine.connect() as connection:
            publication_id = connection.scalar(query)
        if publication_id and (report := self._get_cached_archive(publication_id)):
            return report
        raise RequestRejectedError("not_found", "This link is invalid or was revoked. Ask its sender for a new one.")

    def _load_archive(self, publication_id: str) -> ZipFile | None:
        with self._engine.connect() as connection:
            pages = connection.scalar(select(publications.c.pages).filter_by(id=publication_id))
        return read_archive(pages) if pages else None
